package mmapdisk

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/blockd/blockd/internal/wake"
)

const (
	// readersWait is how long a request waits for the readers whose files stand in its way.
	readersWait  = time.Second
	readersPause = 20 * time.Millisecond

	// openSegments is how many a disk may come to have allocated for its wanted room: an
	// active one that is nearly full, and two spares.
	openSegments = 3
)

var errReadersInTheWay = errors.New("blocks that are being read hold the rest")

// A need is the space that a request has yet to allocate.
type need struct {
	bytes  int64
	shared bool // in shared segments, and not in a file of its own
	in     *dir // unless nil, the directory in which its file lies already
}

// Admit fails with [ErrFull] if no compaction or eviction could make room for a block. It
// sets nothing aside and evicts nothing, so it suits a block whose bytes have yet to arrive.
// The caller must hold nothing that [Owner.Claim] waits for.
func (d *Disk) Admit(ctx context.Context, idLength int, size int64) error {
	cost := maxCost(idLength, size)
	if cost <= d.ledger.maxShared {
		if d.ledger.room.Load()-cost >= d.ledger.margin() {
			return nil
		}
		return d.reclaimer.admit(ctx, need{bytes: cost, shared: true})
	}
	return d.reclaimer.admit(ctx, need{bytes: privateSize(cost)})
}

// admit spares a hopeless request the wait, and the disk its evictions.
func (r *reclaimer) admit(ctx context.Context, n need) error {
	for waited := time.Duration(0); ; waited += readersPause {
		err := r.forecast(ctx, n)
		if err != nil {
			r.askOwnerToShed(ctx)
			err = r.forecast(ctx, n)
		}
		if !errors.Is(err, errReadersInTheWay) || waited >= readersWait {
			return err
		}
		if !wake.Sleep(ctx, readersPause) {
			return ctx.Err()
		}
	}
}

// forecast returns nil if some directory has room for a request, or would have once all
// was reclaimed that may be.
func (r *reclaimer) forecast(ctx context.Context, n need) error {
	l := r.ledger
	dirs := l.dirsForNewFiles()
	if n.in != nil {
		dirs = []*dir{n.in}
	}
	var errs []error
	for _, dir := range dirs {
		free, err := r.allocator.freeIn(ctx, dir)
		if err == nil {
			l.mu.Lock()
			err = r.forecastIn(dir, free-filesystemSlack, n)
			l.mu.Unlock()
		}
		if err == nil {
			return nil
		}
		errs = append(errs, err)
	}
	return firstError(errs)
}

// forecastIn is forecast for one directory, which has free bytes. ledger.mu is held.
func (r *reclaimer) forecastIn(dir *dir, free int64, n need) error {
	l := r.ledger
	// Both the limit and the directory's filesystem must allow it.
	underLimit := int64(math.MaxInt64 / 2)
	if limit := r.allocator.limit.Load(); limit > 0 {
		underLimit = limit - l.total.allocated
	}
	bytes := dir.fs.Footprint(n.bytes) + 4096 + max(l.margin()-l.room.Load(), 0)
	if bytes <= min(underLimit, free) {
		return nil
	}
	if !r.evicts {
		return r.forecastCompaction(dir, free, n)
	}

	if !n.shared { // The background takes its share of whatever is evicted.
		segments := int64(openSegments + len(l.dirs) - 1)
		bytes += max(segments*dir.fs.Footprint(l.segmentSize.Load())-l.total.open, 0)
	}
	now, readers := time.Now(), int64(0)
	enough := func(s *segment) bool {
		gain := s.evictable()
		switch {
		case s.canGo(now):
			underLimit += gain
			if s.dir == dir {
				free += gain
			}
		case s.hasReaders():
			readers += gain
		}
		return bytes <= min(underLimit, free)
	}
	// The oldest segments nearly always suffice, so the rest are seldom looked at.
	for e := l.byAge.Front(); e != nil; e = e.Next() {
		if enough(e.Value.(*segment)) {
			return nil
		}
	}
	for _, s := range l.segments() {
		if s.state != full && s.state != retired {
			continue
		}
		if enough(s) {
			return nil
		}
	}
	err := fmt.Errorf("%w: need %s, and eviction could leave no more than %s free", ErrFull, bytesText(bytes), bytesText(min(underLimit, free)))
	if bytes <= min(underLimit, free)+readers {
		return fmt.Errorf("%w; %w", err, errReadersInTheWay)
	}
	return err
}

// forecastCompaction is forecastIn for a disk that does not evict. It errs towards hope,
// since trying loses nothing. ledger.mu is held.
func (r *reclaimer) forecastCompaction(dir *dir, free int64, n need) error {
	l := r.ledger
	kept := l.total.used
	if r.marker.replaced > 0 { // Some of those records die with the next sync.
		kept = 0
	}
	capacity := r.allocator.capped(l.total.allocated + max(free, 0))
	switch {
	case n.bytes+l.margin()+kept <= capacity:
		return nil
	case capacity == r.allocator.limit.Load():
		return fmt.Errorf("%w: need %s, and blocks take %s of the limit of %s", ErrFull, bytesText(n.bytes), bytesText(l.total.used), bytesText(capacity))
	}
	return fmt.Errorf("%w: need %s, and the filesystem of %s has %s free", ErrFull, bytesText(n.bytes), dir.path, bytesText(free+filesystemSlack))
}

// evictable returns what evicting all that it may from a segment would gain. ledger.mu is held.
func (s *segment) evictable() int64 {
	if s.kept == 0 {
		return s.counted.allocated
	}
	return max(s.counted.allocated-s.keptBytes, 0)
}

// A shedder is an [Owner] that may hold records which it no longer needs.
type shedder interface {
	// Shed deletes those, expired ones for instance, and reports whether there were any.
	Shed(ctx context.Context) bool
}

// askOwnerToShed has the records that nobody needs go before any other, and reports whether any did.
func (r *reclaimer) askOwnerToShed(ctx context.Context) bool {
	r.ledger.mu.Lock()
	owner, ok := r.owner.(shedder)
	r.ledger.mu.Unlock()
	if !ok {
		return false
	}
	shed := owner.Shed(ctx)
	if shed {
		_ = r.marker.flush(ctx) // This completes deferred deletes. The next Sync meets a failure again.
	}
	return shed
}
