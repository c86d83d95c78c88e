package index

import (
	"iter"
	"sync/atomic"

	"github.com/blockd/blockd/arena"
	"github.com/blockd/blockd/internal/lockorder"
)

// NextExpiry returns the earliest Expiry of any block, or math.MaxInt64 if none
// has one. It takes no lock.
func (ix *Index) NextExpiry() int64 { return ix.schedule.next.Load() }

// Expired yields the Writer of each block whose Expiry is at most now, at a cost
// that follows their number. It never waits: it passes over ids that have a Writer.
//
// The caller must unlock each Writer. A block that it neither deletes nor gives a
// later Expiry may be yielded again. Other expired ids may be locked while the
// loop's body runs, so that must not wait for an id.
func (ix *Index) Expired(now int64) iter.Seq[Writer] {
	now = min(now, mask48)
	return func(yield func(Writer) bool) {
		for n := ix.schedule.nextDue(nowhere, now); n != nowhere; n = ix.schedule.nextDue(n, now) {
			if !ix.yieldExpired(&ix.shards[n], now, yield) {
				return
			}
		}
	}
}

func (ix *Index) yieldExpired(s *shard, now int64, yield func(Writer) bool) bool {
	var claimed []Writer
	defer func() {
		for _, w := range claimed {
			w.Unlock()
		}
	}()
	var room [groupSlots << sectionShift]Writer
	for section, resizes := nowhere, uint32(0); ; {
		s.mu.Lock()
		t := &s.table
		if t.resizes != resizes { // the sections are new, so the walk starts again
			section, resizes = nowhere, t.resizes
		}
		if !s.closed {
			section = t.expiries.nextDue(section, now)
		}
		if s.closed || section == nowhere {
			s.mu.Unlock()
			return true
		}
		claimed = room[:0]
		for r, expiry := range t.section(&ix.pool, section) {
			if w := (Writer{ix, s, r}); expiry <= now && w.claim() {
				claimed = append(claimed, w)
			}
		}
		s.mu.Unlock()

		for len(claimed) > 0 {
			w := claimed[0]
			claimed = claimed[1:]
			if !yield(w) {
				return false
			}
		}
	}
}

// expiryChanged follows a change of a block's expiry. It needs the shard's lock.
func (w Writer) expiryChanged(old int64) {
	ix, t, e := w.ix, &w.shard.table, w.entry()
	h, before := ix.hash(e.id()), t.expiries.earliest()
	t.noteExpiry(ix, t.groupOf(h, w.ref), old, e.expiry())
	if after := t.expiries.earliest(); after != before {
		ix.schedule.set(int(h%numShards), after)
	}
}

// A schedule holds the earliest expiry of each shard.
type schedule struct {
	mu     lockorder.Mutex
	shards minTree
	next   atomic.Int64 // the earliest of all
}

func (s *schedule) init() {
	s.shards = make(minTree, 2*numShards)
	s.shards.reset()
	s.next.Store(never)
}

func (s *schedule) set(shard int, expiry int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shards.set(shard, expiry)
	s.next.Store(s.shards.earliest())
}

func (s *schedule) nextDue(after int, now int64) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shards.nextDue(after, now)
}

// sectionShift makes a section two groups, so expiries cost about a byte for each block.
const sectionShift = 1

// expiries holds the earliest expiry in each section of a table. A table has none
// until one of its blocks has an expiry.
type expiries struct {
	minTree
	span  arena.Span
	shift uint8 // from a group's number to its section's
}

func newExpiries(mem *memory, groups int) (x expiries) {
	sections := (groups-1)>>sectionShift + 1
	if span, err := mem.alloc(2 * sections * timeBytes); err == nil {
		x = expiries{sliceIn[int64](span.Bytes()), span, sectionShift}
	} else {
		// A block that is present must take any change, so until the next resize
		// the whole table is one section.
		x = expiries{minTree: make(minTree, 2), shift: 32}
	}
	x.reset()
	return x
}

// noteExpiry takes in that the expiry of a block in the given group has changed.
func (t *table) noteExpiry(ix *Index, group int, old, expiry int64) {
	x := &t.expiries
	if x.minTree == nil {
		*x = newExpiries(&ix.mem, len(t.groups))
	}
	section := group >> x.shift
	if earliest := x.at(section); expiry < earliest {
		x.set(section, expiry)
	} else if old == earliest {
		for _, other := range t.section(&ix.pool, section) {
			expiry = min(expiry, other)
		}
		x.set(section, expiry)
	}
}

// section yields the entries of a section, each with its expiry.
func (t *table) section(p *pool, n int) iter.Seq2[ref, int64] {
	return func(yield func(ref, int64) bool) {
		shift := t.expiries.shift
		for i := n << shift; i < len(t.groups) && i>>shift == n; i++ {
			g := &t.groups[i]
			for slot, tag := range g.tags {
				if r := g.refs[slot]; tag != 0 && !yield(r, p.entry(r).expiry()) {
					return
				}
			}
		}
	}
}
