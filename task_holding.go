package blockd

import (
	"context"

	"github.com/blockd/blockd/arena"
)

// A Buffer is memory outside the Go heap that a task holds.
type Buffer struct{ held holding }

// Bytes returns the buffer's memory, which is valid until it is freed. After that
// the same addresses may hold something else, and Bytes returns nil. The collector
// does not look inside, so a pointer stored there keeps nothing alive.
func (b *Buffer) Bytes() []byte { return b.held.span.Bytes() }

// Free gives the memory back. Calling it again, or once its consumer is closed, does nothing.
func (b *Buffer) Free() { b.held.release() }

// A Reservation is a part of Options.HeapMemory that a task holds.
type Reservation struct{ held holding }

// Size returns the number of bytes reserved.
func (r *Reservation) Size() int64 {
	r.held.owner.task.mu.Lock()
	defer r.held.owner.task.mu.Unlock()
	return r.held.size
}

// Grow reserves n more bytes, as [Consumer.Reserve] does.
func (r *Reservation) Grow(ctx context.Context, n int64) error {
	c := r.held.owner
	if err := c.acquire(ctx, heapBudget, n, true); err != nil {
		return c.refusal("reserve", n, err)
	}
	if err := r.held.add(n, arena.Span{}); err != nil {
		c.task.shares[heapBudget].Release(n)
		return c.refusal("reserve", n, err)
	}
	return nil
}

// Release gives back all that is reserved. The reservation can grow again, also
// in a call of Grow that is waiting for this one's spill.
func (r *Reservation) Release() { r.held.release() }

// A holding is some of a consumer's memory. It is guarded by the task's lock.
type holding struct {
	owner  *Consumer
	budget budget
	size   int64
	span   arena.Span
}

// add enters n bytes that the task has been granted.
func (h *holding) add(n int64, span arena.Span) error {
	c := h.owner
	c.task.mu.Lock()
	defer c.task.mu.Unlock()
	if c.closed {
		return ErrClosed
	}
	if c.holdings == nil {
		c.holdings = map[*holding]struct{}{}
	}
	c.holdings[h] = struct{}{}
	h.size, h.span = h.size+n, span
	c.held[h.budget] += n
	return nil
}

func (h *holding) release() {
	h.owner.task.mu.Lock()
	defer h.owner.task.mu.Unlock()
	h.end()
}

// end gives the memory back. The task's lock is held.
func (h *holding) end() {
	c := h.owner
	c.task.budgets.free(h.span)
	c.task.shares[h.budget].Release(h.size)
	c.held[h.budget] -= h.size
	c.released[h.budget] += h.size
	delete(c.holdings, h)
	h.size, h.span = 0, arena.Span{}
}
