package index

import (
	"encoding/binary"
	"fmt"
)

// MaxIDLen is the length in bytes of the longest id that an index holds.
const MaxIDLen = 4096

// An entry is a view of an id's record in the pool. The record has no alignment
// and no padding, and its length gives the id's.
type entry []byte

// Where an entry's fields start.
const (
	atVersion = 0
	atCopy    = 8 // the copy's address, or else the history
	atSize    = 16
	atExpiry  = 22
	atDisk    = 28
	atFlags   = 34
	atState   = 35
	atID      = 36
)

// An entry's state. An entry that is neither present nor locked is freed.
const (
	present   = 1 << iota // names a block
	inMemory              // has a copy
	locked                // has a Writer
	unordered             // is present, and in its shard's backlog instead of the tree
)

const mask48 = 1<<48 - 1

func (e entry) is(state uint8) bool { return e[atState]&state != 0 }

// id is valid for as long as the entry is.
func (e entry) id() string { return stringOf(e[atID:]) }

func (e entry) word(at int) uint64 { return binary.LittleEndian.Uint64(e[at:]) }

func (e entry) setWord(at int, v uint64) { binary.LittleEndian.PutUint64(e[at:], v) }

func (e entry) copy() *Copy {
	if !e.is(inMemory) {
		return nil
	}
	return pointerTo[Copy](uintptr(e.word(atCopy)))
}

// expiry returns never for a block that has none, and for an absent id.
func (e entry) expiry() int64 {
	if expiry := int64(e.word(atExpiry) & mask48); expiry != 0 && e.is(present) {
		return expiry
	}
	return never
}

// read fills a zero Block from a present entry.
func (e entry) read(b *Block) {
	b.Flags = e[atFlags]
	b.Version = e.word(atVersion)
	b.Size = int64(e.word(atSize) & mask48)
	b.Expiry = int64(e.word(atExpiry) & mask48)
	b.Disk = e.word(atDisk) & mask48
	b.Copy = e.copy()
	if b.Copy == nil {
		b.History = e.word(atCopy)
	}
}

// write stores a block in a locked entry, and makes it present.
func (e entry) write(b *Block) {
	state, slot := e[atState]&unordered|locked|present, b.History
	if b.Copy != nil {
		state, slot = state|inMemory, uint64(addressOf(b.Copy))
	}
	e.setWord(atVersion, b.Version)
	e.setWord(atCopy, slot)
	// Each of these words overlaps the field after it, so the order matters.
	e.setWord(atSize, uint64(b.Size))
	e.setWord(atExpiry, uint64(b.Expiry))
	e.setWord(atDisk, b.Disk)
	e[atFlags], e[atState] = b.Flags, state
}

func mustFit(b *Block) {
	if uint64(b.Size)|uint64(b.Expiry)|b.Disk > mask48 {
		panic(fmt.Sprintf("index: size %d, expiry %d or disk place %d is outside 48 bits", b.Size, b.Expiry, b.Disk))
	}
}
