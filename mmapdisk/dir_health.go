package mmapdisk

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/blockd/blockd/internal/watched"
)

// maxStrikes is how many failures in a row, at growing intervals, get a
// directory set aside.
const maxStrikes = 5

// health is a directory's record of failures.
type health struct {
	trouble error // the latest failure
	strikes int
	retryAt time.Time
	overdue bool // a call has outlasted watched.Patience, and the log has been told
}

// resting reports whether the directory failed so lately that it is avoided.
func (h *health) resting(now time.Time) bool { return !now.After(h.retryAt) }

// strike notes a failure. Those that come while the directory rests count as one.
func (h *health) strike(err error, tick time.Duration) {
	h.trouble = err
	now := time.Now()
	if h.resting(now) {
		return
	}
	h.strikes = min(h.strikes+1, maxStrikes)
	h.retryAt = now.Add(tick << h.strikes / 8)
}

// recovered notes a successful sync. ledger.mu is held.
func (dir *dir) recovered() {
	if !dir.isAside() && !dir.health.overdue && !dir.health.resting(time.Now()) {
		dir.health.trouble, dir.health.strikes = nil, 0
	}
}

func outOfSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// isFault reports whether a call's error says that something is wrong with the file or
// its disk, as opposed to the caller, the process or the amount of data.
func isFault(err error) bool {
	return err != nil && !watched.Unanswered(err) && !outOfSpace(err) && !outOfDescriptors(err) &&
		!errors.Is(err, ErrClosed) && !errors.Is(err, ErrCorrupt)
}

// blame holds an error, which may be nil, against a directory if it is the
// directory's fault. It returns the error for the caller.
func (l *ledger) blame(dir *dir, err error) error {
	if err == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.blameLocked(dir, err)
}

// blameLocked is blame for a caller that holds l.mu.
func (l *ledger) blameLocked(dir *dir, err error) error {
	switch {
	case outOfSpace(err):
		return fmt.Errorf("%w: %w", ErrFull, err)
	case !isFault(err), dir.isAside():
		return err
	}
	dir.health.strike(err, l.tick)
	if dir.health.strikes == maxStrikes {
		l.setAsideLocked(dir, err)
	}
	return err
}

// setAside stops using a directory until the next Open, unless it is the last.
func (l *ledger) setAside(dir *dir, cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setAsideLocked(dir, cause)
}

// setAsideLocked is setAside for a caller that holds l.mu.
func (l *ledger) setAsideLocked(dir *dir, cause error) {
	if dir.isAside() {
		return
	}
	dir.health.trouble = cause
	if l.hasOtherThan(dir) {
		l.withdraw(dir, failed, cause)
	}
}

// hasOtherThan reports whether another directory is in use. l.mu is held.
func (l *ledger) hasOtherThan(one *dir) bool {
	return slices.ContainsFunc(l.dirs, func(other *dir) bool { return other != one && !other.isAside() })
}

// withdraw takes a directory out of use, and reports what is in doubt by that. l.mu is held.
func (l *ledger) withdraw(dir *dir, to standing, cause error) {
	l.log.Error("setting a directory aside", "dir", dir.path, "error", cause)
	dir.health.trouble = fmt.Errorf("set aside: %w", cause)
	l.absent.Store(true)
	l.withdrawals++
	l.setStanding(dir, to)
	if l.listener != nil {
		l.listener.SetAside()
	}
	l.reportLossOf(dir, cause)
}

// setStanding keeps the accounts in step with a directory's standing. l.mu is held.
func (l *ledger) setStanding(dir *dir, to standing) {
	dir.standing = to
	dir.aside.Store(to != inUse)
	for _, s := range l.segments() {
		if s.dir == dir {
			l.recount(s)
		}
	}
	l.sealerMoved()
	l.sealBell.Ring()
	l.tidyBell.Ring()
}

// probeDirs sets aside the directories that have been removed or unmounted.
func (l *ledger) probeDirs(ctx context.Context) {
	if len(l.dirs) == 1 {
		return
	}
	for _, dir := range l.dirs {
		if dir.isAside() || ctx.Err() != nil {
			continue
		}
		_, err := dir.fs.Size(ctx, identityFile)
		if errors.Is(err, errMissing) {
			l.setAside(dir, err)
		} else {
			_ = l.blame(dir, err) // nobody waits for the answer
		}
	}
}
