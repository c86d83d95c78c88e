package index

import (
	"math"
	"sync/atomic"

	"github.com/blockd/blockd/arena"
)

// A Block is what the index knows of an id. Only Copy and Expiry mean anything
// to the index itself. Size, Expiry and Disk must lie in [0, 1<<48).
type Block struct {
	Version uint64
	Size    int64
	Expiry  int64  // Unix milliseconds; zero for never
	Disk    uint64 // the place on disk; zero for none
	Flags   uint8
	Copy    *Copy  // the copy in memory, or nil
	History uint64 // kept only while Copy is nil
}

// An Item is a block with its id.
type Item struct {
	ID    string
	Block Block
}

// A Copy is a block's bytes in memory, and a count of who needs them.
//
// The caller allocates it, zeroed and 8-byte aligned, outside the Go heap: the
// index refers to it from memory that the collector does not see. It may be a
// field of a larger struct. It is attached to at most one id at a time.
type Copy struct {
	Data arena.Span

	// state has the owner's ref in its upper half and the pins in its lower.
	// The owner changes under its shard's lock.
	state atomic.Uint64
	shard atomic.Uint32 // the owner's, stored before the owner is
}

// Pin adds a pin. The caller must already hold one, or the [Writer] of the id
// that c is attached to, or be the only one who knows of c.
func (c *Copy) Pin() { c.state.Add(1) }

// Unpin drops a pin. Whoever drops the last must free the copy; anyone else must
// not touch it again.
func (c *Copy) Unpin() (last bool) {
	pins := uint32(c.state.Add(math.MaxUint64))
	if pins == math.MaxUint32 {
		panic("index: Unpin of a copy that is not pinned")
	}
	return pins == 0
}

// Pinned reports whether anyone besides the index holds a pin.
func (c *Copy) Pinned() bool {
	state := c.state.Load()
	if ref(state>>32) == noRef {
		return uint32(state) > 0
	}
	return uint32(state) > 1
}

func (c *Copy) owner() ref { return ref(c.state.Load() >> 32) }

func (c *Copy) attach(shard uint8, r ref) {
	c.shard.Store(uint32(shard))
	c.state.Add(uint64(r)<<32 + 1)
}

// follow changes the owner of a copy whose entry has moved.
func (c *Copy) follow(from, to ref) { c.state.Add(uint64(to-from) << 32) }

// detach leaves the index's pin in place, for the caller to drop.
func (c *Copy) detach() { c.state.And(math.MaxUint32) }
