package crashsim

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/faultfs"
	"github.com/blockd/blockd/internal/verdict"
	"github.com/blockd/blockd/internal/watched"
)

// linger is how long after a fault calls may still fail of it. The store pauses before it
// tries again, and gives a directory five chances.
const linger = 5 * time.Second

// A fault is an error that the simulation has caused.
type fault struct {
	cause error
	dir   *directory
}

func (f *fault) Error() string { return f.cause.Error() }
func (f *fault) Unwrap() error { return f.cause }

func (d *disks) newFault(call faultfs.Call, cause error) *fault {
	d.sim.note("", fmt.Sprintf("%s %s fails: %v", call.Op, call.Path, cause))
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

// excused reports whether something that has happened explains a call's error.
func (s *simulation) excused(c *call, err error) bool {
	var f *fault
	switch {
	case c.name == "open":
		return s.disks.failing.struck
	case c.gaveUp(err):
		s.counts["a caller gives up"]++
		return true
	case errors.As(err, &f):
		return f.dir.unsyncable || s.disks.faultDuring(c)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, verdict.ErrLost): // The store words these itself.
		return s.disks.removed && s.disks.faultDuring(c)
	case errors.Is(err, watched.ErrHung):
		return s.disks.hang.affects(c.began) && (c.tied || !s.disks.hungIsAside(c.began))
	case errors.Is(err, blockd.ErrNoMemory):
		s.counts["memory is short"]++
		return c.wantsMemory && (s.memoryShort.toRefuse > c.start || s.disks.faultDuring(c) || s.disks.hang.affects(c.began))
	case errors.Is(err, blockd.ErrDiskFull):
		s.counts["the disk is full"]++
		return s.diskShort.toRefuse > c.start
	}
	return false
}
