package blockd

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/scratch"
)

// stageSize is how much ReadFrom gathers for one write to disk.
const stageSize = 512 << 10

// Create starts a block of any size, which Commit publishes as Put would. It is
// gathered in memory, and carries on to disk when that runs short. Room is made as its
// bytes arrive, and not before. The context governs the writer too.
//
// A block in memory is copied once more at Commit, unless [WithSize] announces its size
// and neither it nor any other block is [MemoryOnly].
func (s *Store) Create(ctx context.Context, id string, options ...PutOption) (*Writer, error) {
	w := &stream{ctx: ctx, put: put{store: s, id: id, options: backend.Apply(options)}}
	if err := w.start(); err != nil {
		return nil, err
	}
	return (*Writer)(backend.NewWriter(newWatchedStream(w))), nil
}

// A stream feeds a put whose bytes arrive bit by bit. They go to the first of these
// that is set: put.file, put.mem, pieces. put_stream_room.go decides which.
type stream struct {
	put    put
	ctx    context.Context
	cancel context.CancelFunc // set once ctx also ends with the store
	err    error

	written int64
	pieces  []piece
	room    []byte // the unwritten end of put.mem or of the last piece
	share   int64  // its part of Store.streaming
}

// fail ends the stream if err is not nil, and returns the error that ended it, if any.
func (w *stream) fail(err error) error {
	if err != nil && w.err == nil {
		w.err = backend.Failed("write", w.put.id, w.put.store.gate.explain(err))
		w.release()
	}
	return w.err
}

// step runs a part of the work that must not overlap with the store's Close.
func (w *stream) step(do func() error) error {
	if w.err != nil {
		return w.err
	}
	gate := w.put.store.gate
	if err := gate.enter(w.ctx); err != nil {
		return w.fail(err)
	}
	defer gate.leave()
	return w.fail(do())
}

func (w *stream) start() error {
	if err := w.put.check(w.ctx); err != nil {
		return w.fail(err)
	}
	return w.step(w.admitAnnounced)
}

func (w *stream) Write(p []byte) (int, error) {
	start := w.written
	err := w.step(func() error { return w.write(p) })
	return int(w.written - start), err
}

func (w *stream) write(p []byte) error {
	total := w.written + int64(len(p))
	if options := &w.put.options; options.HasSize && total > options.Size {
		return wrongSize(total, options.Size)
	}
	if total > MaxBlockSize {
		return fmt.Errorf("%w: a block cannot be larger than %d bytes", ErrInvalidOption, int64(MaxBlockSize))
	}
	if err := w.arrived(total); err != nil {
		return err
	}
	for len(p) > 0 {
		if w.put.file != nil {
			n, err := w.writeFile(p)
			w.written += int64(n)
			return err
		}
		if len(w.room) > 0 {
			n := copy(w.room, p)
			w.filled(n)
			p = p[n:]
			continue
		}
		if err := w.grow(total); err != nil {
			return err
		}
	}
	return nil
}

// arrived holds the block to its limits, now that it has been given so many bytes in all.
func (w *stream) arrived(total int64) error {
	if err := w.put.checkSize(total); err != nil {
		return err
	}
	return w.put.reserveQuota(w.ctx, total)
}

// filled notes that n bytes have landed at the start of the room.
func (w *stream) filled(n int) {
	w.room = w.room[n:]
	w.written += int64(n)
}

func (w *stream) writeFile(p []byte) (written int, err error) {
	err = w.put.store.withDiskRoom(w.ctx, func() error {
		n, err := w.put.file.Write(p[written:])
		written += n
		return err
	})
	return written, err
}

// ReadFrom waits for r outside of any step, so a stalled sender holds up nobody.
func (w *stream) ReadFrom(r io.Reader) (int64, error) {
	start := w.written
	err := w.err
	for err == nil {
		err = w.readSome(r)
	}
	if err == io.EOF { //nolint:errorlint // readers return it bare
		err = nil
	}
	return w.written - start, w.fail(err)
}

// readSome reads into wherever the next bytes belong.
func (w *stream) readSome(r io.Reader) error {
	if err := w.put.store.gate.admit(w.ctx); err != nil {
		return err
	}
	if w.put.file != nil {
		return w.stage(r)
	}
	if len(w.room) > 0 {
		n, err := r.Read(w.room)
		w.filled(n)
		return cmp.Or(w.step(func() error { return w.arrived(w.written) }), err)
	}
	// The end may have come, so the stream grows only once another byte has.
	var probe [1]byte
	n, readErr := r.Read(probe[:])
	if _, err := w.Write(probe[:n]); err != nil {
		return err
	}
	return readErr
}

// stage copies the rest of r to the file, in whole chunks, and then returns io.EOF.
func (w *stream) stage(r io.Reader) error {
	var staging scratch.Buffer
	if !staging.Borrow(w.borrowStage) {
		return w.stageInFile(r)
	}
	defer staging.Free()
	if _, err := staging.Copy(w, r); err != nil {
		return err
	}
	return io.EOF
}

// stageInFile is stage with no buffer but the one that the file has anyway.
func (w *stream) stageInFile(r io.Reader) (err error) {
	for err == nil {
		room := w.put.file.AvailableBuffer()
		var n int
		n, err = r.Read(room[:cap(room)])
		if _, err := w.Write(room[:n]); err != nil {
			return err
		}
	}
	return err
}

// borrowStage is a [scratch.Budget]. The buffer may outlast the stream's failure, so it is
// no part of the stream's share.
func (w *stream) borrowStage() (buf []byte, free func()) {
	s := w.put.store
	if !s.streaming.take(stageSize, s.memory.limit.Load()/2) {
		return nil, nil
	}
	span, err := s.allocator.newBuffer(w.ctx, stageSize, w.harmlessNeed())
	if err != nil {
		s.streaming.give(stageSize)
		return nil, nil
	}
	return span.Bytes(), func() {
		s.memory.freeBuffer(span)
		s.streaming.give(stageSize)
	}
}

func (w *stream) Commit() error {
	if err := w.step(w.finish); err != nil {
		return err
	}
	return w.Close()
}

func (w *stream) finish() error {
	p := &w.put
	if p.options.HasSize && w.written != p.options.Size {
		return wrongSize(w.written, p.options.Size)
	}
	p.size = w.written
	if p.file == nil && p.mem == nil {
		if err := w.joinPieces(); err != nil {
			return err
		}
	}
	if p.file == nil {
		if err := p.reserveDisk(w.ctx); err != nil {
			return err
		}
	}
	return p.commit(w.ctx)
}

func (w *stream) Close() error {
	_ = w.fail(ErrClosed)
	return nil
}

func (w *stream) release() {
	_ = w.drain(func([]byte) error { return nil })
	w.repay(w.share)
	w.put.discard()
	if w.cancel != nil {
		w.cancel()
	}
}
