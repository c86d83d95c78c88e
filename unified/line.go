package unified

import (
	"context"

	"github.com/blockd/blockd/internal/wake"
)

// A waiter is a request that free memory could not cover.
type waiter struct {
	prev, next *waiter
	n          int64
	promised   int64 // its part of line.promised
	storage    bool  // all or nothing, so whoever frees the bytes can hand them over
	served     bool  // they were handed over, and the waiter is out of the line
	bell       wake.Bell
}

// A line holds waiters in order of arrival.
type line struct {
	first, last *waiter
	promised    int64 // the sum of their requests
}

func (l *line) join(n int64, storage bool) *waiter {
	// The cap keeps the sum from overflowing; no real request comes near it.
	const maxPromise = 1 << 62
	w := &waiter{prev: l.last, n: n, storage: storage, bell: wake.NewBell()}
	w.promised = min(n, maxPromise-l.promised)
	if l.last == nil {
		l.first = w
	} else {
		l.last.next = w
	}
	l.last = w
	l.promised += w.promised
	return w
}

func (l *line) leave(w *waiter) {
	if w.served {
		return
	}
	if w.prev == nil {
		l.first = w.next
	} else {
		w.prev.next = w.next
	}
	if w.next == nil {
		l.last = w.prev
	} else {
		w.next.prev = w.prev
	}
	l.promised -= w.promised
}

// The methods below need a.mu.

// serve hands free bytes to the storage requests at the front of the line, and
// wakes the first that is left if its turn has come.
func (a *Account) serve() {
	for w := a.line.first; w != nil && !a.closed; w = a.line.first {
		if !w.storage || w.n > a.unused() {
			if a.stopEvict == nil {
				w.bell.Ring()
			}
			return
		}
		a.line.leave(w)
		a.takeStorage(w.n)
		w.served = true
		w.bell.Ring()
	}
}

// makeRoom waits for w's turn and then evicts until w is served, lacking
// reports no more bytes to evict, or eviction stops yielding, for the reason
// evictErr if it gave one. Unless w is served or err is set, w is first in line
// on return. The lock is dropped while waiting and evicting.
func (a *Account) makeRoom(ctx context.Context, w *waiter, lacking func() int64) (evictErr, err error) {
	for stuck := a.evict == nil; ; {
		a.serve()
		switch {
		case w.served:
			return nil, nil
		case a.closed:
			return nil, ErrClosed
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case a.line.first != w || a.stopEvict != nil:
			a.sleep(ctx, w.bell)
			continue
		}
		need := lacking()
		if need <= 0 || stuck {
			return evictErr, nil
		}
		var freed int64
		freed, evictErr = a.runEvict(ctx, need)
		stuck = freed <= 0 || evictErr != nil
	}
}

func (a *Account) runEvict(ctx context.Context, need int64) (int64, error) {
	ctx, a.stopEvict = context.WithCancel(ctx)
	a.unlock()
	defer func() { // also if Evict panics, for the callers' deferred unlocks
		a.mu.Lock()
		a.stopEvict()
		a.stopEvict = nil
	}()
	return a.evict(ctx, need)
}

func (a *Account) sleep(ctx context.Context, woken <-chan struct{}) {
	a.unlock()
	select {
	case <-woken:
	case <-ctx.Done():
	}
	a.mu.Lock()
}
