package crashsim

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"strings"
	"time"

	"github.com/blockd/blockd/internal/verdict"
)

const (
	// grace is how long a call may outlast its context: a tick, and some file calls.
	grace = time.Second + 100*slowestCall
	// patience is the deadline of a caller who does not give up. It must never be reached.
	patience = time.Hour
)

// A call is one use of the store.
type call struct {
	id, name string
	start    moment
	began    time.Time

	ctx      context.Context
	cancel   context.CancelFunc
	hasty    bool // its context may end
	watchdog *time.Timer

	// wantsMemory means that it cannot do without.
	wantsMemory bool
	// tied means that it needs a certain file, and cannot turn to another directory.
	tied bool
}

func (c *call) gaveUp(err error) bool {
	return c.hasty && c.ctx.Err() != nil && errors.Is(err, c.ctx.Err())
}

func (s *simulation) begin(id, name string) *call {
	s.trace(name, "begins")
	s.measure()
	return &call{id: id, name: name, start: s.now(), began: time.Now()}
}

// beginWaiting begins a call that has a context. The caller cancels that.
func (s *simulation) beginWaiting(id, name string) *call {
	c, timeout := s.begin(id, name), patience
	if c.hasty = oneIn(10); c.hasty {
		timeout = rand.N(oneOf(slowestCall, slowestCall, 5*time.Second))
	}
	c.ctx, c.cancel = context.WithTimeout(context.Background(), timeout)
	if s.settings.overHTTP() {
		c.ctx = verdict.For(c.ctx, &verdict.Call{Caller: verdict.Plain})
	}
	s.watch(c)
	return c
}

// again begins a further call on a reader or a writer, which has the context of the first.
func (s *simulation) again(first *call, name string) *call {
	c := s.begin(first.id, name)
	c.ctx, c.hasty, c.wantsMemory, c.tied = first.ctx, first.hasty, first.wantsMemory, true
	s.watch(c)
	return c
}

// watch sees to it that a call ends with its context.
func (s *simulation) watch(c *call) {
	if !c.hasty {
		return
	}
	deadline, _ := c.ctx.Deadline()
	c.watchdog = time.AfterFunc(max(time.Until(deadline), 0)+grace, func() {
		if !s.over() {
			stacks := make([]byte, 1<<20)
			s.fail(c.id, "%s outlasts its context, among these goroutines:\n%s", c.name, stacks[:runtime.Stack(stacks, true)])
		}
	})
}

// end notes a call's result. It checks that the call has not waited for a hung directory
// for longer than it takes to set that aside.
func (s *simulation) end(c *call, err error) {
	if c.watchdog != nil {
		c.watchdog.Stop()
	}
	s.measure()
	result := "done"
	if err != nil {
		result = strings.ReplaceAll(err.Error(), "\n", "; ")
	}
	s.note(c.id, c.name+": "+result)
	waited := time.Since(c.began)
	if !s.disks.dead && (waited > longestWait || waited > linger && !c.tied) && s.disks.hungIsAside(time.Now()) {
		s.fail(c.id, "%s has waited %v for a directory that should be set aside", c.name, waited)
	}
}

// judge ends a call, and fails the simulation if nothing explains its error. It reports
// whether the call has succeeded in a living process.
func (s *simulation) judge(c *call, err error) (heard bool) {
	s.end(c, err)
	if s.disks.dead {
		return false
	}
	if err != nil && !s.excused(c, err) {
		s.fail(c.id, "%s failed for no reason: %v", c.name, err)
	}
	return err == nil
}
