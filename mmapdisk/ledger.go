package mmapdisk

import (
	"cmp"
	"container/list"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/throttle"
	"github.com/blockd/blockd/internal/wake"
)

// A ledger lists a disk's directories and segments, keeps their accounts, and
// queues each segment for the part that has work to do on it.
type ledger struct {
	// Fixed once Open returns.
	dirs       []*dir
	files      *files
	keys       *keyring
	maxShared  int64 // the highest cost of a record in a shared segment
	leastLimit int64 // that the size of segments allows for
	growing    bool  // segmentSize follows the amount of data
	tick       time.Duration
	log        *slog.Logger

	// These wake the tidier, a sealer and the reclaimer.
	tidyBell, sealBell, reclaimBell wake.Bell

	slots       atomic.Pointer[[]atomic.Pointer[segment]] // indexed by Loc.slot
	closed      atomic.Bool
	absent      atomic.Bool // a directory is missing or set aside
	segmentSize atomic.Int64
	pager       pager
	_           [64]byte     // readers use the fields above, and writers change those below
	room        atomic.Int64 // total.room less what is reserved
	written     atomic.Int64
	lastNumber  atomic.Uint64 // of the newest segment; changed under mu

	// mu also guards the fields of segments, directories and parts that say so.
	mu        lockorder.Mutex
	freeSlots []uint32
	total     tally
	byAge     list.List // of sealed segments, the next to evict first
	toSeal    []*segment
	notDue    int64 // the bytes in toSeal that are not due yet
	toRemove  segmentSet
	unmarked  segmentSet // those whose files do not show all deaths yet
	suspects  segmentSet
	unsynced  map[*segment]change
	sealed    chan struct{} // closed and replaced when total.unsealed may have fallen
	copying   *snapshot     // that of the backup which is running, if any
	listener  lossListener
	lost      error // for the next Sync, or Close, to return

	opening      bool // Open has not returned yet
	given        int  // how many directories it was given
	lacksMembers bool // it did not find all
	withdrawals  int  // how often a directory has been set aside
}

type segmentSet map[*segment]struct{}

func (l *ledger) init(opts Options) {
	l.opening = true
	l.files = newFiles(opts.Env)
	l.tick = cmp.Or(opts.Env.Tick, time.Second)
	l.log = throttle.Deferred(opts.Logger)
	l.tidyBell, l.sealBell, l.reclaimBell = wake.NewBell(), wake.NewBell(), wake.NewBell()
	l.toRemove, l.unmarked, l.suspects = segmentSet{}, segmentSet{}, segmentSet{}
	l.sealed = make(chan struct{})
	l.unsynced = map[*segment]change{}
	l.segmentSize.Store(opts.Env.SegmentSize)
	l.mu.SetRank(lockorder.Disk)
	slots := make([]atomic.Pointer[segment], 1) // slot 0 stays empty, so that no Loc is zero
	l.slots.Store(&slots)
}

// addSegment enters a segment whose file does not exist yet. l.mu is held.
func (l *ledger) addSegment(dir *dir, marks int) *segment {
	s := newSegment(l, dir, l.lastNumber.Add(1), rand.Uint32())
	s.marks, s.end = marks, recordsStart(marks)
	l.assignSlot(s)
	return s
}

// addFound enters a segment whose file Open has found.
func (l *ledger) addFound(dir *dir, number uint64, salt uint32) *segment {
	s := newSegment(l, dir, number, salt)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastNumber.Store(max(l.lastNumber.Load(), number))
	l.assignSlot(s)
	return s
}

// assignSlot makes s reachable from a Loc. l.mu is held.
func (l *ledger) assignSlot(s *segment) {
	if len(l.freeSlots) == 0 {
		old := *l.slots.Load()
		slots := make([]atomic.Pointer[segment], 2*len(old))
		for i := range old {
			slots[i].Store(old[i].Load())
			l.freeSlots = append(l.freeSlots, uint32(len(slots)-1-i))
		}
		l.slots.Store(&slots)
	}
	last := len(l.freeSlots) - 1
	s.slot, l.freeSlots = l.freeSlots[last], l.freeSlots[:last]
	(*l.slots.Load())[s.slot].Store(s)
}

func (l *ledger) segmentAt(slot uint32) *segment { return (*l.slots.Load())[slot].Load() }

// cellAt finds the word of a Loc that may have outlived its record.
func (l *ledger) cellAt(at Loc) *atomic.Uint32 {
	s := l.segmentAt(at.slot())
	if s == nil {
		return nil
	}
	words := s.words.Load()
	if words == nil || int(at.ordinal()) >= len(*words) {
		return nil
	}
	return &(*words)[at.ordinal()]
}

// segments lists the segments that exist at about this time.
func (l *ledger) segments() []*segment {
	var all []*segment
	for slot := range *l.slots.Load() {
		if s := l.segmentAt(uint32(slot)); s != nil {
			all = append(all, s)
		}
	}
	return all
}

// segmentsWhere lists the segments that meet a condition, which is called under l.mu.
func (l *ledger) segmentsWhere(condition func(*segment) bool) (found []*segment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	slots := *l.slots.Load()
	for slot := range slots {
		if s := slots[slot].Load(); s != nil && condition(s) {
			found = append(found, s)
		}
	}
	return found
}

// snapshot lists one of the ledger's sets.
func (l *ledger) snapshot(set segmentSet) []*segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := make([]*segment, 0, len(set))
	for s := range set {
		all = append(all, s)
	}
	return all
}

// A change says which parts of a segment's file have been written since it was synced.
type change uint8

const (
	changedRecords change = 1 << iota
	changedMarks
	changedTable
)

// changed notes a write that has returned. l.mu is held.
func (l *ledger) changed(s *segment, what change) {
	s.syncs.note()
	l.unsynced[s] |= what
}

// atRisk reports whether a segment has records or marks that are not synced. l.mu is held.
func (l *ledger) atRisk(s *segment) bool { return l.unsynced[s]&(changedRecords|changedMarks) != 0 }

// sealerMoved wakes those who wait for segments to be sealed. l.mu is held.
func (l *ledger) sealerMoved() {
	close(l.sealed)
	l.sealed = make(chan struct{})
}
