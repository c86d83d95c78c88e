package blockd

import (
	"context"
	"errors"
	"fmt"

	"github.com/blockd/blockd/mmapdisk"
)

// Vacate moves all blocks out of one of the store's directories and into the others, while the
// store is in use. When it returns nil the directory is no part of the store any more, and its
// disk can be unmounted. Leave it out of the next Open, which would take it for a new one.
//
// It waits for those who are reading or writing a block there. If the other directories lack
// the room, it evicts with EvictWhenFull and otherwise fails with [ErrDiskFull]. After a
// failure the directory stays in use, with the blocks that it still has.
func (s *Store) Vacate(ctx context.Context, dir string) error {
	err := s.vacate(ctx, dir)
	if errors.Is(err, mmapdisk.ErrNotVacatable) {
		err = fmt.Errorf("%w: %w", ErrInvalidOption, err)
	}
	if err != nil {
		return fmt.Errorf("vacate %s: %w", dir, s.gate.explain(err))
	}
	return nil
}

func (s *Store) vacate(ctx context.Context, dir string) error {
	if err := s.gate.enter(ctx); err != nil {
		return err
	}
	defer s.gate.leave()
	ctx, cancel := s.gate.untilClose(ctx)
	defer cancel()
	return s.disk.Vacate(ctx, dir, s.spiller.saveAll)
}
