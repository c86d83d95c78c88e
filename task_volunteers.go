package blockd

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/panics"
)

// SpillForOthers lets other tasks have the consumer spill, so that it holds up nobody while
// it is idle. They do so when its task is above its share, and before they would wait or fail.
// In turn, its own task has it spill before waiting for a task that cannot be asked.
//
// Spill may then be called at any time, on a goroutine of the store's and with a context
// that ends with the task, so it needs a lock. Closing the consumer or its task waits for
// that call: do neither from spill, nor under that lock. An error that it returns is logged.
// If it panics, so does the task's next request for memory, or else [Task.Close] reports it.
func (c *Consumer) SpillForOthers() {
	c.task.mu.Lock()
	defer c.task.mu.Unlock()
	if c.spill != nil && !c.closed {
		c.volunteer = true
		c.task.budgets.volunteers().add(c)
	}
}

// The volunteers are the consumers that anybody may ask to spill.
type volunteers struct {
	mu  lockorder.Mutex
	all map[*Consumer]struct{}
}

func (v *volunteers) add(c *Consumer) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.all == nil {
		v.all = map[*Consumer]struct{}{}
	}
	v.all[c] = struct{}{}
}

func (v *volunteers) remove(c *Consumer) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.all, c)
}

func (v *volunteers) list() []*Consumer {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Collect(maps.Keys(v.all))
}

// An errand is a volunteer's spill. It has a goroutine of its own, so that whoever asked
// for it can leave, and is not hurt if it panics.
type errand struct {
	overdue time.Time
	done    chan struct{} // closed when the fields below are set
	freed   int64
	err     error
}

// errandPatience is how long an errand is waited for while there are other remedies. Its
// consumer's lock may be held by the very goroutine that waits.
const errandPatience = time.Second

// startErrand has the consumer free need bytes, unless it is at that already. It returns
// nil if the consumer is closed.
func (c *Consumer) startErrand(of budget, need int64) *errand {
	t := c.task
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.closed || c.errand != nil {
		return c.errand
	}
	e := &errand{overdue: time.Now().Add(errandPatience), done: make(chan struct{})}
	c.errand = e
	go panics.Run(func() error { return e.run(c, of, need) }, func(err error) { e.finish(c, err) })
	return e
}

// run calls spill for as long as the consumer comes to hold less.
func (e *errand) run(c *Consumer, of budget, need int64) error {
	ctx := backend.Spilling(c.task.life)
	held, _ := c.tally(of)
	for e.freed < need && held > 0 && !c.isClosed() {
		err := c.spill(ctx, min(need-e.freed, held))
		left, _ := c.tally(of)
		e.freed += max(held-left, 0)
		if err != nil || left >= held {
			return err
		}
		held = left
	}
	return nil
}

func (e *errand) finish(c *Consumer, err error) {
	t := c.task
	if p, ok := err.(*panics.Error); ok { //nolint:errorlint // One that spill returns is its owner's to hand on.
		t.budgets.volunteers().remove(c)
		t.panicked.Store(p)
	}
	if err != nil && t.life.Err() == nil {
		t.store.log.Warn("a consumer failed to spill", "task", t.name, "consumer", c.name, "error", err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	c.errand, e.err = nil, err
	close(e.done)
}

// await reports whether the errand has ended before it was overdue.
func (e *errand) await(ctx context.Context) bool {
	timer := time.NewTimer(time.Until(e.overdue))
	defer timer.Stop()
	select {
	case <-e.done:
	case <-timer.C:
	case <-ctx.Done():
	}
	return e.ended()
}

func (e *errand) ended() bool {
	select {
	case <-e.done:
		return true
	default:
		return false
	}
}

// An appeal asks volunteers to spill, for one request. Its methods report whether any
// memory has been freed.
type appeal struct {
	volunteers *volunteers
	asker      *Task // nil if the request is no task's
	budget     budget

	spent   map[*Consumer]bool // those not worth asking again
	left    []*errand          // those that were not waited for to the end
	failure error              // of a temporary file of the asker's
}

// askTemps moves temporary files to disk, whichever task they belong to.
func (a *appeal) askTemps(ctx context.Context, need int64) bool {
	return a.ask(ctx, need, func(c *Consumer) bool { return c.temp })
}

// askAbove asks those of other tasks that hold more than a share.
func (a *appeal) askAbove(ctx context.Context, share, need int64) bool {
	return a.ask(ctx, need, func(c *Consumer) bool { return c.task != a.asker && c.task.shares[a.budget].Held() > share })
}

// askAny is the last resort, which asks each of another task's only once: those that are
// within their shares could take memory as fast as they give it.
func (a *appeal) askAny(ctx context.Context, need int64) bool {
	for _, c := range a.rank(func(c *Consumer) bool { return c.task != a.asker }) {
		freed := a.askOne(ctx, c.consumer, need)
		a.spend(c.consumer)
		if freed > 0 {
			return true
		}
	}
	return false
}

func (a *appeal) ask(ctx context.Context, need int64, eligible func(*Consumer) bool) bool {
	var freed int64
	for _, c := range a.rank(eligible) {
		if freed += a.askOne(ctx, c.consumer, need-freed); freed >= need {
			break
		}
	}
	return freed > 0
}

// rank lists the volunteers that are worth asking, largest first.
func (a *appeal) rank(eligible func(*Consumer) bool) (ranked []candidate) {
	for _, c := range a.volunteers.list() {
		if a.spent[c] || !eligible(c) {
			continue
		}
		if held, _ := c.tally(a.budget); held > 0 {
			ranked = append(ranked, candidate{c, held})
		}
	}
	slices.SortFunc(ranked, func(x, y candidate) int { return cmp.Compare(y.size, x.size) })
	return ranked
}

func (a *appeal) askOne(ctx context.Context, c *Consumer, need int64) (freed int64) {
	if ctx.Err() != nil {
		return 0
	}
	e := c.startErrand(a.budget, need)
	if e == nil {
		return 0
	}
	if !e.await(ctx) {
		a.spend(c)
		if !slices.Contains(a.left, e) {
			a.left = append(a.left, e)
		}
		return 0
	}
	if e.err != nil && c.task == a.asker {
		a.failure = fmt.Errorf("%q failed to spill: %w", c.name, e.err)
	}
	if e.err != nil || e.freed == 0 {
		a.spend(c)
	}
	return e.freed
}

func (a *appeal) spend(c *Consumer) {
	if a.spent == nil {
		a.spent = map[*Consumer]bool{}
	}
	a.spent[c] = true
}

// forget makes all worth asking again.
func (a *appeal) forget() { clear(a.spent) }

// anyUnderWay reports whether an errand that was left may have freed something, or may yet.
// It does so once more after the last has ended.
func (a *appeal) anyUnderWay() bool {
	were := len(a.left) > 0
	a.left = slices.DeleteFunc(a.left, (*errand).ended)
	return were
}
