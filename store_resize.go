package blockd

import (
	"context"
	"fmt"
)

// SetMemory changes Options.Memory, and evicts blocks until they fit. If pinned
// blocks or tasks hold more than the new limit, the error wraps [ErrNoMemory]. The
// limit is in force even then: nothing is granted until use has fallen below it.
func (s *Store) SetMemory(ctx context.Context, limit int64) error {
	return s.resize(ctx, "Memory", limit, s.allocator.setLimit)
}

// SetHeapMemory is [Store.SetMemory] for Options.HeapMemory.
func (s *Store) SetHeapMemory(ctx context.Context, limit int64) error {
	return s.resize(ctx, "HeapMemory", limit, func(ctx context.Context, limit int64) error {
		return s.heap.SetLimit(ctx, limit, s.memory.storageRegion(limit))
	})
}

// SetDisk changes Options.Disk. A store that has more than the new limit evicts in the
// background with EvictWhenFull, and otherwise refuses puts until it fits. The size of its files
// was chosen by Open, so a limit below 256 MiB, or a quarter of the first, may be refused.
func (s *Store) SetDisk(limit int64) error {
	if err := s.disk.SetLimit(limit); err != nil {
		return fmt.Errorf("set Disk to %d bytes: %w: %w", limit, ErrInvalidOption, err)
	}
	return nil
}

// SetMaxBlockSize changes Options.MaxBlockSize. Larger blocks that are there stay.
func (s *Store) SetMaxBlockSize(size int64) error {
	if size < 0 {
		return fmt.Errorf("%w: MaxBlockSize is negative: %d", ErrInvalidOption, size)
	}
	s.maxBlockSize.Store(size)
	return nil
}

func (s *Store) resize(ctx context.Context, option string, limit int64, apply func(context.Context, int64) error) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("set %s to %d bytes: %w", option, limit, s.gate.explain(err))
		}
	}()
	if limit <= 0 || limit > maxMemory {
		return fmt.Errorf("%w: it must be 1 to %d", ErrInvalidOption, int64(maxMemory))
	}
	if err := s.gate.admit(ctx); err != nil {
		return err
	}
	if err := s.resizing.Take(ctx); err != nil {
		return err
	}
	defer s.resizing.Give()
	return apply(ctx, limit)
}
