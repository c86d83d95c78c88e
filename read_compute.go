package blockd

import (
	"context"
	"errors"
	"io"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/flight"
)

// GetOrCompute is Get for a block that can be made again. If it is missing or
// found damaged, compute writes it, and it is stored with the options.
//
// Of concurrent callers one computes, on its own goroutine, while the rest wait.
// If compute fails or panics, or that caller's context ends, nothing is stored,
// that caller alone hears of it, and one of the rest takes over. If the id is put
// meanwhile, that block is kept and returned instead.
func (s *Store) GetOrCompute(ctx context.Context, id string, compute func(ctx context.Context, w io.Writer) error, options ...PutOption) (*Block, error) {
	var src *source
	err := backend.Of(s).Flights.Do(ctx, id, func(ctx context.Context) (missing bool, err error) {
		src, err = s.openSource(ctx, id, nil)
		return errors.Is(err, ErrNotFound) || errors.Is(err, ErrCorrupt), err
	}, func(ctx context.Context) (missing bool, err error) {
		src = &source{store: s, id: id}
		return src.compute(ctx, compute, options)
	})
	if errors.Is(err, flight.ErrRecursive) {
		return nil, backend.Failed("get", id, err)
	} else if err != nil {
		return nil, err
	}
	return src.block(), nil
}

// compute writes the source's block, unless a put overtakes it. The block is pinned
// as it is published, so its maker gets it even if it is dropped or expires at once.
func (src *source) compute(ctx context.Context, write func(context.Context, io.Writer) error, options []PutOption) (overtaken bool, err error) {
	s := src.store
	w := &stream{put: put{Store: s, id: src.id, PutOptions: backend.Apply(options), reader: &src.pin}, ctx: ctx}
	w.IfAbsent = true
	defer w.Close()
	if w.fail(w.check(ctx)) != nil || w.step(w.begin) != nil {
		return errors.Is(w.err, ErrExists), w.err
	}
	if err := write(ctx, struct{ io.Writer }{w}); err != nil {
		return false, err
	}
	if err = w.Commit(); src.entry == (entry{}) {
		return errors.Is(err, ErrExists), err
	}
	if err == nil && src.mem == nil {
		err = backend.Failed("get", src.id, src.failed(src.open(ctx, s.options.VerifyAlways)))
	}
	if err != nil {
		src.Close()
	}
	return false, err
}

// pinLocked fills in p for the entry of a locked id.
func (s *Store) pinLocked(p *pin, e entry) {
	if p.entry, p.mem = e, e.copy(); p.mem != nil {
		p.mem.Pin()
	} else {
		p.record = s.disk.Pin(e.loc())
	}
}
