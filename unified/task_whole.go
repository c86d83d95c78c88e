package unified

import "context"

// A Shortage is why a task cannot have all that it asks for just now.
type Shortage struct {
	// Lacking is how many bytes the task would have to give back.
	Lacking int64
	// Share is the most that each active task is granted.
	Share int64
	// Starved says that what the task could have is under half of a fair share.
	Starved bool
	// Owed is [Task.Owed] for the request.
	Owed bool
	// Changed is closed when asking again may have another result.
	Changed <-chan struct{}
	// Err wraps [ErrNoMemory], and names the largest holders.
	Err error
}

// AcquireAll takes n bytes or none. It evicts as Acquire does, but where that would wait or
// grant fewer, it calls remedy with no lock held. If that returns nil it tries again, and
// otherwise returns the error. The task is active throughout, so the others' shares stay lowered.
func (t *Task) AcquireAll(ctx context.Context, n int64, remedy func(Shortage) error) error {
	a := t.account
	a.mu.Lock()
	defer a.unlock()
	if err := t.checkRequest(ctx, n); err != nil || n == 0 {
		return err
	}
	t.adjust(0, +1)
	defer t.adjust(0, -1)
	for {
		o, err := t.makeOffer(ctx, n)
		if err != nil {
			return err
		}
		if o.bytes >= n {
			t.adjust(n, 0)
			return nil
		}
		short := Shortage{
			Lacking: n - o.bytes, Share: o.share, Starved: o.starved, Owed: t.owed(n),
			Changed: a.nextChange(), Err: t.noMemory(n, o.share, o.evictErr),
		}
		if err := a.unlocked(func() error { return remedy(short) }); err != nil {
			return err
		}
		if err := t.checkRequest(ctx, n); err != nil {
			return err
		}
	}
}

// AcquireFree takes n bytes if they are free, not promised to a waiter, and within the
// task's share. It never evicts or waits.
func (t *Task) AcquireFree(n int64) error {
	a := t.account
	a.mu.Lock()
	defer a.unlock()
	if err := t.checkRequest(context.Background(), n); err != nil || n == 0 {
		return err
	}
	share := t.share()
	if n > min(share-t.held, a.spare()) {
		return a.noMemory(t.describe(n, share), nil)
	}
	a.moveBoundary(min(a.boundary, a.limit-a.execution-n))
	t.adjust(n, 0)
	return nil
}

// unlocked needs a.mu, and has it again also if f panics.
func (a *Account) unlocked(f func() error) error {
	a.unlock()
	defer a.mu.Lock()
	return f()
}
