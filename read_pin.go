package blockd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/blockd/blockd/evict"
	"github.com/blockd/blockd/index"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/heappool"
	"github.com/blockd/blockd/internal/throttle"
	"github.com/blockd/blockd/mmapdisk"
)

// The reader pins blocks for all kinds of reads, and brings back to memory those
// that are read often.
type reader struct {
	gate         *gate
	table        *table
	memory       *memoryTier
	allocator    *allocator
	heap         *heappool.Pool
	disk         *mmapdisk.Disk
	log          *slog.Logger
	verifyAlways bool
	maxPrefetch  int64       // bytes in one call
	toReload     chan string // ids for the background

	hits       hitCounts
	reloads    atomic.Int64
	passedOver streak // of the large blocks that were left in the page cache
}

// A pin keeps one version of a block: in mem, or if that is nil in an open record.
type pin struct {
	entry  entry
	mem    *resident
	record mmapdisk.Record
	// whole says that the reader wants all of the block, and at once.
	whole bool
	// reloadIfRead says that the block is worth bringing back if most of it gets read.
	reloadIfRead bool
}

// open prepares the pin's record for reading.
func (p *pin) open(ctx context.Context, verify bool) (err error) {
	if p.whole {
		err = p.record.OpenWhole(ctx, verify)
	} else {
		err = p.record.Open(ctx, verify)
	}
	if err != nil {
		return err
	}
	if p.record.Version() != p.entry.Version {
		return fmt.Errorf("%w: another record lies in its place", ErrCorrupt)
	}
	return nil
}

func (r *reader) release(p *pin) {
	if p.mem != nil {
		r.memory.unpin(p.mem)
	} else {
		p.record.Close()
	}
}

// pin fills in p for a user's read, and counts it. If it returns nil, release must follow.
func (r *reader) pin(ctx context.Context, id string, p *pin, options []ReadOption) error {
	if err := r.gate.admit(ctx); err != nil {
		return err
	}
	if backend.IsHidden(id) && !backend.IsInside(ctx) {
		return CheckID(id)
	}
	// A value of package typed has no bytes until it has been encoded.
	if err := r.heap.Save(ctx, id); err != nil {
		return err
	}

	var reload bool
	b, ok := r.table.index.Pin(id, func(onDisk index.Block) (history uint64) {
		history, reload = r.pinRecord(p, entry(onDisk))
		return history
	})
	if !ok {
		return r.miss(ctx, id)
	}
	p.entry, p.mem = entry(b), residentOf(b.Copy)
	if p.entry.expired() {
		r.release(p)
		return r.miss(ctx, id)
	}

	r.disk.Touch(p.entry.loc())
	r.table.noteRead(id, p.entry.Version)
	if p.mem != nil {
		r.memory.policy.Touch(&p.mem.node)
		r.hits.mine().memory.Add(1)
		return nil
	}
	if !backend.IsKept(id) {
		r.hits.mine().disk.Add(1)
	}
	err := p.open(ctx, r.verifyAlways || backend.Apply(options).Verify)
	if err == nil && reload {
		err = r.reload(ctx, id, p)
	}
	if err == nil {
		return nil
	}
	defer p.record.Close()
	return r.dropIfDamaged(id, p.entry, err)
}

// pinRecord pins a block that is only on disk, under its shard's lock in the index. It
// returns the block's new history, and the policy's advice on bringing it back.
func (r *reader) pinRecord(p *pin, e entry) (history uint64, reload bool) {
	p.record = r.disk.Pin(e.loc())
	if e.level() == DiskOnly {
		return 0, false
	}
	next, reload := r.memory.policy.Miss(residentCost(e.Size), evict.History(e.History))
	return uint64(next), reload
}

// pinLocked fills in p for the entry of a locked id.
func (r *reader) pinLocked(p *pin, e entry) {
	p.entry, p.mem = e, e.copy()
	if p.mem != nil {
		p.mem.Pin()
	} else {
		p.record = r.disk.Pin(e.loc())
	}
}

// miss counts a read that found no block. Only now is the id checked, because one that
// is found must be valid.
func (r *reader) miss(ctx context.Context, id string) error {
	if err := backend.CheckID(ctx, id); err != nil {
		return err
	}
	if !backend.IsKept(id) {
		r.hits.mine().misses.Add(1)
	}
	r.table.noteMiss(id)
	return r.gate.explainMiss()
}

// dropIfDamaged passes on the result of reading a record. If that was damage, the table
// loses the record first. The caller still has its pin: without that, the record's
// place could be a later version's by now.
func (r *reader) dropIfDamaged(id string, e entry, err error) error {
	if !errors.Is(err, ErrCorrupt) {
		return r.gate.explain(err)
	}
	r.log.Error("a read found damage", "id", backend.Shown(id), "error", err)
	defer throttle.Flush(r.log)
	if closed := r.gate.enter(r.gate.ctx); closed != nil {
		return err
	}
	defer r.gate.leave()
	_ = r.table.loseRecord(r.gate.ctx, id, func(now entry) bool { return now.Disk == e.Disk }) // It fails only at Close.
	return err
}
