package client

import (
	"fmt"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

var _, _ backend.Slicer = (*source)(nil), (*mappedSource)(nil)

// Slice copies to the heap, so the collector frees a slice that is no longer used.
func (s *source) Slice(off, n int64) ([]byte, error) {
	if limit := s.reading.client.options.MaxView; n > limit {
		return nil, fmt.Errorf("%w: a slice of %d bytes has to be copied, and Options.MaxView is %d; raise that or use ReadAt",
			blockd.ErrNoMemory, n, limit)
	}
	b := make([]byte, n)
	if err := s.ReadRange(b, off); err != nil {
		return nil, err
	}
	return b, nil
}

// Slice makes no copy, so nothing guards its bytes against a file that is cut short later.
func (s *mappedSource) Slice(off, n int64) (slice []byte, err error) {
	err = s.use(off, n, func(b []byte) { slice = b })
	return slice, err
}
