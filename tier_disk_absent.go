package blockd

import (
	"context"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/blockd/blockd/index"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/mmapdisk"
)

// A delete is a mark in the block's own file, which cannot be made while that
// file's directory is absent. So that the block does not return with the
// directory, the delete is then also written down elsewhere, as a tombstone: an
// empty hidden block whose id is one of these and the deleted id or prefix. It
// covers all versions below its own.
const (
	deletedID     = "\x03"
	deletedPrefix = "\x04"

	// maxTombstones is how many it takes to give up on the absent directories.
	maxTombstones = 100_000
)

// absentees holds deletes until it is known whether they need tombstones: a
// directory can fail between a delete and its mark.
type absentees struct {
	possible bool // the store has several directories

	mu      sync.Mutex
	pending []tombstone

	turn    *semaphore.Weighted // to write tombstones; guards the count
	written int
}

type tombstone struct {
	id    string
	below uint64
}

func (a *absentees) note(kind, name string, below uint64) {
	if a.possible && (!backend.IsHidden(name) || strings.HasPrefix(name, backend.Kept) || strings.HasPrefix(name, backend.Replica)) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.pending = append(a.pending, tombstone{kind + name, below})
	}
}

// recordDeletes makes the deletes so far survive the process.
func (s *Store) recordDeletes(ctx context.Context) error {
	a := &s.absentees
	if !a.possible {
		return s.disk.Flush(ctx)
	}
	if err := a.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.turn.Release(1)
	a.mu.Lock()
	pending := a.pending
	a.pending = nil
	a.mu.Unlock()

	err := s.disk.Flush(ctx)
	for err == nil && len(pending) > 0 && s.disk.Absent() {
		if err = s.bury(ctx, pending[0]); err == nil {
			pending = pending[1:]
		}
	}
	if err != nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.pending = append(a.pending, pending...)
	}
	return err
}

// bury writes a tombstone. It may use the room that is kept for compaction,
// because deletes have to work on a full disk.
func (s *Store) bury(ctx context.Context, t tombstone) error {
	if s.absentees.written >= maxTombstones {
		s.log.Error("giving up on the absent directories: too many blocks were deleted without them")
		if err := s.disk.ForgetAbsent(); err != nil {
			return err
		}
		return s.clearTombstones(ctx)
	}
	l, err := s.lock(ctx, t.id)
	if err != nil {
		return err
	}
	defer l.Unlock()
	old, exists := l.entry()
	if old.Version >= t.below {
		return nil
	}
	e := entry{Version: t.below, Flags: uint8(DiskOnly)}
	writes := []mmapdisk.Write{{Meta: e.meta([]byte(t.id))}}
	if err := s.disk.Append(ctx, writes); err != nil {
		return err
	}
	if err := l.Set(index.Block(e.savedAt(writes[0].Loc))); err != nil {
		s.disk.Delete(writes[0].Loc)
		return err
	}
	if s.disk.Replace(old.loc(), writes[0].Loc); !exists {
		s.counts.hidden.Add(1)
		s.absentees.written++
	}
	return nil
}

// replayDeletes applies the tombstones while the store opens.
func (s *Store) replayDeletes(ctx context.Context) error {
	a := &s.absentees
	for _, kind := range []string{deletedID, deletedPrefix} {
		for id, t := range s.scan(kind, "") {
			a.written++
			for name := range s.scan(id[1:], "") {
				if kind == deletedID && name != id[1:] {
					break
				}
				if _, err := s.removeIf(ctx, name, func(e entry) bool { return e.Version < t.Version }); err != nil {
					return err
				}
			}
		}
	}
	a.possible, a.turn = len(s.options.ExtraDirs) > 0 || s.disk.Absent(), semaphore.NewWeighted(1)
	if a.written > 0 && !s.disk.Absent() && s.disk.Sync(ctx) == nil && !s.disk.Absent() {
		return s.clearTombstones(ctx)
	}
	return nil
}

func (s *Store) clearTombstones(ctx context.Context) error {
	for _, kind := range []string{deletedID, deletedPrefix} {
		if _, err := s.removePrefix(ctx, kind); err != nil {
			return err
		}
	}
	s.absentees.written = 0
	return nil
}
