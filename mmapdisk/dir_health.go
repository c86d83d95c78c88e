package mmapdisk

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"
)

// maxStrikes is how many failures in a row, at growing intervals, get a
// directory set aside.
const maxStrikes = 5

// health is a directory's record of failures.
type health struct {
	trouble error // the latest failure
	strikes int
	retryAt time.Time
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
	if !dir.isAside() && !dir.health.resting(time.Now()) {
		dir.health.trouble, dir.health.strikes = nil, 0
	}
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
	case err == nil, errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded),
		errors.Is(err, ErrClosed), errors.Is(err, ErrCorrupt), outOfDescriptors(err), dir.isAside():
		return err
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	dir.health.strike(err, l.tick)
	if dir.health.strikes == maxStrikes {
		l.setAsideLocked(dir, err)
	}
	return err
}

// setAside stops using a directory, unless it is the last.
func (l *ledger) setAside(failed *dir, cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setAsideLocked(failed, cause)
}

// setAsideLocked is setAside for a caller that holds l.mu.
func (l *ledger) setAsideLocked(failed *dir, cause error) {
	if failed.isAside() {
		return
	}
	failed.health.trouble = cause
	if !slices.ContainsFunc(l.dirs, func(other *dir) bool { return other != failed && !other.isAside() }) {
		return
	}
	l.log.Error("setting a directory aside", "dir", failed.path, "error", cause)
	failed.health.trouble = fmt.Errorf("set aside: %w", cause)
	l.absent.Store(true)
	failed.aside.Store(true)
	for _, s := range l.segments() {
		if s.dir != failed {
			continue
		}
		l.recount(s)
		if l.atRisk(s) {
			l.lost = fmt.Errorf("%s failed with writes that were not synced: %w", failed.path, cause)
		}
	}
	l.tidyBell.Ring()
}

// probeDirs sets aside the directories that have been removed or unmounted.
func (l *ledger) probeDirs() {
	if len(l.dirs) == 1 {
		return
	}
	for _, dir := range l.dirs {
		if dir.isAside() {
			continue
		}
		_, err := dir.fs.Size(identityFile)
		if errors.Is(err, errMissing) {
			l.setAside(dir, err)
		} else {
			_ = l.blame(dir, err) // nobody waits for the answer
		}
	}
}
