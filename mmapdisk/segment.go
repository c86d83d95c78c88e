package mmapdisk

import (
	"container/list"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/internal/vfs"
)

// A Loc names a record for as long as it is live and its Disk is open. It fits
// in 48 bits and is never zero.
type Loc uint64

const ordinalBits = 21

func (l Loc) slot() uint32    { return uint32(l >> ordinalBits) }
func (l Loc) ordinal() uint32 { return uint32(l) & (1<<ordinalBits - 1) }

type state uint8

// The package comment explains the states.
const (
	spare state = iota
	active
	private
	full
	sealed
	retired
	removed
)

// A word is all that memory holds about a record: its offset and a few flags.
type word uint32

const (
	flagDead     word = 1 << iota
	flagVerified      // its first chunk has been checked
	flagDamaged
	flagKept // its owner has refused to evict it
	heatUnit // two bits count recent reads
	heatMask = 3 * heatUnit
)

func wordAt(offset int64) word { return word(offset / alignment << 8) }
func (w word) offset() int64   { return int64(w>>8) * alignment }
func (w word) has(f word) bool { return w&f != 0 }

// A segment is one file of records.
type segment struct {
	disk   *Disk
	dir    *dir
	name   string
	number uint64
	salt   uint32
	slot   uint32
	marks  int // how many records it can hold

	// What readers use, without a lock. words is replaced when it grows, which
	// can lose a flag that a reader sets meanwhile; those are only hints.
	words    atomic.Pointer[[]atomic.Uint32]
	verified []atomic.Uint32 // a bit for each later chunk, by its offset
	mapping  atomic.Pointer[vfs.Mapping]
	size     atomic.Int64 // of the file
	pins     atomic.Int32 // readers; they keep the file and the mapping
	doomed   atomic.Bool  // the last reader has to report that it left
	lastRead atomic.Int64 // where the last read that pageIn looked at began

	// Guarded by files.mu.
	file           vfs.File
	users          int
	opened, mapped *list.Element

	// removing is held, shared, by those who write to the file without a pin.
	// It is only ever tried for exclusively, so nobody waits for long.
	removing sync.RWMutex
	unlinked bool
	syncs    flusher
	syncErr  error // for good; guarded by the turn in syncs

	initialized int // marks written as live; guarded by the directory's turn

	// Guarded by Disk.mu.
	state       state
	count, live int   // records
	kept        int   // live ones with flagKept
	end         int64 // of the last record
	lastCost    int64 // the maxCost of that record
	liveBytes   int64
	tableBytes  int64          // of all records, dead ones too
	durable     int            // records known to be synced
	replaces    map[uint32]Loc // by ordinal, for records that are not
	unmarked    span           // covers the deaths that the file does not show yet
	suspect     bool           // its records have to be moved out
	retryAt     time.Time      // when to try again to compact or remove it
	counted     tally          // its part of Disk.total
	aged        *list.Element  // in Disk.byAge
}

// A span is a half-open range of ordinals.
type span struct{ from, to uint32 }

func (s span) join(t span) span {
	if s.from == s.to {
		return t
	}
	return span{min(s.from, t.from), max(s.to, t.to)}
}

func (s *segment) path() string { return filepath.Join(s.dir.path, s.name) }

func (s *segment) loc(ordinal uint32) Loc { return Loc(s.slot)<<ordinalBits | Loc(ordinal) }

func (s *segment) cell(ordinal uint32) *atomic.Uint32 { return &(*s.words.Load())[ordinal] }

func (s *segment) word(ordinal uint32) word { return word(s.cell(ordinal).Load()) }

func (s *segment) flag(ordinal uint32, f word) { s.cell(ordinal).Or(uint32(f)) }

// extent returns the length of a record. Disk.mu is held.
func (s *segment) extent(ordinal uint32) int64 {
	if int(ordinal)+1 == s.count {
		return s.end - s.word(ordinal).offset()
	}
	return s.word(ordinal+1).offset() - s.word(ordinal).offset()
}

// add enters a live record. Ordinals that it skips are entered as dead.
// Disk.mu is held, or s is still private to Open.
func (s *segment) add(h *header, flags word) {
	if words := s.words.Load(); words == nil || len(*words) <= int(h.ordinal) {
		s.resizeWords(max(int(h.ordinal)+1, min(2*s.count, s.marks)))
	}
	for ; s.count < int(h.ordinal); s.count++ {
		s.cell(uint32(s.count)).Store(uint32(wordAt(s.end) | flagDead))
		s.tableBytes += h.length()
	}
	s.cell(h.ordinal).Store(uint32(wordAt(h.offset) | flags))
	s.count++
	s.live++
	if flags.has(flagKept) {
		s.kept++
	}
	s.end, s.lastCost = h.end(), maxCost(len(h.ID), h.size)
	s.liveBytes += s.end - h.offset
	s.tableBytes += h.length()
}

func (s *segment) resizeWords(n int) {
	words := make([]atomic.Uint32, n)
	for i := range s.count {
		words[i].Store(uint32(s.word(uint32(i))))
	}
	s.words.Store(&words)
}

// trackChunks makes room to remember verified chunks, before any record is read.
func (s *segment) trackChunks() { s.verified = make([]atomic.Uint32, s.size.Load()/ChunkSize/32+1) }

// free returns the room for records and their table entries. Disk.mu or the
// directory's turn is held.
func (s *segment) free() int64 { return s.size.Load() - s.end - s.tableBytes - footerSize }

func (s *segment) unpin() {
	if s.pins.Add(-1) > 0 || !s.doomed.Load() {
		return
	}
	if s.disk.closed.Load() {
		s.disk.files.unmapIdle(s)
	} else {
		s.disk.tidy.ring()
	}
}

// newSegment names a segment whose file does not exist yet. Disk.mu is held.
func (d *Disk) newSegment(dir *dir, marks int) *segment {
	d.lastNumber++
	s := &segment{disk: d, dir: dir, number: d.lastNumber, salt: rand.Uint32(), marks: marks, state: private}
	s.name, s.end = segmentName(s.number, s.salt), recordsStart(marks)
	d.assignSlot(s)
	return s
}

// assignSlot makes s reachable from a Loc. Disk.mu is held.
func (d *Disk) assignSlot(s *segment) {
	if len(d.freeSlots) == 0 {
		old := *d.slots.Load()
		slots := make([]atomic.Pointer[segment], 2*len(old))
		for i := range old {
			slots[i].Store(old[i].Load())
			d.freeSlots = append(d.freeSlots, uint32(len(slots)-1-i))
		}
		d.slots.Store(&slots)
	}
	last := len(d.freeSlots) - 1
	s.slot, d.freeSlots = d.freeSlots[last], d.freeSlots[:last]
	(*d.slots.Load())[s.slot].Store(s)
}

func (d *Disk) segmentAt(slot uint32) *segment { return (*d.slots.Load())[slot].Load() }

// segments lists the segments that exist at about this time.
func (d *Disk) segments() []*segment {
	var all []*segment
	for slot := range *d.slots.Load() {
		if s := d.segmentAt(uint32(slot)); s != nil {
			all = append(all, s)
		}
	}
	return all
}

// move changes a segment's state. Disk.mu is held.
func (d *Disk) move(s *segment, to state) {
	if to == sealed && s.live == 0 {
		to = retired
	}
	if s.aged != nil {
		d.byAge.Remove(s.aged)
		s.aged = nil
	}
	s.state = to
	switch to {
	case full:
		d.toSeal = append(d.toSeal, s)
		d.seal.ring()
	case sealed:
		s.aged = d.byAge.PushBack(s)
		if s.suspect {
			d.compact.ring()
		}
	case retired:
		s.doomed.Store(true)
		d.toRemove[s] = struct{}{}
		d.tidy.ring()
	case removed:
		delete(d.toRemove, s)
		delete(d.unsynced, s)
		delete(d.unmarked, s)
		delete(d.suspects, s)
		(*d.slots.Load())[s.slot].Store(nil)
		d.freeSlots = append(d.freeSlots, s.slot)
	}
	d.recount(s)
}
