package blockd

import (
	"context"
	"errors"
	"fmt"

	"github.com/blockd/blockd/internal/verdict"
)

// Sync returns once every put and delete that returned before it would survive a
// power cut. It skips [MemoryOnly] blocks, and evicts only to make room for the
// values of package typed that it has to encode.
//
// If a write that returned since the last Sync has been lost, to a failed disk or to
// damage, Sync saves the rest and fails, once. The syncs of Options.SyncEvery and of a
// server's callers do not take that news away.
func (s *Store) Sync(ctx context.Context) (err error) {
	if q := verdict.Asked(ctx); q != nil {
		err = s.sync(ctx, q.Span)
	} else {
		err = s.window.Sync(func(writes verdict.Span) error { return s.sync(ctx, writes) })
	}
	if err != nil {
		return fmt.Errorf("sync: %w", s.gate.explain(err))
	}
	return nil
}

// sync saves everything, and then says whether any of some writes were lost.
func (s *Store) sync(ctx context.Context, writes verdict.Span) error {
	if err := s.gate.enter(ctx); err != nil {
		return err
	}
	defer s.gate.leave()
	ctx, cancel := s.gate.untilClose(ctx)
	defer cancel()

	// A block that loses its record, and is still in memory, becomes unsaved again.
	for again := true; again; {
		before := s.table.unsavedAgain.Load()
		if err := s.save(ctx); err != nil {
			return err
		}
		if !writes.Empty() {
			if err := s.disk.Inspect(ctx, writes.First); err != nil {
				return err
			}
		}
		again = s.table.unsavedAgain.Load() != before
	}
	return s.table.losses.Judge(writes)
}

func (s *Store) save(ctx context.Context) error {
	// Whatever fails, the rest is still worth syncing.
	valuesErr := s.heap.Sync(ctx)
	saveErr := s.spiller.saveAll(ctx)
	deletesErr := s.absentees.recordDeletes(ctx)
	syncErr := s.disk.Sync(ctx)
	if err := errors.Join(valuesErr, saveErr, deletesErr); err != nil {
		return err
	}
	return syncErr
}

func (s *Store) keepSyncing() {
	s.every(s.options.SyncEvery, func() {
		err := s.sync(s.gate.ctx, verdict.Span{})
		if err != nil && !s.gate.closed.Load() {
			s.log.Error("cannot sync", "error", err)
		}
	})
}
