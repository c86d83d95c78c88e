package mmapdisk

import (
	"cmp"
	"context"
	"errors"
)

// A visitor is called with a record whose header has been read and authenticated.
type visitor func(ctx context.Context, r *Record, h *header, meta Meta) error

// walk visits the records of a sealed segment that have none of the flags in
// skip. Those that turn out to be damaged it flags for dropDamaged.
func (s *segment) walk(ctx context.Context, skip word, visit visitor) (damaged bool, err error) {
	s.ledger.mu.Lock()
	count := s.count
	if s.state != sealed {
		s.ledger.mu.Unlock()
		return false, nil
	}
	s.pins.Add(1)
	s.ledger.mu.Unlock()
	defer s.unpin()

	mem, done := s.ledger.files.bytesIfMany(ctx, s, count)
	defer done()
	raw := make([]byte, 0, maxHeader)
	for ordinal := range uint32(count) {
		if s.word(ordinal).has(skip) {
			continue
		}
		r := Record{s: s, ordinal: ordinal, mem: mem, always: true}
		err := r.showTo(ctx, visit, raw)
		if errors.Is(err, ErrCorrupt) {
			s.flag(ordinal, flagDamaged)
			damaged = true
			continue
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return damaged, err
		}
	}
	return damaged, nil
}

// showTo reads the record's header into buf, and calls visit.
func (r *Record) showTo(ctx context.Context, visit visitor, buf []byte) error {
	h, _, err := r.readHeader(ctx, buf)
	if err != nil {
		return err
	}
	meta, err := r.identify(ctx, &h)
	if err != nil {
		return err
	}
	return visit(ctx, r, &h, meta)
}
