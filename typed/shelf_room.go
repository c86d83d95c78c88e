package typed

import (
	"context"

	"github.com/blockd/blockd/internal/heappool"
)

// A room is heap storage for a value that is not in the pool yet.
type room struct {
	heap     *heappool.Pool
	overhead int64
	held     int64
}

func (s *shelf[V]) newRoom(id string) room {
	return room{heap: s.internals.Heap, overhead: heappool.Overhead + int64(len(id))}
}

// fit makes the room large enough for size bytes, and if it has to grow adds spare
// ones where they can be had. It reports false if the value should not be kept.
func (r *room) fit(ctx context.Context, size, spare int64) bool {
	most := r.heap.MaxCost()
	if size < 0 || size > most-r.overhead {
		return false
	}
	cost := size + r.overhead
	if cost <= r.held {
		return true
	}
	if spare > 0 {
		if grown := r.grow(ctx, min(cost+spare, most)); grown {
			return true
		}
	}
	return r.grow(ctx, cost)
}

// grow reports no error. Without room the value goes to the store, and any error that
// matters comes up again there.
func (r *room) grow(ctx context.Context, to int64) bool {
	if err := r.heap.AcquireStorage(ctx, to-r.held); err != nil {
		return false
	}
	r.held = to
	return true
}

func (r *room) shrink(to int64) {
	if r.held > to {
		r.heap.ReleaseStorage(r.held - to)
		r.held = to
	}
}

func (r *room) release() { r.shrink(0) }
