package crashsim

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/faultfs"
)

const (
	// linger is how long after a fault calls may still fail of it. The store pauses
	// before it tries again, and gives a directory five chances.
	linger = 5 * time.Second
	// grace is how long a call may outlast its context: a tick, and a few file calls.
	grace = time.Second + 100*slowestCall
	// patience is the deadline of a caller who does not give up. It must never be reached.
	patience = time.Hour
)

// A fault is an error that the simulation has caused.
type fault struct {
	cause error
	dir   *directory
}

func (f *fault) Error() string { return f.cause.Error() }
func (f *fault) Unwrap() error { return f.cause }

func (d *disks) newFault(call faultfs.Call, cause error) *fault {
	d.sim.note("", "%s %s fails: %v", call.Op, call.Path, cause)
	d.dirOf(call.Path).sick, d.lastFault = true, time.Now()
	d.sim.verdicts.harm = d.sim.now()
	d.sim.measure()
	return &fault{cause, d.dirOf(call.Path)}
}

// meet returns the fault of a file that is harmed for good. It dates from the first
// meeting, after which the store should keep its callers away from the file.
func (d *disks) meet(f *file, call faultfs.Call, cause error) *fault {
	if f.fault == nil {
		f.fault = d.newFault(call, cause)
	}
	return f.fault
}

// faultDuring reports whether a fault came during a call, or lingered when it began.
func (d *disks) faultDuring(c *call) bool { return c.began.Before(d.lastFault.Add(linger)) }

func (d *disks) faultLingers() bool { return time.Since(d.lastFault) < linger }

// A call is one use of the store.
type call struct {
	id, name string
	start    moment
	began    time.Time

	ctx    context.Context
	cancel context.CancelFunc
	hasty  bool // its context may end

	// wantsMemory means that it cannot do without.
	wantsMemory bool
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
	return c
}

// again returns a further call on a reader or a writer, which has the context of the first.
func (s *simulation) again(first *call, name string) *call {
	c := s.begin(first.id, name)
	c.ctx, c.hasty, c.wantsMemory = first.ctx, first.hasty, first.wantsMemory
	return c
}

// judge notes a call's result, and fails the simulation if nothing explains an error. It
// reports whether the call has succeeded in a living process.
func (s *simulation) judge(c *call, err error) (heard bool) {
	s.measure()
	s.note(c.id, "%s: %v", c.name, err)
	if s.disks.dead {
		return false
	}
	if c.ctx != nil {
		if deadline, _ := c.ctx.Deadline(); time.Since(deadline) > grace && time.Since(c.began) > grace {
			s.fail(c.id, "%s outlasted its context by %v", c.name, time.Since(deadline))
		}
	}
	if err != nil && !s.excused(c, err) {
		s.fail(c.id, "%s failed for no reason: %v", c.name, err)
	}
	return err == nil
}

func (c *call) gaveUp(err error) bool {
	return c.hasty && c.ctx.Err() != nil && errors.Is(err, c.ctx.Err())
}

func (s *simulation) excused(c *call, err error) bool {
	var f *fault
	switch {
	case c.gaveUp(err):
		s.counts["a caller gives up"]++
		return true
	case errors.As(err, &f):
		return f.dir.unsyncable || s.disks.faultDuring(c)
	case errors.Is(err, blockd.ErrNoMemory):
		s.counts["memory is short"]++
		return c.wantsMemory && (s.memoryShort.toRefuse > c.start || s.disks.faultDuring(c))
	case errors.Is(err, blockd.ErrDiskFull):
		s.counts["the disk is full"]++
		return s.diskShort.toRefuse > c.start
	}
	return c.name == "open" && s.disks.faultDuring(c)
}
