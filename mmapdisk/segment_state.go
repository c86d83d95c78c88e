package mmapdisk

import (
	"fmt"
	"slices"

	"github.com/blockd/blockd/internal/invariants"
)

// A state is a stage in a segment's life.
type state uint8

const (
	// A private segment is in the hands of whoever created it or is loading it. Every
	// segment starts so, and one for a single record stays so until that is written.
	private state = iota
	// A spare is an allocated, empty file for small records.
	spare
	// The active segment is the one that its directory appends to.
	active
	// A full segment waits to be synced and given a table of its records.
	full
	// A sealed segment takes no more records. Open reads its table, if it has one,
	// and verifies every byte of any segment that has none.
	sealed
	// A retired segment has no live record, and waits for its last reader.
	retired
	// A removed segment has neither a file nor a slot.
	removed
)

func (s state) String() string {
	return [...]string{"private", "spare", "active", "full", "sealed", "retired", "removed"}[s]
}

// A transition is one step that a segment may take.
type transition struct {
	from, to state
	who, why string
}

// transitions is the whole of a segment's life. Checked builds refuse any other step.
var transitions = []transition{
	{private, spare, "allocator", "the file for small records has been allocated"},
	{private, full, "Writer", "its one record is committed"},
	{private, full, "opening", "it was found without a table, and has room for one"},
	{private, sealed, "opening", "it was found with a table, or is too damaged to get one"},
	{private, retired, "opening", "it was found with no live record"},
	{private, retired, "whoever holds it", "its allocation failed, or its record will not be written"},
	{spare, active, "appender", "the directory needs a segment to append to"},
	{spare, retired, "tidier, reclaimer, Close", "its room is not needed, or it is too large for the data that is left"},
	{active, full, "appender", "the next record does not fit, or the segment is suspect"},
	{active, full, "tidier, reclaimer, Close", "it is too large or suspect, or appends have ended"},
	{full, sealed, "sealer", "it has been given a table, cannot have one, or is temporary"},
	{full, retired, "sealer", "its records died before it was sealed"},
	{sealed, retired, "marker", "its last record was deleted, replaced, moved or evicted"},
	{retired, removed, "remover", "its file has been unlinked, or its directory is set aside for good"},
}

// assertTransition panics unless transitions allows the step.
func assertTransition(from, to state) {
	if !slices.ContainsFunc(transitions, func(t transition) bool { return t.from == from && t.to == to }) {
		panic(fmt.Sprintf("mmapdisk: a segment cannot go from %v to %v", from, to))
	}
}

// move changes a segment's state, and queues it for whoever handles it next. A
// segment that would be sealed with no live record is retired. l.mu is held.
func (l *ledger) move(s *segment, to state) {
	if to == sealed && s.live == 0 {
		to = retired
	}
	if invariants.Enabled {
		assertTransition(s.state, to)
	}
	if s.aged != nil {
		l.byAge.Remove(s.aged)
		s.aged = nil
	}
	s.state = to
	switch to {
	case full:
		l.queueSeal(s)
	case sealed:
		s.aged = l.byAge.PushBack(s)
		if s.suspect {
			l.reclaimBell.Ring()
		}
	case retired:
		s.unwanted.Store(true)
		l.toRemove[s] = struct{}{}
		l.tidyBell.Ring()
	case removed:
		delete(l.toRemove, s)
		delete(l.unsynced, s)
		delete(l.unmarked, s)
		delete(l.suspects, s)
		(*l.slots.Load())[s.slot].Store(nil)
		l.freeSlots = append(l.freeSlots, s.slot)
	}
	l.recount(s)
}

// deactivate ends appends to a directory's active segment. The caller has the
// turn to append and l.mu.
func (l *ledger) deactivate(dir *dir) {
	if dir.active != nil {
		l.move(dir.active, full)
		dir.active = nil
	}
}

// abandon gives up a private segment that holds no record.
func (l *ledger) abandon(s *segment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s != nil && s.state == private {
		l.move(s, retired)
	}
}
