package blockd

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/unified"
)

const (
	// owedWait is how long a request that is owed its memory waits for it. The tasks that
	// have it spill at their next request, which may never come.
	owedWait = time.Second
	// askAgainAfter is when a waiting request returns to the volunteers that have let it down.
	askAgainAfter = 100 * time.Millisecond
	// longWait is the time after which a request that is short of memory is logged.
	longWait = 2 * time.Second
)

// acquire takes all of n bytes for the task, or none.
func (c *Consumer) acquire(ctx context.Context, from budget, n int64, maySpill bool) error {
	lockorder.MayWait(lockorder.Memory)
	if err := c.checkRequest(from, n); err != nil {
		return err
	}
	var r *request
	defer func() { // This runs also if a consumer's callback panics.
		if r != nil {
			r.warning.Stop()
		}
	}()
	err := c.task.shares[from].AcquireAll(ctx, n, func(short unified.Shortage) error {
		if r == nil {
			r = newRequest(c, from, n, maySpill, short)
		}
		r.short.Store(&short)
		return r.remedy(ctx, short)
	})
	if r != nil && ctx.Err() != nil && errors.Is(err, ctx.Err()) && !errors.Is(err, ErrNoMemory) {
		return fmt.Errorf("%w after waiting %v: %s", err, time.Since(r.began).Round(time.Millisecond), r.short.Load().Err.Error())
	}
	return err
}

// checkRequest refuses what can never be granted. It also hands the task a panic that is due to it.
func (c *Consumer) checkRequest(from budget, n int64) error {
	if p := c.task.panicked.Swap(nil); p != nil {
		panic(p)
	}
	if n < 0 {
		return fmt.Errorf("%w: the size is negative", ErrInvalidOption)
	}
	if limit := c.task.budgets.limit(from); n > limit {
		return fmt.Errorf("%w: the whole budget is %d", ErrNoMemory, limit)
	}
	return nil
}

// A request is a call for memory that eviction has not been able to meet.
type request struct {
	asker    *Consumer
	budget   budget
	n        int64
	maySpill bool // the consumers of its own task
	began    time.Time
	short    atomic.Pointer[unified.Shortage] // the latest, for the warning
	warning  *time.Timer

	pins      backoff
	own       spillRound
	others    appeal
	exhausted time.Time // when nobody was left to ask, the first time
	rearmed   time.Time // when the appeal last began anew
}

func newRequest(c *Consumer, from budget, n int64, maySpill bool, short unified.Shortage) *request {
	r := &request{
		asker: c, budget: from, n: n, maySpill: maySpill, began: time.Now(),
		own:    spillRound{asker: c, budget: from},
		others: appeal{volunteers: c.task.budgets.volunteers(), asker: c.task, budget: from},
	}
	r.short.Store(&short)
	r.warning = time.AfterFunc(longWait, func() {
		c.task.store.log.Warn("a task is waiting for memory", "task", c.task.name, "consumer", c.name, "for", longWait, "cause", r.short.Load().Err)
	})
	return r
}

// remedy applies the mildest one that is left. It returns nil if the request is worth making again.
func (r *request) remedy(ctx context.Context, short unified.Shortage) error {
	task, nested := r.asker.task, backend.IsSpilling(ctx)
	maySpill := r.maySpill && !nested
	if task.budgets.waitForBlocks(ctx, r.budget, r.n, &r.pins) {
		return nil
	}
	if r.others.askTemps(ctx, short.Lacking) {
		return nil
	}
	if short.Owed && !nested && r.others.askAbove(ctx, short.Share, short.Lacking) {
		return nil
	}
	if maySpill {
		// A starved task waits for more, and only its volunteers would rather spill.
		spilled, err := r.own.next(ctx, short.Lacking, short.Starved)
		if err != nil {
			return errors.Join(short.Err, err)
		}
		if spilled {
			return nil
		}
	}
	if backend.IsMakingDo(ctx) {
		return r.refusal(ctx, short)
	}
	if (short.Starved || maySpill) && r.others.askAny(ctx, r.lastNeed(short)) {
		return nil
	}

	if r.exhausted.IsZero() {
		r.exhausted, r.rearmed = time.Now(), time.Now()
	}
	owed := short.Owed && maySpill && time.Since(r.exhausted) < owedWait
	if short.Starved || owed || maySpill && r.others.anyUnderWay() {
		return r.wait(ctx, short)
	}
	return r.refusal(ctx, short)
}

// lastNeed is what the last resort asks of a volunteer. A request beyond the task's share can
// be met only if other tasks give up everything, and with that their own shares.
func (r *request) lastNeed(short unified.Shortage) int64 {
	if r.n > short.Share-r.asker.task.shares[r.budget].Held() {
		return r.asker.task.budgets.limit(r.budget)
	}
	return short.Lacking
}

func (r *request) refusal(ctx context.Context, short unified.Shortage) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return errors.Join(short.Err, r.others.failure)
}

// wait sleeps until memory is freed, or it is time to ask again.
func (r *request) wait(ctx context.Context, short unified.Shortage) error {
	timer := time.NewTimer(askAgainAfter - time.Since(r.rearmed))
	defer timer.Stop()
	select {
	case <-short.Changed:
	case <-ctx.Done():
	case <-timer.C:
		r.rearmed = time.Now()
		r.others.forget()
		r.own = spillRound{asker: r.asker, budget: r.budget, ended: true}
	}
	if r.asker.isClosed() {
		return ErrClosed
	}
	return nil
}
