package blockd

import (
	"context"
	"iter"

	"github.com/blockd/blockd/index"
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
		for id, e := range s.scan(prefix, after) {
			if s.admit(ctx) != nil {
				break
			}
			if !e.expired() && !yield(e.info(id), nil) {
				return
			}
		}
		if err := s.admit(ctx); err != nil {
			yield(Info{}, backend.Failed("list", prefix, err))
		}
	}
}

// scan yields entries page by page, holding no lock and no pin.
func (s *Store) scan(prefix, after string) iter.Seq2[string, entry] {
	return func(yield func(string, entry) bool) {
		var page []index.Item
		for size, after := 32, after; ; size, after = min(2*size, 1024), page[len(page)-1].ID {
			page = s.index.Scan(page[:0], prefix, after, size)
			for _, item := range page {
				if !yield(item.ID, entry(item.Block)) {
					return
				}
			}
			if len(page) < size {
				return
			}
		}
	}
}
