package blockd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/blockd/blockd/arena"
	"github.com/blockd/blockd/internal/lockorder"
)

// A Consumer is a part of a task, such as a sorter or a hash table, that holds
// memory and can give it back.
type Consumer struct {
	task  *Task
	name  string
	spill func(ctx context.Context, need int64) error

	// Guarded by task.mu.
	closed   bool
	holdings map[*holding]struct{}
	held     [budgets]int64
	released [budgets]int64 // ever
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
// with its context cause no further spills.
func (t *Task) NewConsumer(name string, spill func(ctx context.Context, need int64) error) *Consumer {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := &Consumer{task: t, name: name, spill: spill, closed: t.closed}
	if !t.closed {
		t.consumers = append(t.consumers, c)
	}
	return c
}

// Alloc returns n bytes outside the Go heap, with undefined contents. It evicts
// blocks, waits for the task's share and asks consumers to spill, in that order,
// and then fails with [ErrNoMemory].
func (c *Consumer) Alloc(ctx context.Context, n int) (*Buffer, error) { return c.alloc(ctx, n, true) }

// TryAlloc is Alloc without asking anyone to spill, for a consumer that takes
// [ErrNoMemory] as its cue to do so.
func (c *Consumer) TryAlloc(ctx context.Context, n int) (*Buffer, error) {
	return c.alloc(ctx, n, false)
}

func (c *Consumer) alloc(ctx context.Context, n int, maySpill bool) (*Buffer, error) {
	b := &Buffer{holding{owner: c, budget: arenaBudget}}
	cost := arena.Footprint(n)
	if n < 0 {
		cost = int64(n) // which acquire refuses
	}
	if err := c.acquire(ctx, arenaBudget, cost, maySpill); err != nil {
		return nil, c.refusal("allocate", int64(n), err)
	}
	span, err := c.task.budgets.allocate(ctx, n)
	if err == nil {
		err = b.held.add(cost, span)
	}
	if err != nil {
		c.task.budgets.free(span)
		c.task.shares[arenaBudget].Release(cost)
		return nil, c.refusal("allocate", int64(n), err)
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
	defer c.task.mu.Unlock()
	c.closed = true
	for h := range c.holdings {
		freed += h.size
		h.end()
	}
	return freed
}

// refusal names the request and the consumer in an error.
func (c *Consumer) refusal(op string, n int64, err error) error {
	return fmt.Errorf("%s %d bytes for %q: %w", op, n, c.name, c.task.budgets.explain(err))
}

// acquire takes all of n bytes for the task, or none.
func (c *Consumer) acquire(ctx context.Context, from budget, n int64, maySpill bool) error {
	lockorder.MayWait(lockorder.Memory)
	if n < 0 {
		return fmt.Errorf("%w: the size is negative", ErrInvalidOption)
	}
	if limit := c.task.budgets.limit(from); n > limit {
		return fmt.Errorf("%w: the whole budget is %d", ErrNoMemory, limit)
	}

	share, lacking := c.task.shares[from], n
	defer func() { // This runs also if a consumer's callback panics.
		if lacking > 0 {
			share.Release(n - lacking)
		}
	}()
	var wait backoff
	spills := spillRound{asker: c, budget: from}
	for {
		granted, err := share.Acquire(ctx, lacking)
		lacking -= granted
		switch {
		case err == nil && lacking == 0:
			return nil
		case err == nil:
			continue
		case !errors.Is(err, ErrNoMemory):
			return err
		}

		// The account has nothing more. Try the remedies in turn, and ask again after each.
		if c.task.budgets.waitForBlocks(ctx, from, lacking, &wait) {
			continue
		}
		if !maySpill || ctx.Value(spillingKey{}) != nil {
			return err
		}
		spilled, spillErr := spills.next(ctx, lacking)
		if spillErr != nil {
			return errors.Join(err, spillErr)
		}
		if spilled {
			continue
		}
		if !share.Owed(lacking) {
			return err
		}
		if !wait.pause(ctx, owedWait) {
			return err
		}
	}
}

// owedWait is how long a request that is owed its memory waits for it. The tasks that
// have it spill at their next request, which may never come.
const owedWait = time.Second
