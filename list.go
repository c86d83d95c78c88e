package blockd

import (
	"context"
	"iter"

	"github.com/blockd/blockd/internal/backend"
)

// List yields the blocks whose ids start with prefix, in byte order of their ids.
// It is no snapshot: a block that is there throughout is listed once, and one that
// comes or goes meanwhile may or may not be. The loop's body may use the store.
func (s *Store) List(ctx context.Context, prefix string, options ...ReadOption) iter.Seq2[Info, error] {
	after := backend.Apply(options).After
	if !backend.IsHidden(prefix) || !backend.IsInside(ctx) {
		after = max(after, backend.FirstVisible)
	}
	return func(yield func(Info, error) bool) {
		if err := s.saveValues(ctx, prefix); err != nil {
			yield(Info{}, backend.Failed("list", prefix, err))
			return
		}
		for id, e := range s.table.scan(prefix, after) {
			if s.gate.admit(ctx) != nil {
				break
			}
			if e.expired() {
				continue
			}
			if !yield(e.info(id), nil) {
				return
			}
		}
		if err := s.gate.admit(ctx); err != nil {
			yield(Info{}, backend.Failed("list", prefix, err))
		}
	}
}

// Usage is the number of some blocks, and the sum of their sizes.
type Usage struct {
	Blocks int64 `json:"blocks"`
	Bytes  int64 `json:"bytes"`
}

// Usage adds up the blocks that List would yield, and takes as long. It holds up no other
// call meanwhile. [Stats] has the usage of each [Quota] at once.
func (s *Store) Usage(ctx context.Context, prefix string) (Usage, error) {
	var usage Usage
	for info, err := range s.List(ctx, prefix) {
		if err != nil {
			return Usage{}, err
		}
		usage.Blocks++
		usage.Bytes += info.Size
	}
	return usage, nil
}

// saveValues makes blocks of the unsaved values under a prefix, so that they can
// be listed. A MemoryOnly one that does not fit into the arena is left out.
func (s *Store) saveValues(ctx context.Context, prefix string) error {
	for v := range s.heap.UnsavedUnder(prefix) {
		err := s.heap.Save(ctx, v.ID)
		if err != nil && !v.MemoryOnly {
			return err
		}
	}
	return nil
}
