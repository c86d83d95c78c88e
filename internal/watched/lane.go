package watched

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/blockd/blockd/internal/lockorder"
)

const (
	// Beat is how often [Dir.Check] has to be called. Calls age by beats and not by the
	// clock, so a process that was suspended does not find all its disks hung.
	Beat = time.Second
	// Patience is the age at which a call counts as hung.
	Patience = 20 * Beat
	// readPatience takes its place for reads once a write has hung, or whoever came to
	// read late would wait for twice as long.
	readPatience = 3 * Beat
	// grace is how long a call may outlast its context before its caller leaves it behind.
	// A healthy disk has answered by then.
	grace = 500 * time.Millisecond
)

var (
	// ErrHung means that the directory has been given up on until it answers again.
	ErrHung = fmt.Errorf("the disk has not answered for %v", Patience)
	// ErrLeftRunning is in the error of a call that goes on without its caller. It may
	// yet take effect, and until it returns it reads the bytes that it was given.
	ErrLeftRunning = errors.New("the call is still running")
)

// A lane runs calls of one kind, reads or writes, which can hang independently.
type lane struct {
	// maxLeft is how many calls may be left running before new ones have to wait. For
	// writes it is 1, so that a late one cannot undo what was written after it.
	maxLeft int

	mu      lockorder.Mutex
	beat    int64
	running []cohort // the oldest first
	left    int
	hung    chan struct{} // closed while callers are turned away
	eased   chan struct{} // if not nil, closed when a call that was left returns
}

// A cohort counts the running calls that began in one beat.
type cohort struct {
	beat  int64
	calls int
}

func newLane(maxLeft int) *lane { return &lane{maxLeft: maxLeft, hung: make(chan struct{})} }

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// begin admits a call, for which end must follow. It returns the call's beat, and a
// channel that is closed if the lane hangs.
func (l *lane) begin(ctx context.Context) (beat int64, hung chan struct{}, err error) {
	l.mu.Lock()
	for l.left >= l.maxLeft && !isClosed(l.hung) {
		if l.eased == nil {
			l.eased = make(chan struct{})
		}
		eased, hung := l.eased, l.hung
		l.mu.Unlock()
		select {
		case <-eased:
		case <-hung:
		case <-ctx.Done():
			return 0, nil, ctx.Err()
		}
		l.mu.Lock()
	}
	defer l.mu.Unlock()
	if isClosed(l.hung) {
		return 0, nil, ErrHung
	}
	if l.left > 0 && ctx.Err() != nil { // A caller with many calls to make gets the grace only once.
		return 0, nil, ctx.Err()
	}
	if n := len(l.running); n == 0 || l.running[n-1].beat != l.beat {
		l.running = append(l.running, cohort{beat: l.beat})
	}
	l.running[len(l.running)-1].calls++
	return l.beat, l.hung, nil
}

func (l *lane) end(beat int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endLocked(beat)
}

func (l *lane) endLocked(beat int64) {
	i := slices.IndexFunc(l.running, func(c cohort) bool { return c.beat == beat })
	l.running[i].calls--
	if l.running[i].calls == 0 {
		l.running = slices.Delete(l.running, i, i+1)
	}
}

// runHere makes a call on the caller's goroutine, which cannot leave it.
func (l *lane) runHere(ctx context.Context, call func() error) error {
	beat, _, err := l.begin(ctx)
	if err != nil {
		return err
	}
	defer l.end(beat)
	return call()
}

// An errand is a call on a goroutine of its own.
type errand struct {
	done chan struct{}
	err  error
	left bool // guarded by the lane's lock
}

// runApart makes a call that the caller leaves behind if its context ends or the lane
// hangs. Then late is given the result, and what call has set is late's to clean up.
func (l *lane) runApart(ctx context.Context, hold *holder, call func() error, late func(error)) error {
	beat, hung, err := l.begin(ctx)
	if err != nil {
		return err
	}
	e := &errand{done: make(chan struct{})}
	go func() {
		e.err = call()
		if l.handOver(e, beat) {
			return
		}
		if late != nil {
			late(e.err)
		}
		_ = hold.release() // Nobody is left to hear of a failure to close.
		l.endLeft(beat)
	}()

	reason := e.await(ctx, hung)
	if reason == nil || !l.leave(e, hold) {
		return e.err
	}
	return fmt.Errorf("%w (%w)", reason, ErrLeftRunning)
}

// await returns nil when the errand is done, or else the reason to leave it.
func (e *errand) await(ctx context.Context, hung chan struct{}) error {
	select {
	case <-e.done:
		return nil
	case <-hung:
		return ErrHung
	case <-ctx.Done():
	}
	timer := time.NewTimer(grace)
	defer timer.Stop()
	select {
	case <-e.done:
		return nil
	case <-timer.C:
		return ctx.Err()
	}
}

// handOver ends an errand whose caller is still waiting, and reports whether it was.
func (l *lane) handOver(e *errand, beat int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.left {
		return false
	}
	l.endLocked(beat)
	close(e.done)
	return true
}

// leave reports false if the errand has ended after all. Otherwise the errand keeps its
// descriptor open from now on, so that the number cannot come to mean another file.
func (l *lane) leave(e *errand, hold *holder) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if isClosed(e.done) {
		return false
	}
	hold.acquire()
	e.left = true
	l.left++
	return true
}

func (l *lane) endLeft(beat int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endLocked(beat)
	l.left--
	if l.eased != nil {
		close(l.eased)
		l.eased = nil
	}
}

// age moves on by a beat, and returns the age of the oldest call, and whether any was left.
func (l *lane) age() (oldest time.Duration, anyLeft bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.beat++
	if len(l.running) > 0 {
		oldest = time.Duration(l.beat-l.running[0].beat) * Beat
	}
	return oldest, l.left > 0
}

func (l *lane) setHung(hung bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case hung == isClosed(l.hung):
	case hung:
		close(l.hung)
	default:
		l.hung = make(chan struct{})
	}
}
