package blockd

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/flight"
)

// GetOrCompute is Get for a block that can be made again. If it is missing or
// found damaged, compute writes it, and it is stored with the options. The writer
// is also an [io.ReaderFrom].
//
// Of concurrent callers one computes, on its own goroutine, while the rest wait.
// If compute fails or panics, or that caller's context ends, nothing is stored,
// that caller alone hears of it, and one of the rest takes over. If the id is put
// meanwhile, that block is kept and returned instead.
func (s *Store) GetOrCompute(ctx context.Context, id string, compute func(ctx context.Context, w io.Writer) error, options ...PutOption) (*Block, error) {
	var src *source
	get := func(ctx context.Context) (missing bool, err error) {
		src, err = s.reader.openSource(ctx, id, nil)
		return errors.Is(err, ErrNotFound) || errors.Is(err, ErrCorrupt), err
	}
	create := func(ctx context.Context) (overtaken bool, err error) {
		src = &source{reader: s.reader, id: id}
		return s.compute(ctx, src, compute, options)
	}
	err := backend.Of(s).Flights.Do(ctx, id, get, create)
	if errors.Is(err, flight.ErrRecursive) {
		return nil, backend.Failed("get", id, err)
	}
	if err != nil {
		return nil, err
	}
	return src.block(), nil
}

// unfinished is all that a compute function may do to its stream.
type unfinished struct{ stream *stream }

func (u unfinished) Write(p []byte) (int, error) { return u.stream.Write(p) }

// ReadFrom outlives a failure of r, as a copy by Write does, so that the function can go on
// from another source.
func (u unfinished) ReadFrom(r io.Reader) (int64, error) {
	source := untilError{r: r}
	n, err := u.stream.ReadFrom(&source)
	return n, cmp.Or(err, source.err)
}

// untilError ends where its reader fails.
type untilError struct {
	r   io.Reader
	err error
}

func (u *untilError) Read(p []byte) (int, error) {
	n, err := u.r.Read(p)
	if err != nil && err != io.EOF {
		u.err, err = err, io.EOF
	}
	return n, err
}

// compute writes the source's block, unless a put overtakes it. The block is pinned
// as it is published, so its maker gets it even if it is dropped or expires at once.
func (s *Store) compute(ctx context.Context, src *source, write func(context.Context, io.Writer) error, options []PutOption) (overtaken bool, err error) {
	w := &stream{ctx: ctx, put: put{store: s, id: src.id, options: backend.Apply(options), pinInto: &src.pin}}
	w.put.options.IfAbsent = true
	defer w.Close()
	if err := w.start(); err != nil {
		return errors.Is(err, ErrExists), err
	}
	if err := write(ctx, unfinished{w}); err != nil {
		return false, err
	}
	err = w.Commit()
	if published := src.pin.entry != (entry{}); !published {
		return errors.Is(err, ErrExists), err
	}
	if err == nil && src.pin.mem == nil {
		err = src.pin.open(ctx, s.options.VerifyAlways)
		err = backend.Failed("get", src.id, src.dropIfDamaged(err))
	}
	if err != nil {
		src.Close()
	}
	return false, err
}
