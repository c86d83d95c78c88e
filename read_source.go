package blockd

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync/atomic"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/forgotten"
)

// A source is the [backend.Source] behind a store's Block.
type source struct {
	reader  *reader
	id      string
	pin     pin
	onClose func(*source) // if set, called by the first Close
	watch   forgotten.Watch
	copies  backend.Copies // the slices of a record that is not viewable

	// users counts the reads in progress. Whoever leaves it at sourceClosed
	// releases the pin.
	users atomic.Int64
	// fromDisk counts the bytes that have been asked of the record.
	fromDisk atomic.Int64
}

const sourceClosed = 1 << 62

func (r *reader) openSource(ctx context.Context, id string, options []ReadOption) (*source, error) {
	src := &source{reader: r, id: id}
	p := &src.pin
	if err := r.pin(ctx, id, p, options); err != nil {
		return nil, backend.Failed("get", id, err)
	}
	if p.mem != nil {
		return src, nil
	}
	// A server should hear of damage in the first chunk before it has promised anything.
	if err := p.record.Verify(ctx, 0, min(p.entry.Size, 1)); err != nil {
		defer p.record.Close()
		return nil, backend.Failed("get", id, src.dropIfDamaged(err))
	}
	return src, nil
}

func (r *reader) reporter() forgotten.Reporter {
	return forgotten.Reporter{Log: r.log, Open: r.gate.ctx}
}

// block hands the source to a user. If it is forgotten it keeps its pin for good, since a
// slice of it may live on.
func (src *source) block() *Block {
	const message = "a Block was never closed, and keeps its memory or its file"
	src.watch.Start(src.reader.reporter(), message, slog.String("id", backend.Shown(src.id)), nil)
	return (*Block)(backend.NewBlock(src, src.pin.entry.info(src.id)))
}

// use keeps the pin for one read. If it returns nil, done must follow.
func (src *source) use() error {
	for {
		users := src.users.Load()
		if users&sourceClosed != 0 || src.reader.gate.closed.Load() {
			return ErrClosed
		}
		if src.users.CompareAndSwap(users, users+1) {
			return nil
		}
	}
}

func (src *source) done() {
	users := src.users.Add(-1)
	if users == sourceClosed {
		src.release()
	}
}

func (src *source) release() {
	if src.pin.mem == nil && !src.pin.record.Viewable() {
		src.copies.Free()
	}
	src.reader.release(&src.pin)
	if src.pin.reloadIfRead && src.fromDisk.Load() >= src.pin.entry.Size/2 {
		src.reader.reloadLater(src.id)
	}
}

func (src *source) dropIfDamaged(err error) error {
	return src.reader.dropIfDamaged(src.id, src.pin.entry, err)
}

func (src *source) ReadRange(p []byte, off int64) error {
	if err := src.use(); err != nil {
		return err
	}
	defer src.done()
	if mem := src.pin.mem; mem != nil {
		copy(p, mem.bytes()[off:])
		return nil
	}
	src.fromDisk.Add(int64(len(p)))
	err := src.pin.record.ReadAt(src.reader.gate.ctx, p, off)
	return src.dropIfDamaged(err)
}

func (src *source) WriteRange(w io.Writer, off, n int64) (int64, error) {
	if err := src.use(); err != nil {
		return 0, err
	}
	defer src.done()
	if mem := src.pin.mem; mem != nil {
		written, err := w.Write(mem.bytes()[off : off+n])
		return int64(written), err
	}
	src.fromDisk.Add(n)
	written, err := src.pin.record.WriteTo(src.reader.gate.ctx, w, off, n)
	if _, nested := errors.AsType[*backend.CallError](err); nested { // It comes from w, and is about another block.
		return written, err
	}
	return written, src.dropIfDamaged(err)
}

func (src *source) Close() error {
	src.watch.Stop()
	users := src.users.Or(sourceClosed)
	if users == 0 {
		src.release()
	}
	if users&sourceClosed == 0 && src.onClose != nil {
		src.onClose(src)
	}
	return nil
}
