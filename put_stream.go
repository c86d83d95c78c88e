package blockd

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/blockd/blockd/arena"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/mmapdisk"
)

const (
	// A block of unknown size is gathered in pieces that grow between these sizes.
	minPiece = 16 << 10
	maxPiece = 1 << 20
	// stageSize is how much ReadFrom gathers for one write to disk.
	stageSize = 512 << 10
)

// Create starts a block of any size, which Commit publishes as Put would. It is
// gathered in memory, and carries on to disk when that runs short. The context
// governs the writer too.
//
// Unless [WithSize] announces its size, a block in memory is copied once more at
// Commit. So a [MemoryOnly] one can then take only half of Options.Memory.
func (s *Store) Create(ctx context.Context, id string, options ...PutOption) (*Writer, error) {
	w := &stream{put: put{Store: s, id: id, PutOptions: backend.Apply(options)}, ctx: ctx}
	if w.fail(w.check(ctx)) != nil || w.step(w.begin) != nil {
		return nil, w.err
	}
	return (*Writer)(backend.NewWriter(w)), nil
}

// A stream is a put whose bytes arrive bit by bit. They go to the first of these
// that is set: put.file, put.mem, pieces.
type stream struct {
	put
	ctx    context.Context
	cancel context.CancelFunc // set once ctx also ends with the store
	err    error

	written int64
	pieces  []arena.Span
	room    []byte // the unwritten end of put.mem or of the last piece
	share   int64  // its part of Store.streaming
}

// fail ends the stream if err is not nil.
func (w *stream) fail(err error) error {
	if err != nil && w.err == nil {
		w.err = backend.Failed("write", w.id, w.explain(err))
		w.release()
	}
	return w.err
}

// step runs a part of the work that must not overlap with the store's Close.
func (w *stream) step(do func() error) error {
	if w.err != nil || w.fail(w.enter(w.ctx)) != nil {
		return w.err
	}
	defer w.leave()
	return w.fail(do())
}

// borrow reports whether the stream may hold n more bytes of memory. Streams can
// stall, so together they get half of it, unless they have nowhere else to go.
func (w *stream) borrow(n int64) bool {
	if w.streaming.Add(n) > w.limit.Load()/2 && w.level() != MemoryOnly {
		w.streaming.Add(-n)
		return false
	}
	w.share += n
	return true
}

// belongsInMemory says where to gather a block. A small one that is bound for
// disk passes through memory too, so that it can share a file with others.
func (w *stream) belongsInMemory(size int64) bool {
	return w.level() != DiskOnly || w.disk.Shared(len(w.id), size)
}

func (w *stream) begin() error {
	if !w.HasSize {
		return nil
	}
	if w.size = w.Size; w.belongsInMemory(w.size) && w.borrow(w.size) {
		if err := w.gather(); err != nil || w.mem != nil {
			return err
		}
	}
	return w.moveToDisk()
}

// gather tries to get one run of memory for the whole block, and room to save it.
func (w *stream) gather() error {
	if err := w.reserve(w.ctx); err != nil {
		return err
	}
	if err := w.takeMemory(w.ctx); err != nil || w.mem == nil {
		return err
	}
	w.data = w.mem.bytes()
	w.room = w.data
	return nil
}

// grow makes room for more bytes, in memory or by moving to disk.
func (w *stream) grow() error {
	n := min(max(w.written, minPiece), maxPiece)
	if w.belongsInMemory(w.written+1) && (w.level() == MemoryOnly || w.worthCaching(2*w.written)) && w.borrow(n) {
		piece, err := w.newBuffer(w.ctx, int(n), w.level() == MemoryOnly)
		if err == nil {
			w.pieces, w.room = append(w.pieces, piece), piece.Bytes()
		}
		if w.level() == MemoryOnly || !errors.Is(err, ErrNoMemory) {
			return err
		}
	}
	return w.moveToDisk()
}

func (w *stream) moveToDisk() error {
	w.discard()
	w.ctx, w.cancel = w.untilClose(w.ctx)
	err := w.needingRoom(w.ctx, func() (err error) {
		w.file, err = w.disk.Create(w.ctx, []byte(w.id), max(w.Size, w.written))
		return err
	})
	if err != nil {
		return err
	}
	return w.drain(func(piece []byte) error {
		_, err := w.file.Write(piece)
		return err
	})
}

// drain passes on what the pieces hold, and frees them.
func (w *stream) drain(to func([]byte) error) (err error) {
	left := w.written
	for _, piece := range w.pieces {
		n := min(left, int64(piece.Len()))
		if left -= n; err == nil {
			err = to(piece.Bytes()[:n])
		}
		w.freeBuffer(piece)
	}
	w.streaming.Add(-w.share)
	w.pieces, w.room, w.share = nil, nil, 0
	return err
}

func (w *stream) Write(p []byte) (n int, err error) {
	err = w.step(func() error {
		if total := w.written + int64(len(p)); w.HasSize && total > w.Size {
			return wrongSize(total, w.Size)
		} else if total > MaxBlockSize {
			return fmt.Errorf("%w: a block cannot be larger than %d bytes", ErrInvalidOption, int64(MaxBlockSize))
		}
		for n < len(p) {
			var k int
			var err error
			switch {
			case w.file != nil:
				k, err = w.writeFile(p[n:])
			case len(w.room) == 0:
				err = w.grow()
			default:
				k = copy(w.room, p[n:])
				w.room = w.room[k:]
			}
			if n, w.written = n+k, w.written+int64(k); err != nil {
				return err
			}
		}
		return nil
	})
	return n, err
}

func (w *stream) writeFile(p []byte) (n int, err error) {
	err = w.needingRoom(w.ctx, func() error {
		k, err := w.file.Write(p[n:])
		n += k
		return err
	})
	return n, err
}

// ReadFrom waits for r outside of any step, so a stalled sender holds up nobody.
func (w *stream) ReadFrom(r io.Reader) (int64, error) {
	start := w.written
	var probe [1]byte
	var err error
	for err == nil && w.fail(w.admit(w.ctx)) == nil {
		var n int
		switch {
		case w.file != nil:
			err = w.stage(r)
		case len(w.room) > 0:
			n, err = r.Read(w.room)
			w.room, w.written = w.room[n:], w.written+int64(n)
		default: // the end may have come, so do not grow yet
			if n, err = r.Read(probe[:]); n > 0 {
				_, _ = w.Write(probe[:]) // an error stays in w.err
			}
		}
	}
	if err == io.EOF { //nolint:errorlint // readers return it bare
		err = nil
	}
	return w.written - start, w.fail(err)
}

// stage copies the rest of r to the file, in whole chunks.
func (w *stream) stage(r io.Reader) error {
	var buf []byte
	if w.borrow(stageSize) {
		if span, err := w.newBuffer(w.ctx, stageSize, optional); err == nil {
			defer w.freeBuffer(span)
			buf = span.Bytes()
		}
	}
	if buf == nil {
		buf = make([]byte, mmapdisk.ChunkSize)
	}
	for {
		var n int
		var err error
		for k := 0; n < len(buf) && err == nil; n += k {
			k, err = r.Read(buf[n:])
		}
		if _, writeErr := w.Write(buf[:n]); writeErr != nil {
			return writeErr
		} else if err != nil {
			return err
		}
	}
}

func (w *stream) Commit() error {
	if err := w.step(w.finish); err != nil {
		return err
	}
	return w.Close()
}

func (w *stream) finish() error {
	if w.HasSize && w.written != w.Size {
		return wrongSize(w.written, w.Size)
	}
	if w.size = w.written; w.file == nil && w.mem == nil {
		err := w.gather()
		if rest := w.data; err == nil && w.mem != nil {
			err = w.drain(func(piece []byte) error {
				rest = rest[copy(rest, piece):]
				return nil
			})
		} else if err == nil {
			err = w.moveToDisk()
		}
		if err != nil {
			return err
		}
	}
	return w.commit(w.ctx)
}

func (w *stream) Close() error {
	_ = w.fail(ErrClosed)
	return nil
}

func (w *stream) release() {
	_ = w.drain(func([]byte) error { return nil })
	w.discard()
	if w.cancel != nil {
		w.cancel()
	}
}
