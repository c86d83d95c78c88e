package backend

import (
	"context"

	"github.com/blockd/blockd/internal/lockorder"
)

// A Slicer is a Source that serves blockd.Block.Slice.
type Slicer interface {
	// Slice returns n bytes from offset off, with no spare capacity. They must stay valid
	// until the source's Close, whatever else is closed or ends before that.
	Slice(off, n int64) ([]byte, error)
}

// A Budget hands out a store's memory. That stays mapped until free, also past the store's Close.
type Budget func(ctx context.Context, n int) (b []byte, free func(), err error)

// copyUnit is what copies are rounded out to. So small slices share a copy, the map of copies
// is small beside them, and a slice is aligned as it would be in a view.
const copyUnit = 4 << 10

// Copies are the slices of a source whose bytes cannot be shown in place. The zero
// value has none. It is safe for concurrent use.
type Copies struct {
	mu    lockorder.Mutex
	held  map[extent]copied
	freed bool
}

type extent struct{ from, to int64 }

type copied struct {
	bytes []byte
	free  func()
}

// Slice is [Slicer.Slice] for a source of the given size. A range that has been asked for
// before costs nothing, and neither does any once the whole has been. After Free it fails
// as a read of the closed source does.
func (c *Copies) Slice(ctx context.Context, memory Budget, src Source, size, off, n int64) ([]byte, error) {
	want := extent{off / copyUnit * copyUnit, min((off+n+copyUnit-1)/copyUnit*copyUnit, size)}
	for {
		if b, from := c.find(want, extent{0, size}); b != nil {
			return b[off-from:][:n:n], nil
		}
		b, free, err := memory(ctx, int(want.to-want.from))
		if err != nil {
			return nil, err
		}
		if err := src.ReadRange(b, want.from); err != nil {
			free()
			return nil, err
		}
		if !c.keep(want, copied{b, free}) {
			free()
		}
	}
}

// find returns the first of some extents that has a copy, and where that starts.
func (c *Copies) find(extents ...extent) (b []byte, from int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range extents {
		if found, ok := c.held[e]; ok {
			return found.bytes, e.from
		}
	}
	return nil, 0
}

// keep reports false if another caller, or Free, came first.
func (c *Copies) keep(e extent, one copied) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, taken := c.held[e]; taken || c.freed {
		return false
	}
	if c.held == nil {
		c.held = map[extent]copied{}
	}
	c.held[e] = one
	return true
}

// Free gives back all copies. The source must be closed already.
func (c *Copies) Free() {
	c.mu.Lock()
	held := c.held
	c.held, c.freed = nil, true
	c.mu.Unlock()
	for _, one := range held {
		one.free()
	}
}
