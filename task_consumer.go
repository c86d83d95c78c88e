package blockd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/blockd/blockd/arena"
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
		cost = int64(n)
	}
	if err := c.acquire(ctx, arenaBudget, cost, maySpill); err != nil {
		return nil, c.failed("allocate", int64(n), err)
	}
	s := c.task.store
	span, err := s.allocate(ctx, n)
	if err == nil {
		err = b.add(cost, span)
	}
	if err != nil {
		s.arena.Free(span)
		c.task.shares[arenaBudget].Release(cost)
		return nil, c.failed("allocate", int64(n), err)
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

func (c *Consumer) failed(op string, n int64, err error) error {
	return fmt.Errorf("%s %d bytes for %q: %w", op, n, c.name, c.task.store.explain(err))
}

// acquire takes all of n bytes for the task, or none.
func (c *Consumer) acquire(ctx context.Context, from budget, n int64, maySpill bool) error {
	s, share := c.task.store, c.task.shares[from]
	limit := s.limit.Load()
	if from == heapBudget {
		limit = s.heap.Usage().Limit
	}
	if n < 0 {
		return fmt.Errorf("%w: the size is negative", ErrInvalidOption)
	} else if n > limit {
		return fmt.Errorf("%w: the whole budget is %d", ErrNoMemory, limit)
	}

	var got int64
	defer func() { // also if a callback panics
		if got < n {
			share.Release(got)
		}
	}()
	wait, spills := patience{s: s}, spillRound{asker: c, budget: from}
	for {
		granted, err := share.Acquire(ctx, n-got)
		if got += granted; err == nil && got == n {
			return nil
		} else if err == nil {
			continue
		} else if !errors.Is(err, ErrNoMemory) {
			return err
		}
		if u := s.account.Usage(); from == arenaBudget && u.Storage > u.StorageRegion && u.Limit-u.Storage-u.Execution < n-got && wait.longer(ctx) {
			continue // blocks that the task may evict are busy
		}
		if !maySpill || ctx.Value(spillingKey{}) != nil {
			return err
		}
		more, spillErr := spills.next(ctx, n-got)
		if spillErr != nil || !more && (!share.Owed(n-got) || !wait.upTo(ctx, owedWait)) {
			return errors.Join(err, spillErr)
		}
	}
}

// owedWait is how long a request that is owed its memory waits for it. The tasks that
// have it spill at their next request, which may never come.
const owedWait = time.Second

type spillingKey struct{}

// A spillRound asks a task's consumers to spill, for one request.
type spillRound struct {
	asker  *Consumer
	budget budget
	ranked []candidate // smallest first
	begun  bool
	ended  bool
}

type candidate struct {
	*Consumer
	size int64 // when the round began
}

// next asks consumers until one frees something, and reports whether the request
// is worth making again.
func (r *spillRound) next(ctx context.Context, need int64) (bool, error) {
	if !r.begun {
		r.begun = true
		r.rank()
	}
	for len(r.ranked) > 0 {
		i := slices.IndexFunc(r.ranked, func(c candidate) bool { return c.size >= need })
		if i < 0 {
			i = len(r.ranked) - 1
		}
		c := r.ranked[i].Consumer
		held, before := c.tally(r.budget)
		if held > 0 {
			if err := c.spill(context.WithValue(ctx, spillingKey{}, true), need); err != nil {
				return false, fmt.Errorf("%q failed to spill: %w", c.name, err)
			}
		}
		// One that frees only what it takes to spill would be asked for ever.
		left, after := c.tally(r.budget)
		if left >= held {
			r.ranked = slices.Delete(r.ranked, i, i+1)
		}
		if after > before {
			return true, nil
		}
	}
	// Another goroutine may have spilled them since the request fell short.
	lastTry := !r.ended
	r.ended = true
	return lastTry, nil
}

func (r *spillRound) rank() {
	t := r.asker.task
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.consumers {
		if size := c.held[r.budget]; size > 0 && c.spill != nil {
			if c == r.asker {
				size = 0
			}
			r.ranked = append(r.ranked, candidate{c, size})
		}
	}
	slices.SortStableFunc(r.ranked, func(a, b candidate) int { return cmp.Compare(a.size, b.size) })
}

func (c *Consumer) tally(of budget) (held, released int64) {
	c.task.mu.Lock()
	defer c.task.mu.Unlock()
	return c.held[of], c.released[of]
}
