package blockd

import (
	"context"
	"fmt"
	"slices"

	"github.com/blockd/blockd/arena"
)

// A Consumer is a part of a task, such as a sorter or a hash table, that holds
// memory and can give it back.
type Consumer struct {
	task  *Task
	name  string
	spill func(ctx context.Context, need int64) error
	temp  bool // it is the memory of a temporary file

	// Guarded by task.mu.
	closed    bool
	volunteer bool    // see SpillForOthers
	errand    *errand // the one that is under way
	holdings  map[*holding]struct{}
	held      [budgets]int64
	released  [budgets]int64 // ever
}

// NewConsumer adds a consumer to the task. When a request of the task's falls
// short by need bytes, spill is called to free buffers or release reservations, as
// many as suits it. If it returns an error, the request fails with that and
// [ErrNoMemory]. A consumer with a nil spill is never asked.
//
// The consumer that is asked first is the smallest that covers the need, or else
// the largest, and the one that made the request comes last. Spill runs on the
// requesting goroutine with no lock of the store's held: perhaps inside the
// consumer's own Alloc, and perhaps on several goroutines at once. Requests made
// with its context cause no further spills in the task. Other tasks ask only a
// consumer that has called [Consumer.SpillForOthers].
func (t *Task) NewConsumer(name string, spill func(ctx context.Context, need int64) error) *Consumer {
	return t.newConsumer(&Consumer{name: name, spill: spill})
}

func (t *Task) newConsumer(c *Consumer) *Consumer {
	t.mu.Lock()
	defer t.mu.Unlock()
	c.task, c.closed = t, t.closed
	if !t.closed {
		t.consumers = append(t.consumers, c)
	}
	return c
}

// Alloc returns n bytes outside the Go heap, with undefined contents. They start on a
// 64-byte boundary if n is a multiple of 64.
//
// It evicts blocks, moves temporary files to disk, has other tasks spill where they allow it,
// waits for the task's share and asks the task's consumers to spill, and then fails with
// [ErrNoMemory]. A long wait is logged. That line and every error name the largest holders.
func (c *Consumer) Alloc(ctx context.Context, n int) (*Buffer, error) { return c.alloc(ctx, n, true) }

// TryAlloc is Alloc without asking the task's own consumers to spill, for one that takes
// [ErrNoMemory] as its cue to do so. It waits as Alloc does.
func (c *Consumer) TryAlloc(ctx context.Context, n int) (*Buffer, error) {
	return c.alloc(ctx, n, false)
}

// AllocNow is Alloc for a caller that must not wait. It takes memory that is free, or that
// blocks can leave without being written, and otherwise fails with [ErrNoMemory] at once.
func (c *Consumer) AllocNow(n int) (*Buffer, error) {
	if err := c.checkRequest(arenaBudget, costOf(n)); err != nil {
		return nil, c.refusal("allocate", int64(n), err)
	}
	c.task.budgets.evictWithoutWaiting(costOf(n))
	b, err := c.allocFree(n)
	if err != nil {
		return nil, c.refusal("allocate", int64(n), err)
	}
	return b, nil
}

func (c *Consumer) alloc(ctx context.Context, n int, maySpill bool) (*Buffer, error) {
	if err := c.acquire(ctx, arenaBudget, costOf(n), maySpill); err != nil {
		return nil, c.refusal("allocate", int64(n), err)
	}
	b, err := c.newBuffer(ctx, n, required)
	if err != nil {
		return nil, c.refusal("allocate", int64(n), err)
	}
	return b, nil
}

func (c *Consumer) allocFree(n int) (*Buffer, error) {
	if err := c.task.shares[arenaBudget].AcquireFree(costOf(n)); err != nil {
		return nil, err
	}
	return c.newBuffer(context.Background(), n, spare)
}

// costOf returns what a buffer is charged, or a negative size as it is.
func costOf(n int) int64 {
	if n < 0 {
		return int64(n)
	}
	return arena.Footprint(n)
}

// newBuffer takes from the arena what the task has been granted, or else gives that back.
func (c *Consumer) newBuffer(ctx context.Context, n int, need necessity) (*Buffer, error) {
	b := &Buffer{holding{owner: c, budget: arenaBudget}}
	span, err := c.task.budgets.allocate(ctx, n, need)
	if err == nil {
		err = b.held.add(costOf(n), span)
	}
	if err != nil {
		c.task.budgets.free(span)
		c.task.shares[arenaBudget].Release(costOf(n))
		return nil, err
	}
	return b, nil
}

// Reserve is Alloc for Go values: it takes n bytes of Options.HeapMemory, and
// leaves the allocating to the caller.
func (c *Consumer) Reserve(ctx context.Context, n int64) (*Reservation, error) {
	r := &Reservation{holding{owner: c, budget: heapBudget}}
	if err := r.Grow(ctx, n); err != nil {
		return nil, err
	}
	return r, nil
}

// Held returns the bytes in the consumer's buffers and reservations.
func (c *Consumer) Held() int64 {
	c.task.mu.Lock()
	defer c.task.mu.Unlock()
	return c.held[arenaBudget] + c.held[heapBudget]
}

// Close frees all that the consumer holds, and takes it out of its task.
func (c *Consumer) Close() {
	c.close()
	c.task.mu.Lock()
	defer c.task.mu.Unlock()
	c.task.consumers = slices.DeleteFunc(c.task.consumers, func(other *Consumer) bool { return other == c })
}

func (c *Consumer) close() (freed int64) {
	c.task.mu.Lock()
	c.closed = true
	c.task.budgets.volunteers().remove(c)
	errand := c.errand
	c.task.mu.Unlock()
	if errand != nil { // It may be reading the buffers.
		<-errand.done
	}

	c.task.mu.Lock()
	defer c.task.mu.Unlock()
	for h := range c.holdings {
		freed += h.size
		h.end()
	}
	return freed
}

func (c *Consumer) isClosed() bool {
	c.task.mu.Lock()
	defer c.task.mu.Unlock()
	return c.closed
}

// refusal names the request and the consumer in an error.
func (c *Consumer) refusal(op string, n int64, err error) error {
	return fmt.Errorf("%s %d bytes for %q: %w", op, n, c.name, c.task.budgets.explain(err))
}
