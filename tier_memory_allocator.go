package blockd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/blockd/blockd/arena"
	"github.com/blockd/blockd/internal/lockorder"
)

// The allocator hands out the memory tier's bytes. Puts and reads wait for them here, and
// hold none of the store's locks meanwhile, but for their place inside the gate.
type allocator struct {
	gate    *gate
	memory  *memoryTier
	spiller *spiller
	// volunteers are the tasks' consumers that can be asked for memory.
	volunteers volunteers
}

// A necessity says what a request for memory is worth.
type necessity uint8

const (
	// spare memory is free already.
	spare necessity = iota
	// instant memory can be had without a wait or a write.
	instant
	// optional memory is refused as soon as nothing more can be evicted.
	optional
	// required memory is waited for a little longer, in case readers let go.
	required
)

// newResident returns a resident with one pin and undefined bytes.
func (a *allocator) newResident(ctx context.Context, size int64, need necessity) (*resident, error) {
	cost := residentCost(size)
	if err := a.charge(ctx, cost, need); err != nil {
		return nil, err
	}
	r, err := a.allocateResident(ctx, size, need)
	if err != nil {
		a.memory.account.ReleaseStorage(cost)
	}
	return r, err
}

// allocateResident is newResident once the account has been charged.
func (a *allocator) allocateResident(ctx context.Context, size int64, need necessity) (*resident, error) {
	data, self, err := a.memory.arena.AllocPair(int(size), residentSize)
	if err != nil { // One at a time, they can be evicted for.
		if data, err = a.allocate(ctx, int(size), need); err != nil {
			return nil, err
		}
		if self, err = a.allocate(ctx, residentSize, need); err != nil {
			a.memory.arena.Free(data)
			return nil, err
		}
	}
	r := residentIn(self)
	r.Data = data
	r.Pin()
	a.memory.residents.Add(1)
	return r, nil
}

// trimEvery is by how much the arena may pass its limit while buffers are joined.
const trimEvery = 2 << 20

// join makes a resident of the first size bytes in some buffers, which it frees unless it
// fails. The resident takes over their charge, and each page that it touches follows one
// that they have given back, so a block can be joined in no more memory than its own.
func (a *allocator) join(ctx context.Context, buffers []arena.Span, size int64, need necessity) (*resident, error) {
	m, cost := a.memory, residentCost(size)
	var held int64
	for _, buffer := range buffers {
		held += arena.Footprint(buffer.Len())
	}
	lacking := max(cost-held, 0)
	if err := a.charge(ctx, lacking, need); err != nil {
		return nil, err
	}
	m.lendArena(cost)
	defer m.lendArena(-cost)
	r, err := a.allocateResident(ctx, size, need)
	if err != nil {
		m.account.ReleaseStorage(lacking)
		return nil, err
	}

	rest, untrimmed := r.bytes(), 0
	for _, buffer := range buffers {
		rest = rest[copy(rest, buffer.Bytes()):]
		m.arena.Free(buffer)
		untrimmed += buffer.Len()
		if untrimmed >= trimEvery {
			m.arena.Trim()
			untrimmed = 0
		}
	}
	m.account.ReleaseStorage(held + lacking - cost)
	return r, nil
}

// newBuffer returns scratch memory that counts as storage.
func (a *allocator) newBuffer(ctx context.Context, n int, need necessity) (arena.Span, error) {
	if err := a.charge(ctx, arena.Footprint(n), need); err != nil {
		return arena.Span{}, err
	}
	span, err := a.allocate(ctx, n, need)
	if err != nil {
		a.memory.account.ReleaseStorage(arena.Footprint(n))
	}
	return span, err
}

// charge takes n bytes of storage from the account. If they are not free, it joins the
// account's line. The first in that line runs [spiller.makeRoom], and the rest sleep.
func (a *allocator) charge(ctx context.Context, n int64, need necessity) error {
	lockorder.MayWait(lockorder.Memory)
	account := a.memory.account
	defer a.spiller.wakeIfNeeded()
	if account.TryStorage(n) {
		return nil
	}
	if need < optional {
		return a.chargeAtOnce(ctx, n, need)
	}
	var wait backoff
	temps := appeal{volunteers: &a.volunteers, budget: arenaBudget}
	for {
		err := account.AcquireStorage(ctx, n)
		if need == optional || !errors.Is(err, ErrNoMemory) {
			return err
		}
		u := account.Usage()
		if n <= u.Limit && temps.askTemps(ctx, max(n-account.Available(), 1)) {
			continue
		}
		if n > u.Limit-u.Execution {
			return errors.Join(err, ctx.Err())
		}
		if !a.waitForPins(ctx, &wait) {
			return errors.Join(err, ctx.Err())
		}
	}
}

// chargeAtOnce stays out of the line, whose first may be writing to disk.
func (a *allocator) chargeAtOnce(ctx context.Context, n int64, need necessity) error {
	account := a.memory.account
	if need == instant {
		a.spiller.evictWithoutWaiting(ctx, n-account.Available())
	}
	if !account.TryStorage(n) {
		return ErrNoMemory
	}
	return nil
}

// allocate takes from the arena what the account has granted. Slabs that are
// mostly empty can fill the arena even so, and then more has to be evicted.
func (a *allocator) allocate(ctx context.Context, n int, need necessity) (arena.Span, error) {
	lockorder.MayWait(lockorder.Memory)
	var wait backoff
	for {
		span, err := a.memory.arena.Alloc(n)
		if err != nil && a.gate.closed.Load() {
			return span, ErrClosed
		}
		if !errors.Is(err, arena.ErrFull) {
			return span, err
		}
		if need < optional {
			return span, ErrNoMemory
		}
		freed, err := a.spiller.evictSome(ctx, max(int64(n), 64<<10))
		if err != nil {
			return span, errors.Join(a.fragmented(n), err, ctx.Err())
		}
		if freed > 0 {
			continue
		}
		if !a.waitForPins(ctx, &wait) {
			return span, errors.Join(a.fragmented(n), ctx.Err())
		}
	}
}

func (a *allocator) fragmented(need int) error {
	stats := a.memory.arena.Stats()
	return fmt.Errorf("%w: need %d bytes, and the %d that cannot be evicted are spread over %d",
		ErrNoMemory, need, stats.Allocated, stats.InUse)
}

// setLimit is [Store.SetMemory].
func (a *allocator) setLimit(ctx context.Context, limit int64) error {
	m := a.memory
	m.limit.Store(limit)
	m.policy.SetBudget(limit)
	m.lendArena(0)
	var wait backoff
	tasks := appeal{volunteers: &a.volunteers, budget: arenaBudget}
	for {
		err := m.account.SetLimit(ctx, limit, m.storageRegion(limit))
		if err == nil {
			return a.shrinkArena(ctx, limit)
		}
		if !errors.Is(err, ErrNoMemory) {
			return err
		}
		freed, _ := a.spiller.evictSome(ctx, limit) // The account's error has the cause.
		if freed > 0 {
			continue
		}
		u := m.account.Usage()
		if excess := max(u.Storage+u.Execution-limit, 1); tasks.askTemps(ctx, excess) || tasks.askAbove(ctx, 0, excess) {
			continue
		}
		if u.Execution > limit {
			return err
		}
		if !a.waitForPins(ctx, &wait) {
			return err
		}
	}
}

// shrinkArena evicts until the arena is within a lowered limit too. The blocks that have
// stayed may be spread over slabs that are now mostly empty.
func (a *allocator) shrinkArena(ctx context.Context, limit int64) error {
	for a.memory.arena.Stats().InUse > arenaLimit(limit) {
		freed, err := a.spiller.evictSome(ctx, limit/64)
		if freed == 0 {
			spread := fmt.Errorf("%w: the blocks that cannot be evicted are spread over %d bytes", ErrNoMemory, a.memory.arena.Stats().InUse)
			return errors.Join(spread, err, ctx.Err())
		}
	}
	return nil
}

const (
	// Readers may hold their pins for any length of time, so they are waited for only briefly.
	readersWait = 20 * time.Millisecond
	// A block that is on its way into memory can be evicted soon, so it is waited for longer.
	arrivalsWait = 2 * time.Second
)

// waitForPins pauses a request that found nothing to evict, and reports whether it is
// worth trying again.
func (a *allocator) waitForPins(ctx context.Context, wait *backoff) bool {
	if a.memory.anyDetached() {
		return wait.pause(ctx, arrivalsWait)
	}
	return wait.pause(ctx, readersWait)
}

// A backoff paces the retries of one request.
type backoff struct{ waited time.Duration }

// pause sleeps, for longer each time. It reports false once the pauses have added up
// to limit, or the context has ended.
func (b *backoff) pause(ctx context.Context, limit time.Duration) bool {
	if b.waited >= limit {
		return false
	}
	pause := min(b.waited+100*time.Microsecond, 10*time.Millisecond)
	b.waited += pause
	time.Sleep(pause)
	return ctx.Err() == nil
}
