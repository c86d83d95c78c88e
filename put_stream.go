package blockd

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/blockd/blockd/arena"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/scratch"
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
	w := &stream{ctx: ctx, put: put{store: s, id: id, options: backend.Apply(options)}}
	if err := w.start(); err != nil {
		return nil, err
	}
	return (*Writer)(backend.NewWriter(w)), nil
}

// A stream feeds a put whose bytes arrive bit by bit. They go to the first of these
// that is set: put.file, put.mem, pieces.
type stream struct {
	put    put
	ctx    context.Context
	cancel context.CancelFunc // set once ctx also ends with the store
	err    error

	written int64
	pieces  []arena.Span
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
	return w.step(w.placeAnnounced)
}

// placeAnnounced finds the final place of a block whose size is known.
func (w *stream) placeAnnounced() error {
	p := &w.put
	if !p.options.HasSize {
		return nil
	}
	p.size = p.options.Size
	if !w.belongsInMemory(p.size) {
		return w.moveToDisk()
	}
	if !w.borrow(p.size) {
		return w.moveToDisk()
	}
	return w.gather()
}

// borrow reports whether the stream may hold n more bytes of memory. Streams can
// stall, so together they get half of it, unless they have nowhere else to go.
func (w *stream) borrow(n int64) bool {
	s := w.put.store
	total := s.streaming.Add(n)
	if total > s.memory.limit.Load()/2 && w.put.level() != MemoryOnly {
		s.streaming.Add(-n)
		return false
	}
	w.share += n
	return true
}

// belongsInMemory says where to gather a block. A small one that is bound for
// disk passes through memory too, so that it can share a file with others.
func (w *stream) belongsInMemory(size int64) bool {
	return w.put.level() != DiskOnly || w.put.store.disk.Shared(len(w.put.id), size)
}

// gather gets one run of memory for the whole block, and room to save it. If memory is
// short, it moves to disk.
func (w *stream) gather() error {
	p := &w.put
	if err := p.reserveDisk(w.ctx); err != nil {
		return err
	}
	if err := p.takeMemory(w.ctx); err != nil {
		return err
	}
	if p.mem == nil {
		return w.moveToDisk()
	}
	p.data = p.mem.bytes()
	w.room = p.data
	return nil
}

// grow makes room for more bytes, with another piece or by moving to disk.
func (w *stream) grow() error {
	p := &w.put
	// Commit needs as much memory again, to copy the pieces into.
	couldBeCached := p.level() == MemoryOnly || p.store.memory.worthCaching(2*w.written)
	if !couldBeCached || !w.belongsInMemory(w.written+1) {
		return w.moveToDisk()
	}
	n := min(max(w.written, minPiece), maxPiece)
	if !w.borrow(n) {
		return w.moveToDisk()
	}
	piece, err := p.store.allocator.newBuffer(w.ctx, int(n), p.memoryNeed())
	if errors.Is(err, ErrNoMemory) && p.memoryNeed() == optional {
		return w.moveToDisk()
	}
	if err != nil {
		return err
	}
	w.pieces, w.room = append(w.pieces, piece), piece.Bytes()
	return nil
}

// moveToDisk gives the block a file of its own, and writes the pieces to it.
func (w *stream) moveToDisk() error {
	p, s := &w.put, w.put.store
	p.discard()
	w.ctx, w.cancel = s.gate.untilClose(w.ctx)
	err := s.withDiskRoom(w.ctx, func() (err error) {
		p.file, err = s.disk.Create(w.ctx, []byte(p.id), max(p.options.Size, w.written))
		return err
	})
	if err != nil {
		return err
	}
	return w.drain(func(piece []byte) error {
		_, err := p.file.Write(piece)
		return err
	})
}

// drain passes on what the pieces hold, up to the first error, and frees them all.
func (w *stream) drain(to func([]byte) error) (err error) {
	s, left := w.put.store, w.written
	for _, piece := range w.pieces {
		n := min(left, int64(piece.Len()))
		left -= n
		if err == nil {
			err = to(piece.Bytes()[:n])
		}
		s.memory.freeBuffer(piece)
	}
	s.streaming.Add(-w.share)
	w.pieces, w.room, w.share = nil, nil, 0
	return err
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
	for len(p) > 0 {
		if w.put.file != nil {
			return w.writeFile(p)
		}
		if len(w.room) > 0 {
			n := copy(w.room, p)
			w.filled(n)
			p = p[n:]
			continue
		}
		if err := w.grow(); err != nil {
			return err
		}
	}
	return nil
}

// filled notes that n bytes have landed at the start of the room.
func (w *stream) filled(n int) {
	w.room = w.room[n:]
	w.written += int64(n)
}

func (w *stream) writeFile(p []byte) error {
	return w.put.store.withDiskRoom(w.ctx, func() error {
		n, err := w.put.file.Write(p)
		p = p[n:]
		w.written += int64(n)
		return err
	})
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
		return err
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

// borrowStage is a [scratch.Budget].
func (w *stream) borrowStage() (buf []byte, free func()) {
	if !w.borrow(stageSize) {
		return nil, nil
	}
	s := w.put.store
	span, err := s.allocator.newBuffer(w.ctx, stageSize, optional)
	if err != nil {
		return nil, nil
	}
	return span.Bytes(), func() { s.memory.freeBuffer(span) }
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
	return p.commit(w.ctx)
}

// joinPieces makes one run of the pieces, in memory or else on disk.
func (w *stream) joinPieces() error {
	if err := w.gather(); err != nil {
		return err
	}
	rest := w.put.data
	return w.drain(func(piece []byte) error {
		rest = rest[copy(rest, piece):]
		return nil
	})
}

func (w *stream) Close() error {
	_ = w.fail(ErrClosed)
	return nil
}

func (w *stream) release() {
	_ = w.drain(func([]byte) error { return nil })
	w.put.discard()
	if w.cancel != nil {
		w.cancel()
	}
}
