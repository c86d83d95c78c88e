package shuffle

import (
	"context"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/panics"
)

const (
	// A table is judged by how often it finds a key only once it has trialSize bytes.
	trialSize = 2 << 20
	// maxWorthwhile is the size beyond which a table is slower than sorting on all cores.
	maxWorthwhile = 256 << 20
	// After a table that did not pay, this many times its size in records go without one.
	minRest, maxRest = 8, 64
)

// folding is the state of a sorter with a combiner. It is guarded by the sorter's lock.
type folding struct {
	table table
	// judgedGroups and judgedFolded are the table's counts when its index last grew.
	judgedGroups, judgedFolded int

	rest   int64 // the latest factor, between minRest and maxRest, or zero
	toSkip int64 // the bytes of records that are yet to go without a table
}

// foldOpen moves the open batch's records to the table, and reports whether that has emptied
// it. Whatever goes wrong is left for the opening of the next batch to meet again.
func (s *sorter) foldOpen(ctx context.Context) (emptied bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.folding.toSkip > 0 || s.failure != nil {
		s.folding.toSkip -= int64(len(s.open.data))
		return false
	}
	s.growing = true
	defer func() { s.growing = false }()
	panics.Run(func() (err error) {
		emptied, err = s.fold(ctx)
		return err
	}, s.fail)
	return emptied
}

// The methods below need s.mu.

func (s *sorter) fold(ctx context.Context) (emptied bool, err error) {
	t := &s.folding.table
	for {
		var lacks lack
		s.open.data, lacks = t.fold(s.open.data, s.combine)
		if lacks == lacksNothing {
			s.reopen(s.open.buf)
			return true, nil
		}
		if len(t.homeless) > minUnit {
			s.largest = max(s.largest, len(t.homeless))
			b := parseRecord(t.homeless, 0)
			if limit := recordLimit(s.store); b.end-b.key > limit {
				return false, tooLarge("a combined record", b.end-b.key, limit)
			}
		}
		if !s.growTable(backend.MakingDo(ctx), lacks) {
			return false, nil
		}
	}
}

// growTable reports whether it has given the table what it lacks. Asking for memory may
// drain the table, which then begins anew.
func (s *sorter) growTable(ctx context.Context, lacks lack) bool {
	t := &s.folding.table
	switch {
	case lacks == lacksSlots && s.tablePays():
		slots := len(t.slots)
		buf, err := s.alloc(ctx, max(2*slots, minSlots)*slotSize)
		if err != nil {
			return false
		}
		if len(t.slots) != slots {
			buf.Free()
			return s.folding.toSkip <= 0
		}
		t.moveIndex(buf)
		return true
	case lacks == lacksPage && len(t.pages) < maxPages && s.nextUnit() >= s.unit: // or the open batch would not fit a workspace
		buf, err := s.grow(ctx, 0)
		if err != nil {
			return false
		}
		t.pages = append(t.pages, newBatch(buf))
		return s.folding.toSkip <= 0
	}
	return false
}

// tablePays guesses whether all keys will fit in memory. If they come at random, the part of
// the recent records that found their key is about the part of all keys that the table has.
func (s *sorter) tablePays() bool {
	f, t := &s.folding, &s.folding.table
	found, added := t.folded-f.judgedFolded, t.groups-f.judgedGroups
	f.judgedFolded, f.judgedGroups = t.folded, t.groups
	if t.memory() < trialSize {
		return true
	}
	room := min(s.store.Stats().MemoryLimit, maxWorthwhile)
	return float64(found)/float64(found+added) >= float64(t.memory())/float64(room)
}

// drainTable turns the table into batches, and reports whether there was one.
func (s *sorter) drainTable() bool {
	f, t := &s.folding, &s.folding.table
	size := t.memory()
	if size == 0 {
		return false
	}
	if t.folded < t.groups {
		f.rest = min(max(2*f.rest, minRest), maxRest)
		f.toSkip = f.rest * size
	} else if t.groups > 0 {
		f.rest = 0
	}
	f.judgedFolded, f.judgedGroups = 0, 0
	s.batches = t.drain(s.batches)
	return true
}
