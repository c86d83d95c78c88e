package blockd

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/blockd/blockd/internal/backend"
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

	// maxTombstones is how many it takes to give up on the absent directories.
	maxTombstones = 100_000
)

type tombstone struct {
	id    string
	below uint64
	// record, unless zero, is the deleted block's. It stays live until the tombstone is durable,
	// or a crash could leave an earlier version in the absent directory as the only one.
	record mmapdisk.Loc
}

// A deleteLog holds deletes until it is known whether they need tombstones: a
// directory can fail between a delete and its mark.
type deleteLog struct {
	enabled bool // Set by Open, if the store has several directories.

	mu      lockorder.Mutex
	pending []tombstone
}

// wants reports whether the delete of an id or a prefix may need a tombstone.
func (d *deleteLog) wants(name string) bool {
	return d.enabled && (backend.IsData(name) || strings.HasPrefix(name, backend.Kept))
}

func (d *deleteLog) holdsRecords() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(d.pending, func(t tombstone) bool { return t.record != 0 })
}

func (d *deleteLog) add(deletes ...tombstone) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pending = append(d.pending, deletes...)
}

func (d *deleteLog) takeAll() []tombstone {
	d.mu.Lock()
	defer d.mu.Unlock()
	pending := d.pending
	d.pending = nil
	return pending
}

// absentees writes the tombstones for absent directories, and applies them when those return.
type absentees struct {
	table   *table
	disk    *mmapdisk.Disk
	deletes *deleteLog
	log     *slog.Logger

	turn       wake.Turn // guards the count
	tombstones int
}

func newAbsentees(table *table, disk *mmapdisk.Disk, deletes *deleteLog, log *slog.Logger) *absentees {
	return &absentees{table: table, disk: disk, deletes: deletes, log: log, turn: wake.NewTurn(lockorder.Tombstones)}
}

// recordDeletes makes the deletes so far survive the process.
func (a *absentees) recordDeletes(ctx context.Context) error {
	if !a.deletes.enabled {
		return a.disk.Flush(ctx)
	}
	if err := a.turn.Take(ctx); err != nil {
		return err
	}
	defer a.turn.Give()

	pending := a.deletes.takeAll()
	err := a.record(ctx, pending)
	if errors.Is(err, ErrDiskFull) { // The room for the tombstones has to come from somewhere.
		a.deleteRecords(pending)
	}
	if err != nil {
		a.deletes.add(pending...)
	}
	return err
}

// recordOrReclaim is recordDeletes for a caller who holds no lock, and so can have the disk
// make room for the tombstones.
func (a *absentees) recordOrReclaim(ctx context.Context) error {
	err := a.recordDeletes(ctx)
	if !errors.Is(err, ErrDiskFull) || !a.disk.Absent() {
		return err
	}
	space, roomErr := a.disk.Reserve(ctx, 0, 0)
	if roomErr != nil {
		return errors.Join(err, ctx.Err())
	}
	a.disk.Release(space)
	return a.recordDeletes(ctx)
}

// record writes the marks of some deletes and, if a directory is absent, their tombstones.
func (a *absentees) record(ctx context.Context, deletes []tombstone) error {
	if !a.disk.Absent() {
		a.deleteRecords(deletes)
		err := a.disk.Flush(ctx)
		if err != nil || !a.disk.Absent() {
			return err
		}
	}
	for _, t := range deletes {
		if err := a.writeTombstone(ctx, t); err != nil {
			return err
		}
	}
	for _, t := range deletes {
		if err := a.syncTombstone(ctx, t); err != nil {
			return err
		}
	}
	a.deleteRecords(deletes)
	return a.disk.Flush(ctx)
}

func (a *absentees) deleteRecords(deletes []tombstone) {
	for i := range deletes {
		a.disk.Delete(deletes[i].record)
		deletes[i].record = 0
	}
}

// syncTombstone makes a tombstone durable if a record waits for that.
func (a *absentees) syncTombstone(ctx context.Context, t tombstone) error {
	if t.record == 0 {
		return nil
	}
	l, err := a.table.lock(ctx, t.id)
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

func (a *absentees) writeTombstone(ctx context.Context, t tombstone) error {
	if a.tombstones >= maxTombstones {
		return a.giveUp(ctx)
	}
	l, err := a.table.lock(ctx, t.id)
	if err != nil {
		return err
	}
	defer l.unlock()
	old, exists := l.entry()
	if old.Version >= t.below && t.record == 0 { // One that has to be synced may lie on a disk that has failed since.
		return nil
	}
	if err := a.table.writeOwn(ctx, l, t.id, max(t.below, old.Version), nil); err != nil {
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
	return a.clearTombstones(ctx)
}

// replay applies the tombstones while the store opens.
func (a *absentees) replay(ctx context.Context, severalDirs bool) error {
	for _, kind := range []string{deletedID, deletedPrefix} {
		for id, e := range a.table.scan(kind, "") {
			a.tombstones++
			if err := a.apply(ctx, tombstone{id: id, below: e.Version}); err != nil {
				return err
			}
		}
	}
	a.deletes.enabled = severalDirs || a.disk.Absent()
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
func (a *absentees) apply(ctx context.Context, t tombstone) error {
	kind, name := t.id[:1], t.id[1:]
	covered := func(e entry) bool { return e.Version < t.below }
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
