package blockd

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/wake"
	"github.com/blockd/blockd/mmapdisk"
)

const (
	// maxStreams bounds the background's goroutines, of which each directory gets one.
	maxStreams = 5
	// maxSpillPause is the longest that evictions leave a failing disk alone.
	maxSpillPause = time.Second
)

// The spiller moves blocks from memory to disk, in batches (tier_spill_batch.go). Only the
// choice of victims is made by one goroutine at a time. The batches are written side by
// side: one for each directory, and one for whoever cannot wait for the background.
type spiller struct {
	gate    *gate
	table   *table
	memory  *memoryTier
	disk    *mmapdisk.Disk
	log     *slog.Logger
	streams int
	bell    wake.Bell

	freed  atomic.Int64 // bytes, by all evictions so far
	spills atomic.Int64 // blocks that left memory for disk

	slots    wake.Turn // one for each batch
	choosing lockorder.Mutex

	mu       lockorder.Mutex
	idle     []*batch
	underWay int           // batches that may have ids locked
	settled  chan struct{} // closed and replaced when one of those ends
	failure  error         // of the last write
	pause    time.Duration
	retryAt  time.Time
}

func newSpiller(gate *gate, table *table, memory *memoryTier, disk *mmapdisk.Disk, log *slog.Logger, dirs int) *spiller {
	streams := min(dirs, maxStreams)
	sp := &spiller{
		gate: gate, table: table, memory: memory, disk: disk, log: log, streams: streams,
		bell: wake.NewBell(), slots: wake.NewSharedTurn(lockorder.Spill, streams+1), settled: make(chan struct{}),
	}
	sp.choosing.SetRank(lockorder.Victims)
	return sp
}

// headroom is how much memory is kept free while a put might have to wait for a write.
func (sp *spiller) headroom() int64 { return min(sp.memory.limit.Load()/64, 8<<20) }

// needed reports whether half of the headroom is gone.
func (sp *spiller) needed() bool {
	return sp.memory.account.Available() < sp.headroom()/2 && sp.memory.unsaved.bytes.Load() > 0
}

func (sp *spiller) wakeIfNeeded() {
	if sp.needed() {
		sp.bell.Ring()
	}
}

// keepSpilling is one of the streams that run ahead of need, in the background.
func (sp *spiller) keepSpilling() {
	// Close has to wait for a write in any case, and one that cannot be left is cheaper.
	ctx := context.WithoutCancel(sp.gate.ctx)
	for {
		select {
		case <-sp.gate.ctx.Done():
			return
		case <-sp.bell:
		}
		for sp.needed() {
			freed, _ := sp.evictSome(ctx, sp.headroom()/2) // A failed write has been logged.
			if freed == 0 {
				break
			}
		}
	}
}

// makeRoom is the account's [unified.Options.Evict].
func (sp *spiller) makeRoom(ctx context.Context, need int64) (int64, error) {
	want := need
	if sp.memory.unsaved.bytes.Load() > 0 { // There may be a write, so make it worth its while.
		want = max(need, sp.headroom()/2)
	}
	return sp.evict(ctx, need, want)
}

// evictSome is evict for a caller to whom any number of bytes is of use.
func (sp *spiller) evictSome(ctx context.Context, want int64) (int64, error) {
	return sp.evict(ctx, 1, max(want, 1))
}

// evict frees up to about want bytes, or none if it sees that it cannot reach need. It
// returns what all evictions have freed meanwhile, as soon as that is anything.
func (sp *spiller) evict(ctx context.Context, need, want int64) (freed int64, err error) {
	if err := sp.gate.enter(ctx); err != nil {
		return 0, err
	}
	defer sp.gate.leave()
	before := sp.freed.Load()
	if freed := sp.removeExpired(ctx); freed > 0 {
		return freed, nil
	}
	if need > sp.memory.cached.Load() && sp.quiet() { // What can never fit costs no block its place.
		return sp.freed.Load() - before, nil
	}

	// A whole batch may free nothing, if readers pin its victims at the last moment.
	for again := true; again && err == nil && sp.freed.Load() == before; {
		again, err = sp.evictBatch(ctx, need, want, before)
	}
	return sp.freed.Load() - before, err
}

// evictBatch evicts one batch, unless others have freed something since before. If the
// victims are in other batches, it waits for one of those. It reports false if there are none.
func (sp *spiller) evictBatch(ctx context.Context, need, want, before int64) (again bool, err error) {
	if err := sp.slots.Take(ctx); err != nil {
		return false, err
	}
	if sp.freed.Load() != before {
		sp.slots.Give()
		return true, nil
	}
	b := sp.takeBatch()
	settled, mayWrite := sp.outlook()
	if sp.choose(b, need, want, mayWrite) {
		defer sp.finish(b)
		return true, sp.evictChosen(ctx, b)
	}
	sp.giveBatch(b)

	sp.mu.Lock()
	othersBusy, failure := sp.underWay > 0 || sp.settled != settled, sp.failure
	sp.mu.Unlock()
	if !othersBusy {
		return false, failure
	}
	select {
	case <-settled:
		return true, nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

// evictWithoutWaiting is evict for a reader, which must not wait for anybody's write. It does
// nothing if all slots are taken, or if the blocks that should go may have to be written.
func (sp *spiller) evictWithoutWaiting(ctx context.Context, need int64) {
	if sp.memory.unsaved.bytes.Load() > 0 {
		return
	}
	if err := sp.gate.enter(ctx); err != nil {
		return
	}
	defer sp.gate.leave()
	need -= sp.removeExpired(ctx)
	if need <= 0 {
		return
	}
	if !sp.slots.TryTake() {
		return
	}
	b := sp.takeBatch()
	if !sp.choose(b, need, need, false) {
		sp.giveBatch(b)
		return
	}
	defer sp.finish(b)
	_ = sp.evictChosen(ctx, b) // Only a write can fail.
}

// removeExpired lets expired blocks go before any other, and returns about how much
// memory that has freed.
func (sp *spiller) removeExpired(ctx context.Context) int64 {
	if !sp.table.expiryDue(time.Now()) {
		return 0
	}
	before := sp.memory.cached.Load()
	_, _ = sp.table.removeExpired(ctx) // The caller sees for itself that the context has ended.
	return before - sp.memory.cached.Load()
}

// choose fills a batch with victims, and puts it under way, unless it cannot reach need.
func (sp *spiller) choose(b *batch, need, want int64, mayWrite bool) bool {
	sp.choosing.Lock()
	defer sp.choosing.Unlock()
	if !b.lockVictims(need, want, mayWrite) {
		return false
	}
	sp.begin()
	return true
}

// evictChosen saves the victims that need it, takes them out of memory and unlocks them.
func (sp *spiller) evictChosen(ctx context.Context, b *batch) error {
	err := sp.save(ctx, b)
	spilled, freed := b.evict()
	sp.spills.Add(spilled)
	sp.freed.Add(freed)
	return err
}

// save writes a batch's unsaved blocks. After a failure, evictions leave the disk alone
// for a while.
func (sp *spiller) save(ctx context.Context, b *batch) error {
	wrote, err := b.save(ctx)
	if !wrote || err != nil && ctx.Err() != nil {
		return err
	}
	if err != nil {
		sp.log.Error("cannot write blocks to disk", "error", err)
	}
	sp.mu.Lock()
	defer sp.mu.Unlock()
	sp.failure = err
	if err == nil {
		sp.pause = 0
		return nil
	}
	sp.pause = min(2*sp.pause+10*time.Millisecond, maxSpillPause)
	sp.retryAt = time.Now().Add(sp.pause)
	return err
}

// outlook returns the channel that the next batch to end will close, and whether it is
// time to write.
func (sp *spiller) outlook() (settled chan struct{}, mayWrite bool) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	return sp.settled, sp.failure == nil || !time.Now().Before(sp.retryAt)
}

// takeBatch returns an empty batch to the holder of a slot.
func (sp *spiller) takeBatch() *batch {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	last := len(sp.idle) - 1
	if last < 0 {
		return newBatch(sp.table, sp.memory, sp.disk)
	}
	b := sp.idle[last]
	sp.idle = sp.idle[:last]
	return b
}

// giveBatch returns a batch that has no id locked, and its slot.
func (sp *spiller) giveBatch(b *batch) {
	sp.mu.Lock()
	sp.idle = append(sp.idle, b)
	sp.mu.Unlock()
	sp.slots.Give()
}

// begin counts a batch as under way, until finish.
func (sp *spiller) begin() {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	sp.underWay++
}

// finish is giveBatch for a batch that was under way.
func (sp *spiller) finish(b *batch) {
	sp.mu.Lock()
	sp.underWay--
	close(sp.settled)
	sp.settled = make(chan struct{})
	sp.mu.Unlock()
	sp.giveBatch(b)
}

func (sp *spiller) quiet() bool {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	return sp.underWay == 0
}
