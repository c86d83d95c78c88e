package unified

import (
	"errors"
	"fmt"
	"strings"
)

// Errors for [errors.Is].
var (
	// ErrNoMemory means that the budget cannot cover a request.
	ErrNoMemory = errors.New("not enough memory")
	// ErrClosed means that the account or the task is closed.
	ErrClosed = errors.New("already closed")
)

// namedHolders is how many tasks an error lists.
const namedHolders = 3

// noStorage needs a.mu.
func (a *Account) noStorage(n int64, evictErr error) error {
	if !a.couldStore(n) {
		return a.noMemory(fmt.Sprintf("need %d bytes and at most %d can be stored", n, max(a.limit-a.execution, 0)), evictErr)
	}
	problem := fmt.Sprintf("need %d bytes, %d are free and no more can be evicted", n, max(a.unused(), 0))
	if evictErr == nil && a.storage > 0 {
		problem += pinned
	}
	return a.noMemory(problem, evictErr)
}

// pinned is why an eviction stops short, unless it fails.
const pinned = ", because open blocks, views or writers pin the memory"

// noMemory says why a task cannot have n more bytes after evicting. It needs the account's lock.
func (t *Task) noMemory(n, share int64, evictErr error) error {
	a, problem := t.account, t.describe(n, share)
	switch {
	case n <= a.unused() || a.storage == 0 || evictErr != nil:
	case a.storage > a.region:
		problem += "; no more can be evicted" + pinned
	default:
		problem += fmt.Sprintf("; tasks cannot evict the first %d bytes of storage, such as cached or open blocks", a.region)
	}
	return a.noMemory(problem, evictErr)
}

func (t *Task) describe(n, share int64) string {
	return fmt.Sprintf("task %q needs %d bytes and holds %d of a share of %d", t.name, n, t.held, share)
}

// noMemory says where the budget went. It needs a.mu.
func (a *Account) noMemory(problem string, evictErr error) error {
	var b strings.Builder
	fmt.Fprintf(&b, "%s; limit %d, storage holds %d, tasks hold %d", problem, a.limit, a.storage, a.execution)
	for i, t := range a.holders() {
		if i == namedHolders || t.Held == 0 {
			break
		}
		fmt.Fprintf(&b, ", %d by %q", t.Held, t.Name)
	}
	if evictErr != nil {
		return fmt.Errorf("%w: %s; eviction failed: %w", ErrNoMemory, &b, evictErr)
	}
	return fmt.Errorf("%w: %s", ErrNoMemory, &b)
}
