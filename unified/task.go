package unified

import "context"

// A Task holds execution memory. It is safe for concurrent use, and costs the
// account nothing while it neither holds memory nor asks for any.
type Task struct {
	account *Account
	name    string

	// Guarded by account.mu.
	held   int64
	asking int64 // calls of Acquire under way
	closed bool
}

// NewTask returns a task that holds nothing. The name appears in [Usage] and in
// errors, and need not be unique.
func (a *Account) NewTask(name string) *Task { return &Task{account: a, name: name} }

// Acquire asks for n bytes and may be granted fewer, which is the caller's cue
// to spill. It evicts storage above the storage region, and waits for other
// tasks if it would otherwise be left under half of a fair share.
//
// Granted is zero whenever there is an error. If not one byte can be had, the
// error wraps [ErrNoMemory] and names the largest holders.
func (t *Task) Acquire(ctx context.Context, n int64) (granted int64, err error) {
	a := t.account
	a.mu.Lock()
	defer a.unlock()
	if err := t.checkRequest(ctx, n); err != nil || n == 0 {
		return 0, err
	}
	t.adjust(0, +1)
	defer t.adjust(0, -1)
	for {
		o, err := t.makeOffer(ctx, n)
		switch {
		case err != nil:
			return 0, err
		case o.bytes < n && o.starved:
			a.sleep(ctx, a.nextChange())
			if err := t.checkRequest(ctx, n); err != nil {
				return 0, err
			}
		case o.bytes <= 0:
			return 0, t.noMemory(n, o.share, o.evictErr)
		default:
			t.adjust(o.bytes, 0)
			return o.bytes, nil
		}
	}
}

// Owed reports whether n more bytes would leave the task within its fair share,
// while another task is above its own. They may then be worth waiting for.
func (t *Task) Owed(n int64) bool {
	t.account.mu.Lock()
	defer t.account.mu.Unlock()
	return t.owed(n)
}

// Release gives back n bytes, or all that the task holds if that is less.
func (t *Task) Release(n int64) {
	t.account.mu.Lock()
	defer t.account.unlock()
	t.adjust(-min(max(n, 0), t.held), 0)
}

// Held returns the number of bytes that the task holds.
func (t *Task) Held() int64 {
	t.account.mu.Lock()
	defer t.account.mu.Unlock()
	return t.held
}

// Close releases what the task still holds and returns that number. Its
// requests, waiting or later, fail with [ErrClosed]; one that is in line for
// eviction does so when its turn comes.
func (t *Task) Close() (leaked int64) {
	t.account.mu.Lock()
	defer t.account.unlock()
	t.closed = true
	leaked = t.held
	t.adjust(-leaked, 0)
	t.account.wakeTasks()
	return leaked
}

// The methods below need the account's lock.

// share is the most that each task is granted while this one is active.
func (t *Task) share() int64 {
	a := t.account
	tasks := int64(len(a.active))
	if !t.isActive() {
		tasks++
	}
	return (a.limit - min(a.storage, a.region)) / tasks
}

func (t *Task) owed(n int64) bool {
	share := t.share()
	if n > share-t.held {
		return false
	}
	for other := range t.account.active {
		if other.held > share {
			return true
		}
	}
	return false
}

// An offer is what an active task can have of a request, until the lock is next dropped.
type offer struct {
	bytes    int64 // negative if it holds too much already
	share    int64
	starved  bool // taking it would leave the task under half of a fair share
	evictErr error
}

func (t *Task) makeOffer(ctx context.Context, n int64) (offer, error) {
	room, evictErr, err := t.reclaim(ctx, n)
	if err != nil {
		return offer{}, err
	}
	a := t.account
	o := offer{share: t.share(), evictErr: evictErr}
	o.bytes = min(n, o.share-t.held, room)
	o.starved = t.held+max(o.bytes, 0) < (a.limit-a.boundary)/int64(2*len(a.active))
	return o, nil
}

func (t *Task) checkRequest(ctx context.Context, n int64) error {
	if t.closed {
		return ErrClosed
	}
	return t.account.checkRequest(ctx, n)
}

// reclaim grows the execution pool toward having n bytes free, first from
// storage's free bytes and then by eviction, and returns how many the task may
// take before the lock is next dropped.
func (t *Task) reclaim(ctx context.Context, n int64) (room int64, evictErr, err error) {
	a := t.account
	n = min(n, a.limit)
	lacking := func() int64 {
		if t.closed {
			return 0
		}
		return min(n-a.unused(), a.storage-a.region)
	}
	room = a.spare()
	if room < n && (a.line.first != nil || lacking() > 0) {
		w := a.line.join(n, false)
		defer a.line.leave(w)
		if evictErr, err = a.makeRoom(ctx, w, lacking); err != nil {
			return 0, nil, err
		}
		if t.closed {
			return 0, nil, ErrClosed
		}
		room = a.unused()
	}
	a.moveBoundary(min(a.boundary, a.limit-a.execution-n))
	return room, evictErr, nil
}

// adjust changes the task's holding and its count of requests, and wakes the
// tasks whose shares that may affect.
func (t *Task) adjust(held, asking int64) {
	a := t.account
	was := t.isActive()
	t.held += held
	t.asking += asking
	a.execution += held
	is := t.isActive()
	if is && !was {
		a.active[t] = struct{}{}
	} else if was && !is {
		delete(a.active, t)
	}
	if held < 0 {
		a.moveBoundary(a.boundary) // a lowered limit may have pushed it below storage
	}
	if held < 0 || is != was {
		a.wakeTasks()
	}
}

func (t *Task) isActive() bool { return t.held > 0 || t.asking > 0 }

// nextChange returns the channel that wakeTasks will close.
func (a *Account) nextChange() <-chan struct{} {
	if a.changed == nil {
		a.changed = make(chan struct{})
	}
	return a.changed
}

func (a *Account) wakeTasks() {
	if a.changed != nil {
		close(a.changed)
		a.changed = nil
	}
}
