package blockd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/blockd/blockd/arena"
	"github.com/blockd/blockd/evict"
	"github.com/blockd/blockd/index"
	"github.com/blockd/blockd/mmapdisk"
)

// A resident is a block's copy in memory. It lies in the arena itself, and is
// freed by whoever drops its last pin.
type resident struct {
	index.Copy
	node evict.Node
	self arena.Span

	// While it is unsaved. These change under the id's lock and the list's.
	older, newer *resident
	ticket       uint64 // zero if it is not on the list
	space        mmapdisk.Space
}

func (r *resident) bytes() []byte { return r.Data.Bytes() }
func (r *resident) cost() int64   { return residentCost(int64(r.Data.Len())) }

func residentCost(size int64) int64 {
	return arena.Footprint(int(size)) + arena.Footprint(residentSize)
}

// storageRegion is the part of a budget in which blocks are safe from tasks.
func storageRegion(limit int64) int64 { return limit / 2 }

// arenaLimit leaves the arena room for slabs that are partly empty.
func arenaLimit(limit int64) int64 { return limit + min(max(limit/4, 256<<10), 8<<20) }

// worthCaching reports whether a block that may go to disk should try memory.
func (s *Store) worthCaching(size int64) bool { return size <= s.limit.Load()/2 }

// An urge says how hard a request for memory tries.
type urge bool

const (
	optional  urge = false // the caller can do without
	essential urge = true
)

// newResident returns a resident with one pin and undefined bytes.
func (s *Store) newResident(ctx context.Context, size int64, how urge) (*resident, error) {
	cost := residentCost(size)
	if err := s.charge(ctx, cost, how); err != nil {
		return nil, err
	}
	data, err := s.allocate(ctx, int(size))
	var self arena.Span
	if err == nil {
		self, err = s.allocate(ctx, residentSize)
	}
	if err != nil {
		s.arena.Free(data)
		s.account.ReleaseStorage(cost)
		return nil, err
	}
	r := residentIn(self)
	r.Data = data
	r.Pin()
	s.counts.residents.Add(1)
	return r, nil
}

func (s *Store) unpin(r *resident) {
	if r.Unpin() {
		s.account.ReleaseStorage(s.destroy(r))
	}
}

// destroy frees a resident, and returns the bytes to release to the account.
func (s *Store) destroy(r *resident) int64 {
	cost := r.cost()
	s.arena.Free(r.Data)
	s.arena.Free(r.self)
	s.counts.residents.Add(-1)
	return cost
}

// detach disposes of a resident that has left the index and the policy.
func (s *Store) detach(r *resident) {
	s.unsaved.remove(r)
	s.disk.Release(r.space)
	s.counts.attached.Add(-1)
	s.counts.cached.Add(-r.cost())
	s.unpin(r)
}

// newBuffer returns scratch memory that counts as storage.
func (s *Store) newBuffer(ctx context.Context, n int, how urge) (arena.Span, error) {
	if err := s.charge(ctx, arena.Footprint(n), how); err != nil {
		return arena.Span{}, err
	}
	span, err := s.allocate(ctx, n)
	if err != nil {
		s.account.ReleaseStorage(arena.Footprint(n))
	}
	return span, err
}

func (s *Store) freeBuffer(span arena.Span) {
	s.arena.Free(span)
	s.account.ReleaseStorage(arena.Footprint(span.Len()))
}

// charge takes n bytes of storage from the account.
func (s *Store) charge(ctx context.Context, n int64, how urge) error {
	defer s.spillAhead()
	if s.account.TryStorage(n) {
		return nil
	}
	for wait := (patience{s: s}); ; {
		err := s.account.AcquireStorage(ctx, n)
		if how == optional || !errors.Is(err, ErrNoMemory) {
			return err
		}
		if u := s.account.Usage(); n > u.Limit-u.Execution || !wait.longer(ctx) {
			return errors.Join(err, ctx.Err())
		}
	}
}

// allocate takes from the arena what the account has granted. Slabs that are
// mostly empty can fill the arena even so, and then more has to be evicted.
func (s *Store) allocate(ctx context.Context, n int) (arena.Span, error) {
	for wait := (patience{s: s}); ; {
		span, err := s.arena.Alloc(n)
		if err != nil && s.closed.Load() {
			return span, ErrClosed
		} else if !errors.Is(err, arena.ErrFull) {
			return span, err
		}
		freed, err := s.evictSome(ctx, max(int64(n), 64<<10))
		if err != nil || freed == 0 && !wait.longer(ctx) {
			stats := s.arena.Stats()
			return span, errors.Join(fmt.Errorf("%w: need %d bytes, and the %d that cannot be evicted are spread over %d",
				ErrNoMemory, n, stats.Allocated, stats.InUse), err, ctx.Err())
		}
	}
}

// patience paces the retries of a request for memory that found nothing to
// evict. Readers may hold their pins for any length of time, so it waits for them
// only briefly. A block on its way into memory will soon be evictable.
type patience struct {
	s      *Store
	waited time.Duration
}

func (p *patience) longer(ctx context.Context) bool {
	limit := 20 * time.Millisecond
	if p.s.counts.residents.Load() > p.s.counts.attached.Load() {
		limit = 2 * time.Second
	}
	return p.upTo(ctx, limit)
}

func (p *patience) upTo(ctx context.Context, limit time.Duration) bool {
	if p.waited >= limit {
		return false
	}
	pause := min(p.waited+100*time.Microsecond, 10*time.Millisecond)
	p.waited += pause
	time.Sleep(pause)
	return ctx.Err() == nil
}

// SetMemory changes Options.Memory, and evicts blocks until they fit. If pinned
// blocks or tasks hold more than the new limit, the error wraps [ErrNoMemory]. The
// limit is in force even then: nothing is granted until use has fallen below it.
func (s *Store) SetMemory(ctx context.Context, limit int64) error {
	return s.resize(ctx, "Memory", limit, func() error {
		s.limit.Store(limit)
		s.policy.SetBudget(limit)
		s.arena.SetLimit(arenaLimit(limit))
		for wait := (patience{s: s}); ; {
			err := s.account.SetLimit(ctx, limit, storageRegion(limit))
			if !errors.Is(err, ErrNoMemory) {
				return err
			}
			if freed, _ := s.evictSome(ctx, limit); freed == 0 && (s.account.Usage().Execution > limit || !wait.longer(ctx)) {
				return err
			}
		}
	})
}

// SetHeapMemory is [Store.SetMemory] for Options.HeapMemory.
func (s *Store) SetHeapMemory(ctx context.Context, limit int64) error {
	return s.resize(ctx, "HeapMemory", limit, func() error { return s.heap.SetLimit(ctx, limit, storageRegion(limit)) })
}

func (s *Store) resize(ctx context.Context, option string, limit int64, apply func() error) error {
	err := s.admit(ctx)
	if limit <= 0 || limit > maxMemory {
		err = fmt.Errorf("%w: it must be 1 to %d", ErrInvalidOption, int64(maxMemory))
	}
	if err == nil {
		err = s.resizing.Acquire(ctx, 1)
	}
	if err == nil {
		err = apply()
		s.resizing.Release(1)
	}
	if err != nil {
		return fmt.Errorf("set %s to %d bytes: %w", option, limit, s.explain(err))
	}
	return nil
}
