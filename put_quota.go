package blockd

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/blockd/blockd/internal/backend"
)

// findQuota puts the block under its id's quota, if there is one.
func (p *put) findQuota() {
	q := p.store.table.quotas.of(p.id)
	p.share.quota = q
	if q != nil && q.TTL > 0 && !p.options.HasTTL && !backend.IsHidden(p.id) { // A replica expires by the catalogue.
		p.options.HasTTL, p.options.TTL = true, q.TTL
	}
}

// checkQuota refuses a block that no eviction could make room for.
func (p *put) checkQuota(size int64) error {
	if q := p.share.quota; q != nil && size > q.Size {
		q.refused.Add(1)
		return fmt.Errorf("%w: the block has %d bytes or more, and the whole quota of %q is %d", ErrDiskFull, size, q.Prefix, q.Size)
	}
	return nil
}

// admitToQuota refuses a block that would be refused if it arrived now. It takes nothing.
func (p *put) admitToQuota(ctx context.Context) error {
	if q := p.share.quota; q == nil || q.Evict {
		return nil
	}
	return p.awaitQuota(ctx, p.size, p.share.ask)
}

// reserveQuota makes room in the quota for the bytes that have arrived so far.
func (p *put) reserveQuota(ctx context.Context, arrived int64) error {
	if p.share.quota == nil {
		return nil
	}
	return p.awaitQuota(ctx, arrived, p.share.reserve)
}

// awaitQuota makes room until a request is granted. Where other puts are in the way, it
// waits a little for them to become blocks, which can be evicted.
func (p *put) awaitQuota(ctx context.Context, size int64, request func(size int64, replaced entry) standing) error {
	s := p.store
	var wait backoff
	for {
		old, _ := s.table.index.Get(p.id)
		result := request(size, entry(old))
		if result == granted {
			return nil
		}
		if err := s.gate.admit(ctx); err != nil {
			return err
		}
		if s.table.expiryDue(time.Now()) {
			if n, _ := s.table.removeExpired(ctx); n > 0 { // The next round sees that the context has ended.
				continue
			}
		}
		if result == overdrawn {
			fits, err := s.trimQuota(ctx, p.share.quota, p.id)
			if err != nil {
				return err
			}
			if fits {
				continue
			}
		}
		if result == refused || !wait.pause(ctx, arrivalsWait) {
			return cmp.Or(ctx.Err(), p.share.refusal(size))
		}
	}
}

// trimQuota is [table.evictFrom], after which no earlier version of a victim survives a kill.
func (s *Store) trimQuota(ctx context.Context, q *quota, spared string) (fits bool, err error) {
	fits, unrecorded, err := s.table.evictFrom(ctx, q, spared)
	if err == nil && unrecorded {
		err = s.absentees.recordOrReclaim(ctx)
	}
	return fits, err
}

// lockWithinQuota locks the id once the quota has room for the block. It may lack some by
// now, if the version that was to be replaced has gone.
func (p *put) lockWithinQuota(ctx context.Context) (lock, error) {
	for {
		l, err := p.store.table.lock(ctx, p.id)
		if err != nil || p.share.quota == nil {
			return l, err
		}
		if old, _ := l.entry(); p.share.reserve(p.size, old) == granted {
			return l, nil
		}
		l.unlock()
		if err := p.reserveQuota(ctx, p.size); err != nil {
			return lock{}, err
		}
	}
}

// countInQuota follows the block's publication in the place of old, under the id's lock.
func (p *put) countInQuota(l lock, old entry) {
	t := p.store.table
	if t.quotas.of(p.id) == p.share.quota {
		p.share.settle(entry{Size: p.size}.beyond(old))
		return
	}
	e, _ := l.entry()
	t.countAfresh(l, p.id, old, e) // The quotas have been set since the put began.
	p.share.settle(0, 0)
}
