package blockd

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/evict"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/wake"
	"github.com/blockd/blockd/mmapdisk"
)

// A batch, whose ids stay locked while it is written, ends at either of these.
const (
	maxBatch      = 1024
	maxBatchBytes = 4 << 20
)

// The spiller moves blocks from memory to disk. This file has its evictions, and
// tier_spill_save.go its writes.
type spiller struct {
	gate   *gate
	table  *table
	memory *memoryTier
	disk   *mmapdisk.Disk
	log    *slog.Logger
	bell   wake.Bell

	freed  atomic.Int64 // bytes, by all evictions so far
	spills atomic.Int64 // blocks that left memory for disk

	// turn guards the rest. A Sync takes it too, so that an eviction never
	// finds its victims locked by a batch of ours.
	turn    wake.Turn
	batch   []lockedResident
	victims []evict.Victim // in an eviction, one for each of the batch
	leaving []*resident
	writes  []mmapdisk.Write
	ids     []byte
	failure error // of the last write
	pause   time.Duration
	retryAt time.Time
}

// A lockedResident is a resident with its id's lock.
type lockedResident struct {
	lock     lock
	resident *resident
}

func newSpiller(gate *gate, table *table, memory *memoryTier, disk *mmapdisk.Disk, log *slog.Logger) *spiller {
	return &spiller{
		gate: gate, table: table, memory: memory, disk: disk, log: log,
		bell: wake.NewBell(), turn: wake.NewTurn(lockorder.Spill), victims: make([]evict.Victim, 0, maxBatch),
	}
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

// keepSpilling runs ahead of need, in the background.
func (sp *spiller) keepSpilling() {
	for {
		select {
		case <-sp.gate.ctx.Done():
			return
		case <-sp.bell:
		}
		for sp.needed() {
			freed, _ := sp.evictSome(sp.gate.ctx, sp.headroom()/2) // A failed write has been logged.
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

// evict frees up to about want bytes, or none if it sees that it cannot reach
// need. It returns early if others have made progress while it waited its turn.
func (sp *spiller) evict(ctx context.Context, need, want int64) (freed int64, err error) {
	if err := sp.gate.enter(ctx); err != nil {
		return 0, err
	}
	defer sp.gate.leave()
	if freed := sp.removeExpired(ctx); freed > 0 {
		return freed, nil
	}
	if need > sp.memory.cached.Load() { // What can never fit costs no block its place.
		return 0, nil
	}
	before := sp.freed.Load()
	if err := sp.turn.Take(ctx); err != nil {
		return 0, err
	}
	defer sp.turn.Give()

	// A whole batch may free nothing, if readers pin its victims at the last moment.
	for err == nil && sp.freed.Load() == before {
		mayWrite := sp.failure == nil || !time.Now().Before(sp.retryAt)
		if !sp.chooseVictims(need, want, mayWrite) {
			return 0, sp.failure
		}
		err = sp.evictBatch(ctx)
	}
	return sp.freed.Load() - before, err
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

// evictWithoutWaiting is evict for a reader, which must not wait for anybody's write. It does
// nothing if the turn is taken, or if the blocks that should go may have to be written.
func (sp *spiller) evictWithoutWaiting(ctx context.Context, need int64) {
	if sp.memory.unsaved.bytes.Load() > 0 {
		return
	}
	if err := sp.gate.enter(ctx); err != nil {
		return
	}
	defer sp.gate.leave()
	need -= sp.removeExpired(ctx)
	if need <= 0 || !sp.turn.TryTake() {
		return
	}
	defer sp.turn.Give()
	if sp.chooseVictims(need, need, false) {
		_ = sp.evictBatch(ctx) // Only a write can fail.
	}
}

// chooseVictims fills the batch, unless it cannot reach need.
func (sp *spiller) chooseVictims(need, want int64, mayWrite bool) bool {
	var found int64
	sp.batch = sp.batch[:0]
	sp.victims = sp.memory.policy.Victims(sp.victims[:0], want, func(n *evict.Node) bool {
		r := residentAt(n)
		if r.Pinned() {
			return false
		}
		l, ok := sp.table.tryLockOwner(r)
		if !ok {
			return false
		}
		if r.unsaved() && !mayWrite {
			l.unlock()
			return false
		}
		sp.batch = append(sp.batch, lockedResident{l, r})
		found += r.cost()
		return true
	})
	if found >= need || len(sp.victims) == cap(sp.victims) {
		return true
	}
	for i, v := range sp.batch {
		sp.giveBack(v, sp.victims[i].History)
		v.lock.unlock()
	}
	return false
}

// giveBack returns to the policy a victim that stays in memory.
func (sp *spiller) giveBack(v lockedResident, history evict.History) {
	sp.memory.policy.Add(&v.resident.node, sp.memory.key(sp.idOf(v.lock)), v.resident.cost(), history)
}

// idOf returns a string that is valid until the next call.
func (sp *spiller) idOf(l lock) string {
	sp.ids = l.writer.AppendID(sp.ids[:0])
	return borrowString(sp.ids)
}

// evictBatch saves the victims that need it, takes them out of memory and unlocks them.
func (sp *spiller) evictBatch(ctx context.Context) error {
	err := sp.saveBatch(ctx)
	var freed int64
	sp.leaving = sp.leaving[:0]
	for i, v := range sp.batch {
		history := sp.victims[i].History
		e, _ := v.lock.entry()
		switch {
		case v.resident.unsaved(): // Its write has failed.
			sp.giveBack(v, history)
		case e.level() == MemoryOnly:
			id := sp.idOf(v.lock)
			sp.memory.policy.Remember(sp.memory.key(id), history)
			freed += sp.table.remove(v.lock, id, evicted)
		default:
			e.Copy, e.History = nil, uint64(history)
			v.lock.update(e)
			sp.leaving = append(sp.leaving, v.resident)
		}
		v.lock.unlock()
	}
	sp.spills.Add(int64(len(sp.leaving)))
	freed += sp.memory.detach(sp.leaving...)
	sp.freed.Add(freed)
	return err
}
