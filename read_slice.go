package blockd

import (
	"context"

	"github.com/blockd/blockd/internal/backend"
)

var _ backend.Slicer = (*source)(nil)

func (src *source) Slice(off, n int64) ([]byte, error) {
	if err := src.use(); err != nil {
		return nil, err
	}
	defer src.done()
	r, p := src.reader, &src.pin
	switch {
	case p.mem != nil:
		return p.mem.bytes()[off:][:n:n], nil
	case !p.record.Viewable():
		return src.copies.Slice(r.gate.ctx, r.borrow, src, p.entry.Size, off, n)
	}
	src.fromDisk.Add(n)
	b, err := p.record.Slice(r.gate.ctx, off, n)
	return b, src.dropIfDamaged(err)
}

// borrow is the store's [backend.Budget].
func (r *reader) borrow(ctx context.Context, n int) (b []byte, free func(), err error) {
	span, err := r.allocator.newBuffer(ctx, n, required)
	if err != nil {
		return nil, nil, r.gate.explain(err)
	}
	return span.Bytes(), func() { r.memory.freeBuffer(span) }, nil
}
