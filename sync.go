package blockd

import (
	"context"
	"errors"
	"fmt"
)

// Sync returns once every put and delete that returned before it would survive a
// power cut. It skips [MemoryOnly] blocks, and evicts only to make room for the
// values of package typed that it has to encode.
func (s *Store) Sync(ctx context.Context) error {
	if err := s.sync(ctx); err != nil {
		return fmt.Errorf("sync: %w", s.gate.explain(err))
	}
	return nil
}

func (s *Store) sync(ctx context.Context) error {
	if err := s.gate.enter(ctx); err != nil {
		return err
	}
	defer s.gate.leave()
	ctx, cancel := s.gate.untilClose(ctx)
	defer cancel()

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
		err := s.Sync(s.gate.ctx)
		if err != nil && !s.gate.closed.Load() {
			s.log.Error("cannot sync", "error", err)
		}
	})
}
