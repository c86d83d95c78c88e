package index

import (
	"fmt"
	"sync/atomic"

	"github.com/blockd/blockd/arena"
)

const (
	// trimEvery is how many bytes are freed between looks at the idle ones.
	trimEvery = 256 << 10

	// idleBytes may stay resident: the rest of a huge page, and room for churn.
	idleBytes = 3 << 20

	// growthBytes more may stay in a large index, whose tables free much as they grow.
	growthBytes = 2 << 20
)

// memory is the arena behind one index.
type memory struct {
	*arena.Arena
	freed atomic.Int64 // since the last look
}

func (m *memory) alloc(n int) (arena.Span, error) {
	span, err := m.Alloc(n)
	if err != nil {
		return span, fmt.Errorf("index: %w", err)
	}
	return span, nil
}

func (m *memory) free(span arena.Span) {
	m.Free(span)
	m.freed.Add(int64(span.Len()))
}

// tidy gives idle pages back to the kernel once they are worth a system call.
// It is called with no lock held.
func (m *memory) tidy() {
	if m.freed.Load() < trimEvery {
		return
	}
	m.freed.Store(0)
	if s := m.Stats(); s.Resident-s.InUse > idleBytes+min(s.InUse/64, growthBytes) {
		m.Trim()
	}
}
