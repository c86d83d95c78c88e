package blockd

import (
	"context"

	"github.com/blockd/blockd/index"
	"github.com/blockd/blockd/internal/lockorder"
)

// A lock is the sole right to change one id. Whoever holds it may write to disk, but
// never waits for memory or for room on disk: making either takes the locks of other ids.
type lock struct{ writer index.Writer }

// lockID waits for an id's lock, whether or not the id has a block.
func lockID(ctx context.Context, ix *index.Index, id string) (lock, error) {
	lockorder.MayWait(lockorder.ID)
	w, err := ix.Lock(ctx, id)
	return lockOf(w, err == nil), err
}

func (t *table) lock(ctx context.Context, id string) (lock, error) { return lockID(ctx, t.index, id) }

// tryLock reports false instead of waiting.
func (t *table) tryLock(id string) (lock, bool, error) {
	w, ok, err := t.index.TryLock(id)
	return lockOf(w, ok), ok, err
}

// lockOwner waits for the lock of the id that a pinned resident belongs to. It reports
// false if the resident is replaced or deleted first.
func (t *table) lockOwner(ctx context.Context, r *resident) (lock, bool, error) {
	lockorder.MayWait(lockorder.ID)
	w, ok, err := t.index.LockOwner(ctx, &r.Copy)
	return lockOf(w, ok), ok, err
}

// tryLockOwner reports false instead of waiting. It needs no pin.
func (t *table) tryLockOwner(r *resident) (lock, bool) {
	w, ok := t.index.TryLockOwner(&r.Copy)
	return lockOf(w, ok), ok
}

func lockOf(w index.Writer, acquired bool) lock {
	if acquired {
		lockorder.Acquired(lockorder.ID)
	}
	return lock{w}
}

func (l lock) unlock() {
	lockorder.Released(lockorder.ID)
	l.writer.Unlock()
}

func (l lock) entry() (entry, bool) {
	b, ok := l.writer.Block()
	return entry(b), ok
}

// set changes the id's entry at one instant. It can fail only if the id has none yet.
func (l lock) set(e entry) error { return l.writer.Set(index.Block(e)) }

// update is set for an id that has an entry.
func (l lock) update(e entry) { _ = l.set(e) }
