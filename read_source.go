package blockd

import (
	"context"
	"errors"
	"io"
	"sync/atomic"

	"github.com/blockd/blockd/internal/backend"
)

// A source is the [backend.Source] behind a store's Block.
type source struct {
	pin
	store *Store
	id    string
	task  *Task // that it was opened through, or nil

	// users counts the reads in progress. Whoever leaves it at sourceClosed
	// releases the pin.
	users atomic.Int64
}

const sourceClosed = 1 << 62

func (s *Store) openSource(ctx context.Context, id string, options []ReadOption) (*source, error) {
	src := &source{store: s, id: id}
	if err := s.pin(ctx, id, &src.pin, options); err != nil {
		return nil, backend.Failed("get", id, err)
	}
	if src.mem == nil { // let the caller hear of early damage before it has promised anything
		if err := src.record.Verify(ctx, 0, min(src.entry.Size, 1)); err != nil {
			src.record.Close()
			return nil, backend.Failed("get", id, src.failed(err))
		}
	}
	return src, nil
}

func (src *source) block() *Block {
	return (*Block)(backend.NewBlock(src, src.entry.info(src.id)))
}

// use keeps the pin for one read. If it returns nil, done must follow.
func (src *source) use() error {
	for {
		users := src.users.Load()
		if users&sourceClosed != 0 || src.store.closed.Load() {
			return ErrClosed
		}
		if src.users.CompareAndSwap(users, users+1) {
			return nil
		}
	}
}

func (src *source) done() {
	if src.users.Add(-1) == sourceClosed {
		src.store.releasePin(&src.pin)
	}
}

func (src *source) failed(err error) error { return src.store.readFailed(src.id, src.entry, err) }

func (src *source) ReadRange(p []byte, off int64) error {
	if err := src.use(); err != nil {
		return err
	}
	defer src.done()
	if src.mem != nil {
		copy(p, src.mem.bytes()[off:])
		return nil
	}
	return src.failed(src.record.ReadAt(src.store.ctx, p, off))
}

func (src *source) WriteRange(w io.Writer, off, n int64) (int64, error) {
	if err := src.use(); err != nil {
		return 0, err
	}
	defer src.done()
	if src.mem != nil {
		written, err := w.Write(src.mem.bytes()[off : off+n])
		return int64(written), err
	}
	written, err := src.record.WriteTo(src.store.ctx, w, off, n)
	if _, nested := errors.AsType[*backend.CallError](err); nested { // from w, and about another block
		return written, err
	}
	return written, src.failed(err)
}

func (src *source) Close() error {
	users := src.users.Or(sourceClosed)
	if users == 0 {
		src.store.releasePin(&src.pin)
	}
	if users&sourceClosed == 0 && src.task != nil {
		src.task.forget(src)
	}
	return nil
}
