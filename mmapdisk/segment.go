package mmapdisk

import (
	"container/list"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/internal/vfs"
	"github.com/blockd/blockd/internal/watched"
)

// A Loc names a record for as long as it is live and its Disk is open. It fits
// in 48 bits and is never zero.
type Loc uint64

const ordinalBits = 21

func (l Loc) slot() uint32    { return uint32(l >> ordinalBits) }
func (l Loc) ordinal() uint32 { return uint32(l) & (1<<ordinalBits - 1) }

// A word is all that memory holds about a record: its offset and a few flags.
type word uint32

const (
	flagDead     word = 1 << iota
	flagVerified      // its first chunk has been checked
	flagDamaged
	flagKept // its owner has refused to evict it
	heatUnit // two bits count recent reads
	heatMask = 3 * heatUnit
	flagSeen = 4 * heatUnit // all of it has been in the page cache
)

func wordAt(offset int64) word { return word(offset / alignment << 8) }
func (w word) offset() int64   { return int64(w>>8) * alignment }
func (w word) has(f word) bool { return w&f != 0 }

// A segment is one file of records.
type segment struct {
	ledger *ledger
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
	scrubbed atomic.Bool  // one of the pins is the scrub's, which lets go when asked
	unwanted atomic.Bool  // retired or closed, so the last reader has to report that it left
	filled   atomic.Int64 // a copy of end

	paging segmentPaging

	// Guarded by files.mu.
	file           *watched.File
	users          int
	opened, mapped *list.Element

	syncs   flusher
	syncErr error // never cleared; guarded by the lead in syncs

	// Guarded by the directory's turn.
	initialized int   // marks written as live
	sentBack    int64 // the offset up to which the kernel has been asked to write the file out

	// Guarded by ledger.mu.
	deadList    deadList     // not nil once the file has refused a write or a sync
	versions    versionRange // of all its records
	atRisk      versionRange // of the records since the file was last wholly synced
	state       state
	count, live int   // records
	kept        int   // live ones with flagKept
	keptBytes   int64 // what those take
	end         int64 // of the last record
	lastCost    int64 // the maxCost of that record
	liveBytes   int64
	tableBytes  int64          // what the entries of all records take, dead ones too
	durable     int            // records known to be synced
	replaces    map[uint32]Loc // by ordinal, the predecessors of records that are not synced yet
	unmarked    span           // covers the deaths that the file does not show yet
	suspect     bool           // its records have to be moved out
	writers     int            // those who write to the file without a pin
	unlinking   chan struct{}  // closed when the unlink that is under way has returned
	sealDue     bool           // it is full, and waits no longer for others to be sealed with
	hasTable    bool
	temporary   bool          // its one record is not meant to be found by Open
	mutilated   bool          // its file is missing or cut short
	evacuated   bool          // nothing in it is any id's latest record
	writtenOff  bool          // its records have been reported as lost, though they may be read
	retryAt     time.Time     // when to try again to compact or remove it
	counted     tally         // its part of ledger.total
	aged        *list.Element // in ledger.byAge
}

// A span is a half-open range of ordinals.
type span struct{ from, to uint32 }

func (s span) join(t span) span {
	if s.from == s.to {
		return t
	}
	return span{min(s.from, t.from), max(s.to, t.to)}
}

// newSegment returns a private segment that no Loc leads to yet.
func newSegment(l *ledger, dir *dir, number uint64, salt uint32) *segment {
	return &segment{ledger: l, dir: dir, name: segmentName(number, salt), number: number, salt: salt, state: private}
}

func (s *segment) path() string { return filepath.Join(s.dir.path, s.name) }

func (s *segment) loc(ordinal uint32) Loc { return Loc(s.slot)<<ordinalBits | Loc(ordinal) }

func (s *segment) cell(ordinal uint32) *atomic.Uint32 { return &(*s.words.Load())[ordinal] }

func (s *segment) word(ordinal uint32) word { return word(s.cell(ordinal).Load()) }

func (s *segment) flag(ordinal uint32, f word) { s.cell(ordinal).Or(uint32(f)) }

// extent returns the length of a record. ledger.mu is held.
func (s *segment) extent(ordinal uint32) int64 {
	if int(ordinal)+1 == s.count {
		return s.end - s.word(ordinal).offset()
	}
	return s.word(ordinal+1).offset() - s.word(ordinal).offset()
}

// add enters a live record. Ordinals that it skips are entered as dead.
// ledger.mu is held, or s is still private to Open.
func (s *segment) add(h *header, flags word) {
	if words := s.words.Load(); words == nil || len(*words) <= int(h.ordinal) {
		s.resizeWords(max(int(h.ordinal)+1, min(2*s.count, s.marks)))
	}
	if s.count > 0 && s.count == int(h.ordinal) {
		s.countPadding(h.offset - s.end)
	}
	for ; s.count < int(h.ordinal); s.count++ {
		s.cell(uint32(s.count)).Store(uint32(wordAt(s.end) | flagDead))
		s.tableBytes += h.length()
	}
	s.cell(h.ordinal).Store(uint32(wordAt(h.offset) | flags))
	s.count++
	s.live++
	s.versions.add(h.Version)
	s.atRisk.add(h.Version)
	s.end, s.lastCost = h.end(), maxCost(len(h.ID), h.size)
	s.filled.Store(s.end)
	if flags.has(flagKept) {
		s.countKept(h.ordinal, 1)
	}
	s.liveBytes += s.end - h.offset
	s.tableBytes += h.length()
}

// countPadding counts the gap before a new record with the last one, as extent will.
func (s *segment) countPadding(gap int64) {
	last := s.word(uint32(s.count - 1))
	if last.has(flagDead) {
		return
	}
	s.liveBytes += gap
	if last.has(flagKept) {
		s.keptBytes += gap
	}
}

// countKept notes that a record with flagKept has come or gone. ledger.mu is held.
func (s *segment) countKept(ordinal uint32, change int) {
	s.kept += change
	s.keptBytes += int64(change) * s.extent(ordinal)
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

// free returns the room for records and their table entries. ledger.mu or the
// directory's turn is held.
func (s *segment) free() int64 { return s.size.Load() - s.end - s.tableBytes - footerSize }

// unpin ends a read. Files and mappings that only waited for it are let go.
func (s *segment) unpin() {
	readers := s.pins.Add(-1)
	if readers > 0 || !s.unwanted.Load() {
		return
	}
	if s.ledger.closed.Load() {
		s.ledger.files.unmapIdle(s)
	} else {
		s.ledger.tidyBell.Ring()
	}
}

// hasReaders reports whether the file would stay for a while if its records were gone.
func (s *segment) hasReaders() bool {
	pins := s.pins.Load()
	if s.scrubbed.Load() {
		pins--
	}
	return pins > 0
}
