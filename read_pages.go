package blockd

import (
	"context"
	"log/slog"

	"github.com/blockd/blockd/internal/backend"
)

// pages is the store as package rangecache sees it.
type pages struct{ *Store }

var _ backend.Pages = pages{}

func (s pages) ReadAt(ctx context.Context, id string, size int64, dst []byte, off int64) error {
	p := pin{whole: int64(len(dst)) == size}
	if err := s.reader.pin(ctx, id, &p, nil); err != nil {
		return err
	}
	defer s.reader.release(&p)
	switch {
	case p.entry.Size != size:
		return ErrNotFound
	case p.mem != nil:
		copy(dst, p.mem.bytes()[off:])
		return nil
	}
	err := p.record.ReadAt(ctx, dst, off)
	if err == nil && p.reloadIfRead { // A page is small enough to be worth that for any part of it.
		s.reader.reloadLater(id)
	}
	return s.reader.dropIfDamaged(id, p.entry, err)
}

func (s pages) Memory() int64 { return s.memory.limit.Load() }

func (s pages) Log() *slog.Logger { return s.log }

func (s pages) Borrow(ctx context.Context, n, limit int64) (bytes []byte, free func()) {
	if closed := s.gate.enter(ctx); closed != nil {
		return nil, nil
	}
	defer s.gate.leave()
	if !s.streaming.take(n, limit) {
		return nil, nil
	}
	span, err := s.allocator.newBuffer(ctx, int(n), optional)
	if err != nil {
		s.streaming.give(n)
		return nil, nil
	}
	return span.Bytes(), func() {
		s.memory.freeBuffer(span)
		s.streaming.give(n)
	}
}
