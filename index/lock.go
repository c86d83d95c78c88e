package index

import (
	"container/list"
	"context"
	"fmt"
)

// Lock returns the Writer of id, present or not. If the id has one already, Lock
// waits its turn, first come first served, until ctx ends or the index closes.
// It consults ctx only if it has to wait.
//
// An id is 1 to [MaxIDLen] bytes.
func (ix *Index) Lock(ctx context.Context, id string) (Writer, error) {
	w, err := ix.enter(id)
	if err != nil {
		return Writer{}, err
	}
	return w.acquire(ctx)
}

// TryLock is like [Index.Lock], but reports false instead of waiting.
func (ix *Index) TryLock(id string) (Writer, bool, error) {
	w, err := ix.enter(id)
	if err != nil {
		return Writer{}, false, err
	}
	w, ok := w.tryAcquire()
	return w, ok, nil
}

// TryLockOwner returns the Writer of the id that c is attached to. It reports
// false if that id has a Writer, c is detached or the index is closed. The caller
// needs no pin, but must keep c's memory from being freed during the call.
func (ix *Index) TryLockOwner(c *Copy) (Writer, bool) {
	w, ok, _ := ix.enterOwner(c)
	if !ok {
		return Writer{}, false
	}
	return w.tryAcquire()
}

// LockOwner waits, as [Index.Lock] does, for the Writer of the id that c is
// attached to. It reports false, and holds nothing, if c is detached by then.
// The caller must hold a pin on c.
func (ix *Index) LockOwner(ctx context.Context, c *Copy) (Writer, bool, error) {
	w, ok, err := ix.enterOwner(c)
	if !ok {
		return Writer{}, false, err
	}
	if w, err = w.acquire(ctx); err != nil {
		return Writer{}, false, err
	}
	if c.owner() != w.ref {
		w.Unlock()
		return Writer{}, false, nil
	}
	return w, true, nil
}

// enter finds or makes id's entry. On success it leaves the shard locked, and the
// caller must go on to acquire or tryAcquire.
func (ix *Index) enter(id string) (Writer, error) {
	if id == "" || len(id) > MaxIDLen {
		return Writer{}, fmt.Errorf("index: id of %d bytes, want 1 to %d", len(id), MaxIDLen)
	}
	h := ix.hash(id)
	s := ix.shard(h)
	s.mu.Lock()
	r, err := ix.findOrAdd(s, h, id)
	if err != nil {
		s.mu.Unlock()
		return Writer{}, err
	}
	return Writer{ix, s, r}, nil
}

func (ix *Index) findOrAdd(s *shard, h hash, id string) (ref, error) {
	if s.closed {
		return noRef, ErrClosed
	}
	t := &s.table
	if r, e := t.find(&ix.pool, h, id); e != nil {
		return r, nil
	}
	if t.full() {
		if err := t.resize(ix, t.grown()); err != nil {
			return noRef, err
		}
	}
	r, err := ix.pool.newEntry(id)
	if err != nil {
		return noRef, err
	}
	t.insert(h, r)
	return r, nil
}

// enterOwner is enter for the id that c is attached to, if there is one.
func (ix *Index) enterOwner(c *Copy) (Writer, bool, error) {
	for {
		s := &ix.shards[c.shard.Load()]
		s.mu.Lock()
		// By now c may have been attached to an id of another shard. If it has
		// not, its owner stays as it is while the lock is held.
		r, closed := c.owner(), s.closed
		if !closed && r != noRef && c.shard.Load() == uint32(s.number) {
			return Writer{ix, s, r}, true, nil
		}
		s.mu.Unlock()
		if closed {
			return Writer{}, false, ErrClosed
		}
		if r == noRef {
			return Writer{}, false, nil
		}
	}
}

// claim takes the write lock if it is free. It needs the shard's lock.
func (w Writer) claim() bool {
	e := w.entry()
	if e.is(locked) {
		return false
	}
	e[atState] |= locked
	w.shard.writers++
	return true
}

// tryAcquire unlocks the shard.
func (w Writer) tryAcquire() (Writer, bool) {
	defer w.shard.mu.Unlock()
	if !w.claim() {
		return Writer{}, false
	}
	return w, true
}

// A waiter is told, under the shard's lock and as it leaves its queue, that it
// has the write lock (nil) or never will.
type waiter chan error

// acquire unlocks the shard.
func (w Writer) acquire(ctx context.Context) (Writer, error) {
	s := w.shard
	if w.claim() {
		s.mu.Unlock()
		return w, nil
	}
	turn := make(waiter, 1)
	place := s.enqueue(w.ref, turn)
	s.mu.Unlock()

	var err error
	select {
	case err = <-turn:
	case <-ctx.Done():
		s.mu.Lock()
		select {
		case err = <-turn: // too late to leave
		default:
			s.dequeue(w.ref, place)
			err = ctx.Err()
		}
		s.mu.Unlock()
	}
	if err != nil {
		return Writer{}, err
	}
	return w, nil
}

func (s *shard) enqueue(r ref, turn waiter) *list.Element {
	if s.queues == nil {
		s.queues = make(map[ref]*list.List)
	}
	if s.queues[r] == nil {
		s.queues[r] = list.New()
	}
	return s.queues[r].PushBack(turn)
}

func (s *shard) dequeue(r ref, place *list.Element) waiter {
	q := s.queues[r]
	if q.Len() == 1 {
		delete(s.queues, r)
	}
	return q.Remove(place).(waiter)
}

// wake tells the first waiter for r, if there is one.
func (s *shard) wake(r ref, err error) bool {
	q := s.queues[r]
	if q != nil {
		s.dequeue(r, q.Front()) <- err
	}
	return q != nil
}

func (s *shard) failWaiters() {
	for r, q := range s.queues {
		for range q.Len() {
			s.wake(r, ErrClosed)
		}
	}
}
