// Package heappool is a store's budget for the Go heap, and the table of the
// decoded values that are kept under it. Tasks reserve from the same budget.
//
// An id has at most one value, which is in one of two states:
//
//	unsaved  it is all there is of the id: the store has no block
//	saved    it stands for one version of the id's block, and may simply be dropped
//
// The store keeps this true by calling [Pool.Hold], [Pool.Published] and
// [Pool.Drop] under the id's lock, and [Pool.Save] before it reads a block.
package heappool

import (
	"context"
	"hash/maphash"
	"iter"
	"maps"
	"math"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/blockd/blockd/evict"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/unified"
)

// Contents are what a cache keeps for an id.
type Contents interface {
	// Save puts the encoded contents into the store, as the block of v. It must
	// neither panic nor wait for the pool's memory.
	Save(ctx context.Context, v *Value) error
}

// A Value is an entry in the table. Its exported fields never change.
type Value struct {
	ID       string
	Contents Contents
	// Cost is the storage that was acquired for it. A pool that takes the value
	// in releases that when the value has left and is no longer pinned.
	Cost int64
	// MemoryOnly values are not saved by Sync or Close, and are lost if they have
	// to leave and cannot be saved.
	MemoryOnly bool

	state atomic.Uint64 // unsaved, gone, or the version that it is saved as, plus one

	// Guarded by the pool's lock.
	node   evict.Node
	pins   int
	saving chan struct{} // closed when the save under way ends
	failed bool          // its last save failed
}

const (
	unsaved = 0
	gone    = math.MaxUint64
)

// Overhead is about what the pool itself spends on a value, the id aside.
const Overhead = 384

// Unsaved reports whether v is in the table and has no block.
func (v *Value) Unsaved() bool { return v.state.Load() == unsaved }

// SavedAs reports whether v is in the table and stands for a version of a block.
func (v *Value) SavedAs(version uint64) bool { return v.state.Load() == version+1 }

// A Pool is an account whose storage is a table of values.
type Pool struct {
	account *unified.Account
	seed    maphash.Seed
	policy  *evict.Policy
	limit   atomic.Int64
	lost    atomic.Int64

	// These change under mu, and are read without it.
	table   sync.Map // of ids to *Value
	size    atomic.Int64
	pending atomic.Int64 // len(unsaved)

	mu      lockorder.Mutex
	nodes   map[*evict.Node]*Value
	unsaved map[*Value]struct{}
	peak    int // the most that nodes has held since the maps were made
	failing int // unsaved values whose last save failed
	closed  bool
}

// New returns an empty pool. The limit must not be negative.
func New(limit, region int64) *Pool {
	p := &Pool{seed: maphash.MakeSeed(), nodes: map[*evict.Node]*Value{}, unsaved: map[*Value]struct{}{}}
	p.mu.SetRank(lockorder.Values)
	p.account = unified.NewAccount(unified.Options{Limit: limit, StorageRegion: region, Evict: p.evict})
	p.policy, _ = evict.New(evict.Options{Budget: max(limit, 0)}) // only a negative budget is refused
	p.limit.Store(limit)
	return p
}

// NewTask is [unified.Account.NewTask].
func (p *Pool) NewTask(name string) *unified.Task { return p.account.NewTask(name) }

// Usage is [unified.Account.Usage].
func (p *Pool) Usage() unified.Usage { return p.account.Usage() }

// AcquireStorage is [unified.Account.AcquireStorage].
func (p *Pool) AcquireStorage(ctx context.Context, n int64) error {
	return p.account.AcquireStorage(ctx, n)
}

// ReleaseStorage is [unified.Account.ReleaseStorage].
func (p *Pool) ReleaseStorage(n int64) { p.account.ReleaseStorage(n) }

// SetLimit is [unified.Account.SetLimit].
func (p *Pool) SetLimit(ctx context.Context, limit, region int64) error {
	p.limit.Store(limit)
	p.policy.SetBudget(limit)
	return p.account.SetLimit(ctx, limit, region)
}

// Disable leaves an unused pool with no budget, which no option can ask for.
func (p *Pool) Disable() {
	_ = p.SetLimit(context.Background(), 0, 0) // there is nothing to evict
}

// MaxCost is the cost of the largest value that is worth the evictions it causes.
func (p *Pool) MaxCost() int64 { return p.limit.Load() / 2 }

// Pending returns the number of unsaved values.
func (p *Pool) Pending() int64 { return p.pending.Load() }

// Lost returns the number of MemoryOnly values that were dropped for room.
func (p *Pool) Lost() int64 { return p.lost.Load() }

// Find returns an id's value, or nil. It takes no lock.
func (p *Pool) Find(id string) *Value {
	if p.size.Load() == 0 {
		return nil
	}
	found, _ := p.table.Load(id)
	v, _ := found.(*Value)
	return v
}

// FindUnsaved is Find for a value that has no block.
func (p *Pool) FindUnsaved(id string) *Value {
	for p.pending.Load() > 0 {
		v := p.Find(id)
		if v == nil {
			break
		}
		state := v.state.Load()
		if state == unsaved {
			return v
		}
		if state != gone { // a value that is gone by now may have a successor
			break
		}
	}
	return nil
}

// Touch records a use of v.
func (p *Pool) Touch(v *Value) { p.policy.Touch(&v.node) }

// Hold takes in the value of an id that has no block. It declines while saves are
// failing, so that the caller learns why; and it does not replace a value that is
// being saved, so that whoever saves an id need try only once.
func (p *Pool) Hold(v *Value) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.Find(v.ID)
	if p.closed || p.failing > 0 || old != nil && old.saving != nil {
		return false
	}
	p.unsaved[v] = struct{}{}
	p.pending.Add(1)
	p.insert(v, old)
	return true
}

// Keep takes in a value as one version of a block, unless it knows of a later one.
// The caller must then check that the block still has that version.
func (p *Pool) Keep(v *Value, version uint64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.Find(v.ID)
	if p.closed || old != nil && (old.Unsaved() || old.state.Load() > version+1) {
		return false
	}
	v.state.Store(version + 1)
	p.insert(v, old)
	return true
}

// Published tells the pool that a put has given an id a new version. From is the value
// that the put saved, or nil. Any other value of the id is out of date, and leaves.
func (p *Pool) Published(id string, from *Value, version uint64) {
	v := p.Find(id)
	if v == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if v == from && v.Unsaved() {
		p.become(v, version+1)
	} else if !v.SavedAs(version) { // a quick reader may have decoded it already
		p.remove(v)
	}
}

// Drop removes an id's value, and reports whether there was an unsaved one.
func (p *Pool) Drop(id string) (wasUnsaved bool) {
	v := p.Find(id)
	if v == nil {
		return false
	}
	return p.Remove(v)
}

// Remove is Drop for one value, which may have left already.
func (p *Pool) Remove(v *Value) (wasUnsaved bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	wasUnsaved = v.Unsaved()
	p.remove(v)
	return wasUnsaved
}

// Pin keeps v's memory charged until Unpin. It reports false if v has left.
func (p *Pool) Pin(v *Value) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if v.state.Load() == gone {
		return false
	}
	v.pins++
	return true
}

// Unpin undoes a successful Pin.
func (p *Pool) Unpin(v *Value) {
	p.mu.Lock()
	defer p.mu.Unlock()
	v.pins--
	if v.pins == 0 && v.state.Load() == gone {
		p.account.ReleaseStorage(v.Cost)
	}
}

// UnsavedUnder yields the values that are unsaved now and whose ids have a prefix.
// It holds no lock while it yields.
func (p *Pool) UnsavedUnder(prefix string) iter.Seq[*Value] {
	return func(yield func(*Value) bool) {
		if p.pending.Load() == 0 {
			return
		}
		var values []*Value
		p.mu.Lock()
		for v := range p.unsaved {
			if strings.HasPrefix(v.ID, prefix) {
				values = append(values, v)
			}
		}
		p.mu.Unlock()
		for _, v := range values {
			if !yield(v) {
				return
			}
		}
	}
}

// Close closes the account, takes in no more values and saves those that are not
// MemoryOnly, so the store must still accept puts. It may be called concurrently.
func (p *Pool) Close() error {
	p.account.Close()
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	return p.Sync(context.Background())
}

// Release empties the table of a closed pool, once the store refuses reads.
func (p *Pool) Release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, v := range p.nodes {
		p.remove(v)
	}
	p.policy.Close()
}

// The methods below need p.mu.

// insert puts v in the place of old, which may be nil, at one instant.
func (p *Pool) insert(v, old *Value) {
	p.size.Add(1)
	p.table.Store(v.ID, v)
	p.nodes[&v.node] = v
	p.peak = max(p.peak, len(p.nodes))
	if old == nil {
		p.policy.Add(&v.node, p.key(v), v.Cost, 0)
		return
	}
	p.policy.Replace(&old.node, &v.node, v.Cost)
	p.remove(old)
}

// remove takes v out of the table, and returns the bytes that this released.
func (p *Pool) remove(v *Value) int64 {
	if v.state.Load() == gone {
		return 0
	}
	p.table.CompareAndDelete(v.ID, v)
	p.become(v, gone)
	p.size.Add(-1)
	delete(p.nodes, &v.node)
	p.shrinkMaps()
	p.policy.Remove(&v.node)
	if v.pins > 0 {
		return 0
	}
	p.account.ReleaseStorage(v.Cost)
	return v.Cost
}

// shrinkMaps makes the maps anew once they are mostly empty. A map keeps the room of
// its peak, and only the values that are left pay for any.
func (p *Pool) shrinkMaps() {
	const harmless = 1024
	if p.peak > harmless && len(p.nodes) < p.peak/4 {
		p.nodes, p.unsaved = maps.Collect(maps.All(p.nodes)), maps.Collect(maps.All(p.unsaved))
		p.peak = len(p.nodes)
	}
}

// become changes v's state, and keeps the counts of unsaved values right.
func (p *Pool) become(v *Value, state uint64) {
	was := v.state.Swap(state)
	if was != unsaved {
		return
	}
	delete(p.unsaved, v)
	p.pending.Add(-1)
	if v.failed {
		p.failing--
	}
}

func (p *Pool) key(v *Value) uint64 { return maphash.String(p.seed, v.ID) }
