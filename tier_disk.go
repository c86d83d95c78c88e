package blockd

import (
	"context"
	"errors"
	"time"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/verdict"
	"github.com/blockd/blockd/mmapdisk"
)

// diskOwner is the store's [mmapdisk.Owner]. Through it the disk moves, evicts and gives
// up on the records that the table points to.
type diskOwner struct {
	table     *table
	absentees *absentees
}

func (o diskOwner) Claim(ctx context.Context, id []byte, wait bool) (mmapdisk.Claim, error) {
	if wait {
		l, err := o.table.lock(ctx, borrowString(id))
		if err != nil {
			return nil, err
		}
		return &claim{o.table, l}, nil
	}
	l, ok, err := o.table.tryLock(borrowString(id))
	if !ok {
		return nil, err
	}
	return &claim{o.table, l}, nil
}

func (o diskOwner) Sweep(ctx context.Context, damaged func(mmapdisk.Loc) bool) error {
	isDamaged := func(e entry) bool { return e.Disk != 0 && damaged(e.loc()) }
	for id, e := range o.table.scan("", "") {
		if !isDamaged(e) {
			continue
		}
		if err := o.table.loseRecord(ctx, id, isDamaged); err != nil {
			return err
		}
		o.noteUnseen(e.Version, e.Version)
	}
	return nil
}

// Shed is called before the disk refuses a block or evicts one. It deletes the records
// that have expired, and those that only wait for their tombstones.
func (o diskOwner) Shed(ctx context.Context) bool {
	var expired int
	if o.table.expiryDue(time.Now()) {
		expired, _ = o.table.removeExpired(ctx) // The caller sees for itself that the context has ended.
	}
	if !o.table.deletes.holdsRecords() {
		return expired > 0
	}
	err := o.absentees.recordDeletes(ctx)
	return err == nil || expired > 0
}

// Lost is told that writes with versions from first to last may be gone, so that Sync
// can tell their callers. A last of math.MaxUint64 means all up to now, and so the
// deletes too. It takes only a leaf lock.
func (o diskOwner) Lost(first, last uint64, cause error) {
	o.table.lose(first, last, cause)
	o.noteUnseen(first, last)
}

// noteUnseen leaves the losses among some versions for Close to tell.
func (o diskOwner) noteUnseen(first, last uint64) {
	for _, loss := range o.table.losses.Within(verdict.Span{First: first, Last: last}) {
		o.table.unseen.Add(loss)
	}
}

// SetAside is told when a directory is. Nothing is written there from then on.
func (o diskOwner) SetAside() { o.table.deletes.lastAside.Store(o.table.newVersion()) }

// TakeBack is handed a deleted record that has to outlast the writing of the tombstones.
func (o diskOwner) TakeBack(record mmapdisk.Loc) { o.table.deletes.takeBack(record) }

// writeOrReclaim calls write, which locks ids to write the store's own small blocks, and so cannot
// wait for room. The room kept for those is gone if it lay in a file or a directory that has been
// given up. Then the disk makes more, and write is called again. The caller holds no lock.
func writeOrReclaim(ctx context.Context, disk *mmapdisk.Disk, write func(context.Context) error) error {
	err := write(ctx)
	if !errors.Is(err, ErrDiskFull) {
		return err
	}
	space, _ := disk.Reserve(ctx, 0, 0) // It wants more than write does, so even a failure may have helped.
	disk.Release(space)
	if ctx.Err() != nil {
		return errors.Join(err, ctx.Err())
	}
	return write(ctx)
}

// A claim is an id's lock in the disk's hands.
type claim struct {
	table *table
	lock  lock
}

func (c *claim) Loc() mmapdisk.Loc {
	e, _ := c.lock.entry()
	return e.loc()
}

func (c *claim) Moved(to mmapdisk.Loc) {
	e, _ := c.lock.entry()
	e.Disk = uint64(to)
	c.lock.update(e)
}

func (c *claim) Evict() bool {
	id := c.lock.writer.ID()
	if !backend.IsData(id) {
		return false
	}
	if e, _ := c.lock.entry(); e.stale() { // The record is an earlier version's, so the block stays.
		c.table.dropRecord(c.lock, e)
	} else {
		c.table.remove(c.lock, id, evicted)
	}
	return true
}

func (c *claim) Release() { c.lock.unlock() }
