package unified

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/blockd/blockd/internal/lockorder"
)

// Options configure an [Account].
type Options struct {
	// Limit is the budget in bytes. A negative one counts as zero.
	Limit int64
	// StorageRegion is how much storage is safe from eviction by tasks. It is
	// clamped to the range from zero to Limit.
	StorageRegion int64
	// Evict frees about need bytes of storage, reports them to
	// [Account.ReleaseStorage] and returns their number; zero with a nil error
	// means that nothing can be evicted now. It is called by one waiter at a
	// time, with no lock held, so it may do I/O. It must return when ctx ends
	// and must not wait for memory from the same account. If it is nil,
	// nothing is ever evicted.
	Evict func(ctx context.Context, need int64) (freed int64, err error)
}

// An Account is one memory budget. It is safe for concurrent use.
type Account struct {
	evict func(context.Context, int64) (int64, error)
	free  atomic.Int64 // spare(), as of the last unlock

	mu            lockorder.Mutex
	limit, region int64
	boundary      int64 // the storage pool's size; execution's is the rest
	storage       int64
	execution     int64
	closed        bool

	line      line
	stopEvict context.CancelFunc // set while Evict runs

	active  map[*Task]struct{}
	changed chan struct{} // closed to wake tasks below their share; nil if none sleeps
}

// NewAccount returns an account with nothing in use.
func NewAccount(o Options) *Account {
	a := &Account{evict: o.Evict, limit: max(o.Limit, 0), active: map[*Task]struct{}{}}
	a.region = min(max(o.StorageRegion, 0), a.limit)
	a.boundary = a.region
	a.free.Store(a.limit)
	return a
}

// TryStorage takes n bytes of storage if they are free and not promised to a
// waiter. It never evicts or waits.
func (a *Account) TryStorage(n int64) bool {
	if n < 0 || n > a.free.Load() {
		return false
	}
	a.mu.Lock()
	ok := !a.closed && n <= a.spare()
	if ok {
		a.takeStorage(n)
	}
	a.unlock()
	return ok
}

// AcquireStorage takes n bytes of storage or none, evicting other storage as
// needed. It fails with [ErrNoMemory] at once if n is more than tasks leave of
// the limit, and later if eviction stops short.
func (a *Account) AcquireStorage(ctx context.Context, n int64) error {
	a.mu.Lock()
	defer a.unlock()
	if err := a.checkRequest(ctx, n); err != nil {
		return err
	}
	if n <= a.spare() {
		a.takeStorage(n)
		return nil
	}
	if !a.couldStore(n) {
		return a.noStorage(n, nil)
	}
	w := a.line.join(n, true)
	defer a.line.leave(w)
	evictErr, err := a.makeRoom(ctx, w, func() int64 {
		if !a.couldStore(n) { // tasks grew or the limit shrank meanwhile
			return 0
		}
		return n - a.unused()
	})
	switch {
	case w.served:
		return nil
	case err != nil:
		return err
	}
	return a.noStorage(n, evictErr)
}

// ReleaseStorage gives back n bytes of storage. It panics if fewer are in use:
// carrying on after a double release would silently break the limit.
func (a *Account) ReleaseStorage(n int64) {
	a.mu.Lock()
	if used := a.storage; n < 0 || n > used {
		a.mu.Unlock()
		panic(fmt.Sprintf("unified: released %d bytes of storage with %d in use", n, used))
	}
	a.storage -= n
	a.wakeTasks()
	a.unlock()
}

// Available returns how many bytes are neither in use nor promised to a waiter. It
// takes no lock.
func (a *Account) Available() int64 { return a.free.Load() }

// SetLimit changes the limit and the storage region, and evicts storage until
// what is in use fits. If pinned storage or tasks keep it from fitting, the
// error wraps [ErrNoMemory]. The new limit stays in force even then, or if ctx
// ends during eviction: nothing more is granted until use has fallen below it.
func (a *Account) SetLimit(ctx context.Context, limit, region int64) error {
	if region < 0 || region > limit {
		return fmt.Errorf("limit %d with storage region %d: want 0 <= region <= limit", limit, region)
	}
	a.mu.Lock()
	defer a.unlock()
	if a.closed {
		return ErrClosed
	}
	a.limit, a.region = limit, region
	a.moveBoundary(region)
	a.wakeTasks()
	if a.unused() >= 0 {
		return nil
	}
	w := a.line.join(0, true)
	defer a.line.leave(w)
	evictErr, err := a.makeRoom(ctx, w, func() int64 { return min(-a.unused(), a.storage) })
	switch {
	case w.served:
		return nil
	case err != nil:
		return err
	}
	return a.noMemory(fmt.Sprintf("%d bytes are in use above the new limit", -a.unused()), evictErr)
}

// Close fails waiting and later requests with [ErrClosed], and cancels the
// context of a running eviction. Releases still work.
func (a *Account) Close() {
	a.mu.Lock()
	defer a.unlock()
	a.closed = true
	if a.stopEvict != nil {
		a.stopEvict()
	}
	for w := a.line.first; w != nil; w = w.next {
		w.bell.Ring()
	}
	a.wakeTasks()
}

// The methods below need a.mu.

// unlock passes on whatever the critical section freed, so that no path can
// forget a waiter.
func (a *Account) unlock() {
	if a.line.first != nil {
		a.serve()
	}
	a.free.Store(max(a.spare(), 0))
	a.mu.Unlock()
}

// unused is negative while more is in use than a lowered limit allows.
func (a *Account) unused() int64 { return a.limit - a.storage - a.execution }

// spare is what a newcomer may take.
func (a *Account) spare() int64 { return a.unused() - a.line.promised }

func (a *Account) couldStore(n int64) bool { return n <= a.limit-a.execution }

func (a *Account) takeStorage(n int64) {
	a.storage += n
	a.boundary = max(a.boundary, a.storage)
}

// moveBoundary goes as near to size as the bytes in use on both sides allow.
func (a *Account) moveBoundary(size int64) {
	a.boundary = max(min(max(size, a.storage), a.limit-a.execution), 0)
}

func (a *Account) checkRequest(ctx context.Context, n int64) error {
	switch {
	case n < 0:
		return fmt.Errorf("request for %d bytes: the size is negative", n)
	case a.closed:
		return ErrClosed
	}
	return ctx.Err()
}
