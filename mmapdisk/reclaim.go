package mmapdisk

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/internal/wake"
)

// leastGain is the share of garbage below which not even a full disk compacts a segment.
const leastGain = 1.0 / 32

// A reclaimer empties segments, by compaction and eviction: for writers who find the
// disk full, and in the background. Only the holder of its turn does so.
type reclaimer struct {
	ledger    *ledger
	marker    *marker
	remover   *remover
	syncer    *syncer
	sealer    *sealer
	allocator *allocator
	appender  *appender

	evicts      bool
	compactions atomic.Int64

	turn       wake.Turn
	passedOver int // segments in a row in which nothing was evicted; guarded by turn

	// owner is set once, under ledger.mu. Whoever has seen it there may then read it freely.
	owner Owner
}

func (r *reclaimer) setOwner(owner Owner) {
	r.ledger.mu.Lock()
	defer r.ledger.mu.Unlock()
	r.owner = owner
	r.ledger.listener, _ = owner.(lossListener)
	if r.ledger.listener != nil {
		r.ledger.lost = nil // Nothing has been acknowledged to its callers yet.
	}
}

// takeRoom reserves room in shared segments for a user.
func (r *reclaimer) takeRoom(ctx context.Context, cost int64) error {
	return r.retryWhileFull(ctx, need{bytes: cost, shared: true}, func() error {
		return r.allocator.takeOrGrow(ctx, cost, r.ledger.margin(), withinLimit)
	})
}

// createPrivate allocates cost bytes for one record of a user's, which may grow to eventual.
func (r *reclaimer) createPrivate(ctx context.Context, cost, eventual int64) (s *segment, err error) {
	size := privateSize(cost)
	want := request{least: size, most: size, eventual: privateSize(eventual)}
	err = r.allocatePrivate(ctx, need{bytes: want.eventual}, func() (err error) {
		s, err = r.allocator.create(ctx, want)
		return err
	})
	return s, err
}

// extend lengthens a user's private segment, whose file has from bytes.
func (r *reclaimer) extend(ctx context.Context, s *segment, from int64, want request) error {
	rest := need{bytes: max(want.least, want.eventual-from), in: s.dir}
	return r.allocatePrivate(ctx, rest, func() error { return r.allocator.extend(ctx, s, from, want) })
}

// allocatePrivate is retryWhileFull for a private segment, which may only have what is
// left once the margin for compaction has been allocated.
func (r *reclaimer) allocatePrivate(ctx context.Context, n need, allocate func() error) error {
	return r.retryWhileFull(ctx, n, func() error {
		if err := r.allocator.ensureRoom(ctx, r.ledger.margin(), withinLimit); err != nil {
			return err
		}
		return allocate()
	})
}

// retryWhileFull calls try until it stops failing with ErrFull, for as long as there
// is space to reclaim, and that could be enough.
func (r *reclaimer) retryWhileFull(ctx context.Context, n need, try func() error) error {
	for {
		if err := try(); !isFull(err) {
			return err
		}
		if err := r.admit(ctx, n); err != nil {
			return err
		}
		err := r.reclaimUntil(ctx, n, try)
		if !errors.Is(err, errReadersInTheWay) { // Those are waited for without the turn.
			return err
		}
	}
}

// reclaimUntil takes the turn, and makes room step by step until try succeeds.
func (r *reclaimer) reclaimUntil(ctx context.Context, n need, try func() error) error {
	began := time.Now()
	if err := r.turn.Take(ctx); err != nil {
		return err
	}
	defer r.turn.Give()
	for progress := true; ; {
		allocated := r.ledger.totals().allocated
		err := try()
		if !isFull(err) {
			return err
		}
		// Readers and other uploads may have taken what there was to gain.
		if hopeless := cmp.Or(ctx.Err(), r.forecast(ctx, n)); hopeless != nil {
			return hopeless
		}
		if !progress {
			return err
		}
		r.ledger.outwaitSnapshot(began)
		progress = r.reclaim(ctx, allocated)
	}
}

// reclaim takes one step towards more room on a full disk, the cheapest first,
// and reports whether there was one to take. The disk was found full with wasAllocated bytes.
func (r *reclaimer) reclaim(ctx context.Context, wasAllocated int64) bool {
	_ = r.marker.flush(ctx) // completes deferred deletes; the next Sync meets a failure again
	shed := r.askOwnerToShed(ctx)
	r.allocator.retireSpares()
	removed := r.remover.removeRetired(ctx)
	if removed || shed {
		return true
	}
	if r.remover.anyAboutToGo() {
		return wake.Sleep(ctx, time.Millisecond)
	}
	l := r.ledger
	l.mu.Lock()
	total, replaced, owner := l.total, r.marker.replaced, r.owner
	l.mu.Unlock()
	if total.allocated < wasAllocated { // Another goroutine has made room meanwhile.
		return true
	}
	if total.unsealed > 0 { // sealing gives back the unused ends
		return r.sealer.await(ctx, 0) == nil
	}
	if replaced > 0 { // those die when their successors are synced
		err := r.syncer.syncAll(ctx)
		if err == nil && r.marker.countReplaced() < replaced {
			return true
		}
	}
	if owner == nil {
		return false
	}
	return r.compactOrEvict(ctx)
}

func (r *reclaimer) compactOrEvict(ctx context.Context) bool {
	if !r.evicts {
		return r.compactOne(ctx, leastGain)
	}
	// A cache would rather evict than copy much to gain little, once it is full of
	// live records.
	if total := r.ledger.totals(); total.garbage < total.allocated/20 {
		if r.compactOne(ctx, 1.0/4) {
			return true
		}
		if r.evictOne(ctx) {
			return true
		}
	}
	if r.compactOne(ctx, leastGain) {
		return true
	}
	return r.evictOne(ctx)
}

// postpone leaves a segment alone for a while after work on it has failed, unless
// that was for lack of room or time.
func (r *reclaimer) postpone(ctx context.Context, s *segment, err error) {
	if ctx.Err() != nil || isFull(err) {
		return
	}
	l := r.ledger
	l.log.Warn("cannot compact a segment", "file", s.path(), "error", err)
	l.mu.Lock()
	defer l.mu.Unlock()
	s.retryAt = time.Now().Add(l.tick)
}
