package blockd

import (
	"context"
	"errors"
	"log/slog"

	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/wake"
	"github.com/blockd/blockd/mmapdisk"
)

// A delete is a mark in the block's own file, which cannot be made while that
// file's directory is absent. So that the block does not return with the
// directory, the delete is then also written down elsewhere, as a tombstone: an
// empty hidden block whose id is one of these and the deleted id or prefix. It
// covers all versions below its own.
const (
	deletedID     = "\x03"
	deletedPrefix = "\x04"

	// maxTombstones is how many it takes to give up on directories that were absent at Open.
	// One that is set aside later needs none but for the ids that the store had by then.
	maxTombstones = 100_000
	// maxMarkedBytes bounds the memory of the deletes whose marks may not be durable yet.
	maxMarkedBytes = 1 << 20
)

// absentees writes the tombstones for absent directories, and applies them when those return.
type absentees struct {
	table   *table
	disk    *mmapdisk.Disk
	deletes *deleteLog
	log     *slog.Logger

	turn       wake.Turn // guards the rest
	tombstones int
	// marked has deletes that were recorded by their marks alone. Until those are durable,
	// the deletes need tombstones after all if a directory is set aside.
	marked      []deletion
	markedBytes int
	markedSince uint64 // deletes.lastAside when they were last looked at
}

func newAbsentees(table *table, disk *mmapdisk.Disk, deletes *deleteLog, log *slog.Logger) *absentees {
	return &absentees{table: table, disk: disk, deletes: deletes, log: log, turn: wake.NewTurn(lockorder.Tombstones)}
}

// recordDeletes makes the deletes so far survive the process.
func (a *absentees) recordDeletes(ctx context.Context) error {
	upTo := a.deletes.noted.Load()
	record := a.disk.Flush
	if a.deletes.severalDirs {
		record = a.recordPending
	}
	if err := record(ctx); err != nil {
		return err
	}
	raise(&a.deletes.recorded, upTo)
	return nil
}

func (a *absentees) recordPending(ctx context.Context) error {
	if err := a.turn.Take(ctx); err != nil {
		return err
	}
	defer a.turn.Give()
	for {
		takenBack := a.deletes.takenBack.Load()
		if err := a.recordBatch(ctx); err != nil || a.deletes.takenBack.Load() == takenBack {
			return err
		}
	}
}

// recordBatch records the deletes that are held now, and holds them again if that fails.
func (a *absentees) recordBatch(ctx context.Context) error {
	pending := a.deletes.takeAll()
	if aside := a.deletes.lastAside.Load(); aside != a.markedSince {
		pending = append(pending, a.marked...)
		a.marked, a.markedBytes, a.markedSince = nil, 0, aside
	}
	err := a.record(ctx, pending)
	if errors.Is(err, ErrDiskFull) { // The room for the tombstones has to come from somewhere.
		for i := range pending {
			a.deleteRecord(&pending[i])
		}
	}
	if err != nil {
		a.deletes.hold(pending...)
		return err
	}
	a.trimMarked(ctx)
	return nil
}

// trimMarked syncs the disk if that is the only way to forget enough deletes. If it fails,
// the next Sync meets the failure again.
func (a *absentees) trimMarked(ctx context.Context) {
	if a.markedBytes < maxMarkedBytes {
		return
	}
	err := a.disk.Sync(ctx)
	if err == nil && a.deletes.lastAside.Load() == a.markedSince {
		a.marked, a.markedBytes = nil, 0
	}
}

// recordOrReclaim is recordDeletes for a caller who holds no lock, and so can have the disk
// make room for the tombstones.
func (a *absentees) recordOrReclaim(ctx context.Context) error {
	return writeOrReclaim(ctx, a.disk, a.recordDeletes)
}

// record writes the marks of some deletes, and the tombstones of those that need one.
func (a *absentees) record(ctx context.Context, deletions []deletion) error {
	needsTombstone := func(d *deletion) bool { return a.disk.Absent() && a.deletes.couldBeAway(d.since) }
	for i := range deletions {
		if d := &deletions[i]; !needsTombstone(d) && !d.handedBack() {
			a.deleteRecord(d)
		}
	}
	if err := a.disk.Flush(ctx); err != nil {
		return err
	}

	// That may have passed over a directory which has just been set aside.
	var written []*deletion
	for i := range deletions {
		d := &deletions[i]
		if d.handedBack() {
			written = append(written, d)
			continue
		}
		if d.record == 0 && !needsTombstone(d) {
			a.marked = append(a.marked, *d)
			a.markedBytes += len(d.tombstone) + deletionSize
			continue
		}
		if err := a.writeTombstone(ctx, *d); err != nil {
			return err
		}
		written = append(written, d)
	}
	for _, d := range written {
		if err := a.syncTombstone(ctx, *d); err != nil {
			return err
		}
	}
	for _, d := range written {
		a.deleteRecord(d)
	}
	return a.disk.Flush(ctx)
}

func (a *absentees) deleteRecord(d *deletion) {
	a.disk.Delete(d.record)
	d.record = 0
}

// syncTombstone makes a tombstone durable if a record has waited for that.
func (a *absentees) syncTombstone(ctx context.Context, d deletion) error {
	if !d.mustSync {
		return nil
	}
	l, err := a.table.lock(ctx, d.tombstone)
	if err != nil {
		return err
	}
	e, exists := l.entry()
	if !exists { // The absent directories have been given up.
		l.unlock()
		return nil
	}
	record := a.disk.Pin(e.loc())
	defer record.Close()
	l.unlock()
	return record.Sync(ctx)
}

func (a *absentees) writeTombstone(ctx context.Context, d deletion) error {
	// Giving up would take along a directory that was set aside, whose blocks are still served.
	if a.tombstones >= maxTombstones && a.deletes.lastAside.Load() == 0 {
		return a.giveUp(ctx)
	}
	l, err := a.table.lock(ctx, d.tombstone)
	if err != nil {
		return err
	}
	defer l.unlock()
	old, exists := l.entry()
	if old.Version >= d.below && !d.mustSync { // One that has to be synced may lie on a disk that has failed since.
		return nil
	}
	if err := a.table.writeOwn(ctx, l, d.tombstone, max(d.below, old.Version), nil); err != nil {
		return err
	}
	if !exists {
		a.tombstones++
	}
	return nil
}

func (a *absentees) giveUp(ctx context.Context) error {
	a.log.Error("giving up on the absent directories: too many blocks were deleted without them")
	if err := a.disk.ForgetAbsent(); err != nil {
		return err
	}
	a.deletes.blind.Store(false)
	return a.clearTombstones(ctx)
}

// replay applies the tombstones while the store opens.
func (a *absentees) replay(ctx context.Context, severalDirs bool) error {
	for _, kind := range []string{deletedID, deletedPrefix} {
		for id, e := range a.table.scan(kind, "") {
			a.tombstones++
			if err := a.apply(ctx, deletion{tombstone: id, below: e.Version}); err != nil {
				return err
			}
		}
	}
	a.deletes.severalDirs = severalDirs || a.disk.Absent()
	a.deletes.blind.Store(a.disk.Absent())
	return a.dropSpentTombstones(ctx)
}

// dropSpentTombstones drops the tombstones if every directory is back.
func (a *absentees) dropSpentTombstones(ctx context.Context) error {
	if err := a.turn.Take(ctx); err != nil {
		return err
	}
	defer a.turn.Give()
	if a.tombstones == 0 || a.disk.Absent() {
		return nil
	}
	// The tombstones are needed until the marks that stand for them are durable.
	synced := a.disk.Sync(ctx) == nil
	if !synced || a.disk.Absent() {
		return nil
	}
	return a.clearTombstones(ctx)
}

// apply removes the versions that a tombstone covers.
func (a *absentees) apply(ctx context.Context, d deletion) error {
	kind, name := d.tombstone[:1], d.tombstone[1:]
	covered := func(e entry) bool { return e.Version < d.below }
	if kind == deletedID {
		_, err := a.table.removeIf(ctx, name, covered)
		return err
	}
	for id := range a.table.scan(name, "") {
		if _, err := a.table.removeIf(ctx, id, covered); err != nil {
			return err
		}
	}
	return nil
}

func (a *absentees) clearTombstones(ctx context.Context) error {
	for _, kind := range []string{deletedID, deletedPrefix} {
		if _, err := a.table.removePrefix(ctx, kind); err != nil {
			return err
		}
	}
	a.tombstones = 0
	return nil
}
