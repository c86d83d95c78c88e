package blockd

import (
	"context"

	"github.com/blockd/blockd/internal/backend"
)

// View calls fn with the block's bytes and returns its error. The slice is
// read-only and valid only inside the call; to keep the data, use [bytes.Clone].
//
// A block in memory or plain on disk is not copied. A compressed or encrypted one
// is decoded into budgeted memory, or fails with [ErrNoMemory]; Get streams it.
// A plain block of 512 bytes or more starts on a 64-byte boundary, unless it lies on
// disk as the first release wrote it.
//
// If the file behind the slice is cut short while fn reads it, fn is abandoned as
// by a panic and View returns [ErrCorrupt]. A goroutine that fn hands the slice to
// is not protected in this way.
//
// A write to the slice panics if the block is on disk, and leaves it as it was. In memory
// nothing can catch such a write, which changes the block.
func (s *Store) View(ctx context.Context, id string, fn func([]byte) error, options ...ReadOption) error {
	p := pin{whole: true}
	if err := s.reader.pin(ctx, id, &p, options); err != nil {
		return backend.Failed("view", id, err)
	}
	switch {
	case p.mem != nil:
		defer s.memory.unpin(p.mem)
		return fn(p.mem.bytes())
	case p.record.Viewable():
		return s.reader.viewMapped(ctx, id, &p, fn)
	}
	return s.reader.viewDecoded(ctx, id, &p, fn)
}

// viewMapped shows fn a record where it lies, and releases the pin.
func (r *reader) viewMapped(ctx context.Context, id string, p *pin, fn func([]byte) error) error {
	defer p.record.Close()
	var returned bool
	err := p.record.View(ctx, func(b []byte) error {
		err := fn(b)
		returned = true
		return err
	})
	if returned { // The error is fn's own, and says nothing about this block.
		return err
	}
	return backend.Failed("view", id, r.dropIfDamaged(id, p.entry, err))
}

// viewDecoded shows fn a copy of a record, and releases the pin.
func (r *reader) viewDecoded(ctx context.Context, id string, p *pin, fn func([]byte) error) error {
	decoded, err := r.copyToMemory(ctx, p, required)
	err = r.dropIfDamaged(id, p.entry, err)
	p.record.Close()
	if err != nil {
		return backend.Failed("view", id, err)
	}
	defer r.memory.unpin(decoded)
	return fn(decoded.bytes())
}

// Get opens a block for reading. It keeps its memory or its file until Close.
func (s *Store) Get(ctx context.Context, id string, options ...ReadOption) (*Block, error) {
	src, err := s.reader.openSource(ctx, id, options)
	if err != nil {
		return nil, err
	}
	return src.block(), nil
}

// Stat describes a block, without counting as a use of it.
func (s *Store) Stat(ctx context.Context, id string, _ ...ReadOption) (Info, error) {
	if err := backend.CheckID(ctx, id); err != nil {
		return Info{}, err
	}
	if err := s.gate.admit(ctx); err != nil {
		return Info{}, backend.Failed("stat", id, err)
	}
	// A value of package typed has no size until it has been encoded.
	if err := s.heap.Save(ctx, id); err != nil {
		return Info{}, backend.Failed("stat", id, err)
	}
	e, ok := s.table.get(id)
	if !ok {
		return Info{}, backend.Failed("stat", id, s.gate.explainMiss())
	}
	return e.info(id), nil
}
