package rangecache

import (
	"context"
	"sync/atomic"
)

const (
	// maxFetch is large enough that a request's latency no longer matters.
	maxFetch = 16 << 20

	// Tasks may hold all of a store's memory for hours, and its disk can cache all the same.
	// Fetches then use the heap, out of the 64 MiB that a process may have beyond its budgets.
	maxHeapFetch = 1 << 20
	maxOnHeap    = 4 << 20
)

// onHeap counts the bytes that the fetches of all caches hold there.
var onHeap atomic.Int64

// A share is the percentage of the memory for transfers that a fetch may fill.
type share int64

const (
	awaited share = 100
	// ahead leaves some to the fetches that a reader waits for.
	ahead share = 75
)

func (s share) of(n int64) int64 { return n * int64(s) / 100 }

// fetchLimit returns the most bytes that one fetch takes, and that one scan reads ahead.
func (c *Cache) fetchLimit() int64 { return min(c.pages.Memory()/4, maxFetch) }

// borrow returns a buffer for n bytes or, if memory is short, for their first pages. It
// returns nil if there is none at all.
func (c *Cache) borrow(ctx context.Context, n int64, may share) (buf []byte, free func()) {
	if buf, free = c.pages.Borrow(ctx, n, may.of(c.pages.Memory()/2)); buf != nil {
		clear(buf) // A fetch that skips some bytes must not pass off another block's as the file's.
		return buf, free
	}
	n = min(n, maxHeapFetch)
	if onHeap.Add(n) > may.of(maxOnHeap) {
		onHeap.Add(-n)
		return nil, nil
	}
	return make([]byte, n), func() { onHeap.Add(-n) }
}
