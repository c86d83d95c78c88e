// Package watched makes the calls of package vfs so that a disk that hangs is noticed,
// and does not take its callers with it.
//
// A system call on a file cannot be interrupted. So a call that someone may want to leave
// runs on a goroutine of its own, and its caller returns when its context ends or the
// directory is given up on. Reads and writes are watched apart, because a frozen
// filesystem still serves reads.
package watched

import (
	"context"
	"errors"
	"io"
	"sync/atomic"

	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/vfs"
)

// maxLeftReads bounds the threads that are lost to reads of one directory.
const maxLeftReads = 32

// A Dir is a [vfs.Dir] whose calls take a context.
type Dir struct {
	raw           vfs.Dir
	hold          holder
	reads, writes *lane
	oneOfSeveral  bool
	readsOverdue  bool // as of the last Check

	mu lockorder.Mutex
	// lateFailures are those of syncs that were left running, by file name. The kernel
	// reports a failure only once, so the next sync has to.
	lateFailures map[string]error
}

// NewDir watches raw. Only a directory that is oneOfSeveral is ever given up on, so in
// any other a call whose context cannot end is made directly.
func NewDir(raw vfs.Dir, oneOfSeveral bool) *Dir {
	d := &Dir{
		raw: raw, reads: newLane(maxLeftReads), writes: newLane(1),
		oneOfSeveral: oneOfSeveral, lateFailures: map[string]error{},
	}
	d.hold.init(raw, nil)
	return d
}

// A Pulse says how a directory is doing.
type Pulse uint8

// The pulses.
const (
	// Answering means that no call is overdue, and none was left running.
	Answering Pulse = iota
	// Slow means that a call was left running, and is not overdue yet.
	Slow
	// Hung means that a call has taken longer than Patience.
	Hung
)

// Check ages the running calls by a [Beat]. One goroutine calls it, and TurnAway.
func (d *Dir) Check() Pulse {
	oldestRead, readsLeft := d.reads.age()
	oldestWrite, writesLeft := d.writes.age()
	writesOverdue := oldestWrite > Patience
	d.readsOverdue = oldestRead > Patience || writesOverdue && oldestRead > readPatience
	switch {
	case d.readsOverdue || writesOverdue:
		return Hung
	case readsLeft || writesLeft:
		return Slow
	}
	return Answering
}

// TurnAway says whether writes fail with [ErrHung], those that are under way too. If
// so then reads do as well, for as long as one of them is overdue.
func (d *Dir) TurnAway(hung bool) {
	d.writes.setHung(hung)
	d.reads.setHung(hung && d.readsOverdue)
}

// mayLeave reports whether a call needs a goroutine of its own.
func (d *Dir) mayLeave(ctx context.Context) bool { return d.oneOfSeveral || ctx.Done() != nil }

// run makes a call that has no result but its error.
func (d *Dir) run(ctx context.Context, l *lane, hold *holder, call func() error, late func(error)) error {
	if d.mayLeave(ctx) {
		return l.runApart(ctx, hold, call, late)
	}
	return l.runHere(ctx, call)
}

// fetch makes a call that has a result. If that comes too late, it goes to discard.
func fetch[T any](ctx context.Context, d *Dir, l *lane, hold *holder, call func() (T, error), discard func(T)) (T, error) {
	var result, none T
	err := d.run(ctx, l, hold, func() (err error) {
		result, err = call()
		return err
	}, func(err error) {
		if err == nil && discard != nil {
			discard(result)
		}
	})
	if err != nil {
		return none, err
	}
	return result, nil
}

// List is [vfs.Dir.List].
func (d *Dir) List(ctx context.Context) ([]string, error) {
	return fetch(ctx, d, d.reads, &d.hold, d.raw.List, nil)
}

// Create is [vfs.Dir.Create].
func (d *Dir) Create(ctx context.Context, name string) (*File, error) {
	return d.open(ctx, d.writes, name, d.raw.Create)
}

// Open is [vfs.Dir.Open].
func (d *Dir) Open(ctx context.Context, name string) (*File, error) {
	return d.open(ctx, d.reads, name, d.raw.Open)
}

func (d *Dir) open(ctx context.Context, l *lane, name string, open func(string) (vfs.File, error)) (*File, error) {
	raw, err := fetch(ctx, d, l, &d.hold, func() (vfs.File, error) { return open(name) }, func(late vfs.File) { late.Close() })
	if err != nil {
		return nil, err
	}
	f := &File{raw: raw, dir: d, name: name}
	f.hold.init(raw, &d.hold)
	return f, nil
}

// Size is [vfs.Dir.Size].
func (d *Dir) Size(ctx context.Context, name string) (int64, error) {
	return fetch(ctx, d, d.reads, &d.hold, func() (int64, error) { return d.raw.Size(name) }, nil)
}

// Remove is [vfs.Dir.Remove].
func (d *Dir) Remove(ctx context.Context, name string) error {
	return d.run(ctx, d.writes, &d.hold, func() error { return d.raw.Remove(name) }, nil)
}

// Rename is [vfs.Dir.Rename].
func (d *Dir) Rename(ctx context.Context, from, to string) error {
	return d.run(ctx, d.writes, &d.hold, func() error { return d.raw.Rename(from, to) }, nil)
}

// Sync is [vfs.Dir.Sync].
func (d *Dir) Sync(ctx context.Context) error { return d.sync(ctx, &d.hold, ".", d.raw.Sync) }

func (d *Dir) sync(ctx context.Context, hold *holder, name string, sync func() error) error {
	return d.run(ctx, d.writes, hold, func() error {
		if err := d.takeLateFailure(name); err != nil {
			return err
		}
		return sync()
	}, func(err error) {
		if err != nil {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.lateFailures[name] = err
		}
	})
}

func (d *Dir) takeLateFailure(name string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.lateFailures[name]
	delete(d.lateFailures, name)
	return err
}

// Space is [vfs.Dir.Space].
func (d *Dir) Space(ctx context.Context) (total, free int64, err error) {
	type space struct{ total, free int64 }
	s, err := fetch(ctx, d, d.reads, &d.hold, func() (s space, err error) {
		s.total, s.free, err = d.raw.Space()
		return s, err
	}, nil)
	return s.total, s.free, err
}

// Footprint is [vfs.Dir.Footprint].
func (d *Dir) Footprint(size int64) int64 { return d.raw.Footprint(size) }

// Close unlocks the directory: at once, or else when the last call that was left running
// returns. No other store can open it while a write of this one may still land.
func (d *Dir) Close() error { return d.hold.release() }

// Unanswered reports whether an error means only that the caller did not wait for the
// disk's answer, and so says nothing about the file.
func Unanswered(err error) bool {
	return errors.Is(err, ErrHung) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// A holder closes a file or a directory once its owner and all calls that were left
// running have let go. Those calls hold a file's directory too.
type holder struct {
	closer io.Closer
	parent *holder
	count  atomic.Int32
}

func (h *holder) init(closer io.Closer, parent *holder) {
	h.closer, h.parent = closer, parent
	h.count.Store(1)
}

func (h *holder) acquire() {
	h.count.Add(1)
	if h.parent != nil {
		h.parent.acquire()
	}
}

// release undoes acquire.
func (h *holder) release() error {
	err := h.close()
	if h.parent != nil {
		return errors.Join(err, h.parent.release())
	}
	return err
}

// close is the owner's release.
func (h *holder) close() error {
	if h.count.Add(-1) != 0 {
		return nil
	}
	return h.closer.Close()
}
