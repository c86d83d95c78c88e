package blockd

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/blockd/blockd/arena"
	"github.com/blockd/blockd/internal/backend"
)

const (
	// A block that has no place yet is gathered in pieces that grow between these sizes.
	minPiece = 16 << 10
	maxPiece = 1 << 20
	// A block of up to maxOnHeap bytes that gets no memory is gathered on the heap. That
	// costs no more than the buffers of a file of its own would, and it can share a file.
	maxOnHeap = 64 << 10
	// From joinInPlaceFrom bytes on, pieces give up their memory as they are joined.
	joinInPlaceFrom = 256 << 10
)

// A piece is a part of a block, in the arena or else on the heap.
type piece struct {
	bytes []byte
	span  arena.Span // empty if it is on the heap
}

// An allowance counts the memory that open Writers hold.
type allowance struct{ held atomic.Int64 }

// take adds n bytes, unless that would make more than limit.
func (a *allowance) take(n, limit int64) bool {
	total := a.held.Add(n)
	if total > limit {
		a.give(n)
	}
	return total <= limit
}

func (a *allowance) give(n int64) { a.held.Add(-n) }

// borrow reports whether a stream that will have size bytes may hold n more of memory.
// Streams can stall, so together they get only half of it. Those that could share a file
// get another quarter, and those with nowhere else to go get all.
func (w *stream) borrow(n, size int64) bool {
	s := w.put.store
	limit := s.memory.limit.Load()
	switch {
	case w.put.level() == MemoryOnly:
		limit = maxMemory
	case s.disk.Shared(len(w.put.id), size):
		limit -= limit / 4
	default:
		limit /= 2
	}
	if !s.streaming.take(n, limit) {
		return false
	}
	w.share += n
	return true
}

func (w *stream) repay(n int64) {
	w.put.store.streaming.give(n)
	w.share -= n
}

// admitAnnounced refuses a block whose size is known if it can never fit. It takes nothing.
func (w *stream) admitAnnounced() error {
	p, s := &w.put, w.put.store
	if !p.options.HasSize {
		return nil
	}
	p.size = p.options.Size
	if err := p.admitToQuota(w.ctx); err != nil {
		return err
	}
	if p.level() == MemoryOnly {
		u := s.memory.account.Usage()
		if cost := residentCost(p.size); cost > u.Limit-u.Execution {
			return fmt.Errorf("%w: need %d bytes, and tasks hold %d of the limit of %d", ErrNoMemory, cost, u.Execution, u.Limit)
		}
		return nil
	}
	return s.withDiskRoom(w.ctx, func() error { return s.disk.Admit(w.ctx, len(p.id), p.size) })
}

// belongsInMemory says where to gather a block. A small one that is bound for
// disk passes through memory too, so that it can share a file with others.
func (w *stream) belongsInMemory(size int64) bool {
	p, s := &w.put, w.put.store
	switch {
	case p.level() == MemoryOnly || size <= maxOnHeap:
		return true
	case p.level() == DiskOnly && !s.disk.Shared(len(p.id), size):
		return false
	case p.options.HasSize:
		return s.memory.worthCaching(size)
	}
	return s.memory.worthCaching(2 * size) // It may grow far larger yet.
}

// harmlessNeed is the necessity of memory that the stream can do without, and for which no
// bytes have arrived. A spill loses nothing, but a MemoryOnly block would be dropped.
func (w *stream) harmlessNeed() necessity {
	if w.put.store.memory.droppable.Load() > 0 {
		return spare
	}
	return optional
}

// grow makes room for more bytes, of which the stream has been given so many in all: the
// block's final memory, another piece, or a file.
func (w *stream) grow(arrived int64) error {
	p := &w.put
	if !p.options.HasSize {
		return w.addPiece(min(max(w.written, minPiece), maxPiece), w.written+1)
	}
	if !w.belongsInMemory(p.size) {
		return w.moveToDisk()
	}
	if len(w.pieces) > 0 || arrived < p.size && w.mustArriveFirst() {
		return w.addPiece(min(max(w.written, minPiece), maxPiece, p.size-w.written), p.size)
	}
	if w.borrow(p.size, p.size) {
		if err := p.takeMemory(w.ctx); err != nil {
			return err
		}
	}
	switch {
	case p.mem != nil:
		return w.moveTo(p.mem.bytes())
	case p.size <= maxOnHeap:
		w.addHeapPiece(p.size - w.written)
		return nil
	}
	return w.moveToDisk()
}

// mustArriveFirst reports whether an announced block is gathered in pieces like any other,
// because taking all of its memory at once could drop MemoryOnly blocks.
func (w *stream) mustArriveFirst() bool {
	p := &w.put
	return p.size > minPiece && (p.level() == MemoryOnly || p.store.memory.droppable.Load() > 0)
}

// addPiece makes room for n more bytes of a block that has size or more.
func (w *stream) addPiece(n, size int64) error {
	p := &w.put
	if !w.belongsInMemory(size) {
		return w.moveToDisk()
	}
	if w.borrow(n, size) {
		span, err := p.store.allocator.newBuffer(w.ctx, int(n), p.memoryNeed())
		if err == nil {
			w.pieces, w.room = append(w.pieces, piece{span.Bytes(), span}), span.Bytes()
			return nil
		}
		w.repay(n)
		if !errors.Is(err, ErrNoMemory) || p.memoryNeed() == required {
			return err
		}
	}
	if size > maxOnHeap {
		return w.moveToDisk()
	}
	w.addHeapPiece(n)
	return nil
}

func (w *stream) addHeapPiece(n int64) {
	w.room = make([]byte, n)
	w.pieces = append(w.pieces, piece{bytes: w.room})
}

// joinPieces makes one run of a block that has arrived in pieces.
func (w *stream) joinPieces() error {
	p := &w.put
	if p.size >= joinInPlaceFrom {
		return w.joinLarge()
	}
	if err := p.takeMemory(w.ctx); err != nil {
		return err
	}
	switch {
	case p.mem != nil:
		return w.moveTo(p.mem.bytes())
	case p.size <= maxOnHeap:
		return w.moveTo(make([]byte, p.size))
	}
	return w.moveToDisk()
}

// joinLarge is joinPieces without room for the block twice.
func (w *stream) joinLarge() (err error) {
	p := &w.put
	spans := make([]arena.Span, len(w.pieces))
	for i, piece := range w.pieces {
		spans[i] = piece.span
	}
	if slices.ContainsFunc(w.pieces, func(piece piece) bool { return piece.span.Len() == 0 }) {
		return w.moveToDisk() // Some lie on the heap, so memory is short and the level allows it.
	}
	p.mem, err = p.store.allocator.join(w.ctx, spans, p.size, p.memoryNeed())
	if errors.Is(err, ErrNoMemory) && p.memoryNeed() == optional {
		return w.moveToDisk()
	}
	if err != nil {
		return err
	}
	p.data, w.pieces, w.room = p.mem.bytes(), nil, nil
	return nil
}

// moveTo copies the pieces to the start of the block's final bytes.
func (w *stream) moveTo(data []byte) error {
	rest := data
	err := w.drain(func(piece []byte) error {
		rest = rest[copy(rest, piece):]
		return nil
	})
	w.put.data, w.room = data, rest
	return err
}

// moveToDisk gives the block a file of its own, and writes the pieces to it.
func (w *stream) moveToDisk() error {
	p, s := &w.put, w.put.store
	w.ctx, w.cancel = s.gate.untilClose(w.ctx)
	err := s.withDiskRoom(w.ctx, func() (err error) {
		p.file, err = s.disk.Create(w.ctx, []byte(p.id), max(p.options.Size, w.written))
		return err
	})
	if err != nil {
		return err
	}
	if p.id[0] == backend.Scratch[0] {
		p.file.SetTemporary()
	}
	err = w.drain(func(piece []byte) error {
		_, err := w.writeFile(piece)
		return err
	})
	w.repay(w.share)
	return err
}

// drain passes on what the pieces hold, up to the first error, and frees them all.
func (w *stream) drain(to func([]byte) error) (err error) {
	left := w.written
	for _, piece := range w.pieces {
		n := min(left, int64(len(piece.bytes)))
		left -= n
		if err == nil {
			err = to(piece.bytes[:n])
		}
		if piece.span.Len() > 0 {
			w.put.store.memory.freeBuffer(piece.span)
			w.repay(int64(piece.span.Len()))
		}
	}
	w.pieces, w.room = nil, nil
	return err
}
