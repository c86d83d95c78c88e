package blockd

import (
	"context"
	"log/slog"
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
}

// A deleteLog holds deletes until it is known whether they need tombstones: a
// directory can fail between a delete and its mark.
type deleteLog struct {
	enabled bool // Set by Open, if the store has several directories.

	mu      lockorder.Mutex
	pending []tombstone
}

// note enters the delete of an id or a prefix, if it names blocks that outlast the process.
func (d *deleteLog) note(kind, name string, below uint64) {
	if d.enabled && (backend.IsData(name) || strings.HasPrefix(name, backend.Kept)) {
		d.add(tombstone{kind + name, below})
	}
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
	if err := a.disk.Flush(ctx); err != nil {
		a.deletes.add(pending...)
		return err
	}
	for i, t := range pending {
		if !a.disk.Absent() {
			return nil
		}
		if err := a.writeTombstone(ctx, t); err != nil {
			a.deletes.add(pending[i:]...)
			return err
		}
	}
	return nil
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
	if old.Version >= t.below {
		return nil
	}
	if err := a.table.writeOwn(ctx, l, t.id, t.below, nil); err != nil {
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
			if err := a.apply(ctx, tombstone{id, e.Version}); err != nil {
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
