package blockd

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"log/slog"
	"strings"
	"sync/atomic"

	"github.com/blockd/blockd/index"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/heappool"
	"github.com/blockd/blockd/internal/verdict"
	"github.com/blockd/blockd/mmapdisk"
)

// The table says what each id holds, and keeps the tiers in step with that. All that
// is known of an id changes under its [lock].
type table struct {
	index   *index.Index
	memory  *memoryTier
	heap    *heappool.Pool
	disk    *mmapdisk.Disk
	deletes *deleteLog
	log     *slog.Logger
	onLoss  *atomic.Pointer[func(id string, how backend.Loss)]
	hidden  *hiddenCount
	quotas  quotaSet
	_       [64]byte // Readers load the fields above, and writers change those below.

	nextVersion        atomic.Uint64
	puts, usersDeletes atomic.Int64 // by callers, and not by the store itself
	removals           [causes]atomic.Int64
	losses             verdict.Log
	unseen             verdict.Log  // the losses that the disk found, and so no reader was told of
	unsavedAgain       atomic.Int64 // counts the blocks in memory that have lost their records
}

func newTable(found *inventory, memory *memoryTier, heap *heappool.Pool, deletes *deleteLog, log *slog.Logger,
	onLoss *atomic.Pointer[func(string, backend.Loss)],
) *table {
	t := &table{
		index: found.index, memory: memory, heap: heap, disk: found.disk, deletes: deletes,
		log: log, onLoss: onLoss, hidden: found.hidden,
	}
	t.nextVersion.Store(t.disk.FirstVersion())
	t.quotas.reads.opened = t.latestVersion()
	t.quotas.addSweeps(found.quotas)
	t.quotas.set(found.quotas)
	return t
}

// get returns the entry of a block that has not expired. It takes no pin.
func (t *table) get(id string) (entry, bool) {
	b, ok := t.index.Get(id)
	return entry(b), ok && !entry(b).expired()
}

// scanPage is small because hundreds of listings can each hold a page of the longest ids.
const scanPage = 64

// scan yields entries page by page, expired ones too. It holds no lock and no pin.
func (t *table) scan(prefix, after string) iter.Seq2[string, entry] {
	return func(yield func(string, entry) bool) {
		var page []index.Item
		last := after
		for {
			page = t.index.Scan(page[:0], prefix, last, scanPage)
			for _, item := range page {
				if !yield(item.ID, entry(item.Block)) {
					return
				}
			}
			if len(page) < scanPage {
				return
			}
			last = page[len(page)-1].ID
		}
	}
}

func (t *table) newVersion() uint64 { return t.nextVersion.Add(1) - 1 }

func (t *table) latestVersion() uint64 { return t.nextVersion.Load() - 1 }

// publish makes a new version the block of a locked id. If it fails, it has deleted the
// version's record, and nothing else has changed. A quota is the caller's to settle.
//
// The version that it replaces leaves the list of unsaved blocks only once the disk has been
// told what became of it, because a Sync relies on that list.
func (t *table) publish(l lock, id string, e entry) error {
	old, exists := l.entry()
	mayHaveRecords := exists && old.level() != MemoryOnly
	if !mayHaveRecords || !t.deletes.couldBeAway(old.since()) {
		e.Flags |= flagRecent
	}
	if err := l.set(e); err != nil {
		t.disk.Delete(e.loc()) // The id had no entry, so this is no earlier version's record.
		return err
	}
	switch {
	case e.level() == MemoryOnly:
		if mayHaveRecords || t.deletes.blind.Load() {
			t.deleteVersions(id, e.Version, old)
		}
	case e.saved():
		t.disk.Replace(old.loc(), e.loc())
	default:
		t.memory.unsaved.add(e.copy(), old.copy())
	}
	t.memory.swap(id, old, e)
	if !exists {
		t.hidden.add(id, 1)
	}
	return nil
}

// writeOwn writes and publishes a small block of the store's own. It may use the room
// that is kept for compaction, because deletes need it and have to work on a full disk.
func (t *table) writeOwn(ctx context.Context, l lock, id string, version uint64, data []byte) error {
	e := entry{Version: version, Size: int64(len(data)), Flags: uint8(DiskOnly)}
	writes := []mmapdisk.Write{{Meta: e.meta([]byte(id)), Data: data}}
	if err := t.disk.Append(ctx, writes); err != nil {
		return err
	}
	return t.publish(l, id, e.savedAt(writes[0].Loc))
}

// A cause says why a block leaves the table.
type cause uint8

const (
	asked cause = iota
	expired
	evicted
	damaged
	causes
)

// remove is the one way in which a block leaves the table. It deletes all earlier
// versions of the locked id too, and returns the bytes of memory that it has freed.
func (t *table) remove(l lock, id string, why cause) (freed int64) {
	e, _ := l.entry()
	t.quotas.noteRemoval(id, e, why) // First, so that a put which finds the id free finds its room too.
	l.writer.Delete()
	t.heap.Drop(id)
	if e.level() != MemoryOnly { // The put of a MemoryOnly block has cleared the disk already.
		t.deleteVersions(id, e.Version+1, e)
	}
	freed = t.memory.swap(id, e, entry{})
	t.hidden.add(id, -1)
	t.removals[why].Add(1)
	switch why {
	case evicted:
		t.reportLoss(id, backend.Evicted)
	case damaged:
		t.reportLoss(id, backend.Damaged)
		if backend.IsData(id) && !e.expired() {
			t.lose(e.Version, e.Version, fmt.Errorf("block %q is damaged or its file is gone", backend.Shown(id)))
		}
	}
	return freed
}

// deleteVersions takes off the disk a locked id's versions below one. The latest of them
// is that of old, which may be the zero entry.
func (t *table) deleteVersions(id string, below uint64, old entry) {
	defer t.deletes.note(id)
	if !t.deletes.wants(id) {
		t.disk.Delete(old.loc())
		return
	}
	d := deletion{tombstone: deletedID + id, below: below, since: old.since()}
	if t.disk.Absent() && t.deletes.couldBeAway(d.since) {
		d.record, d.mustSync = old.loc(), old.Disk != 0
	}
	t.deletes.holdAndMake(d, func() {
		if d.record == 0 {
			t.disk.Delete(old.loc())
		}
	})
}

// lose enters a range of versions in the log of losses. Versions that have yet to be
// given out are no part of it.
func (t *table) lose(first, last uint64, cause error) {
	t.losses.Add(verdict.Loss{Span: verdict.Span{First: first, Last: min(last, t.latestVersion())}, Cause: cause.Error()})
}

// reportLoss tells the cluster, if there is one, that a replica has gone unasked.
func (t *table) reportLoss(id string, how backend.Loss) {
	report := t.onLoss.Load()
	if report != nil && strings.HasPrefix(id, backend.Replica) {
		(*report)(strings.Clone(id), how)
	}
}

// removeIf removes a block that meets a condition. It returns 1 if it did, unless
// the block had expired.
func (t *table) removeIf(ctx context.Context, id string, condition func(entry) bool) (int, error) {
	l, err := t.lock(ctx, id)
	if err != nil {
		return 0, err
	}
	defer l.unlock()
	e, ok := l.entry()
	if !ok || !condition(e) {
		return 0, nil
	}
	if e.expired() {
		t.remove(l, id, expired)
		return 0, nil
	}
	t.remove(l, id, asked)
	return 1, nil
}

func always(entry) bool { return true }

// removeID removes an id's block or its unsaved value, and returns 1 if it had either.
func (t *table) removeID(ctx context.Context, id string) (int, error) {
	n, err := t.removeValue(ctx, id)
	if n > 0 || err != nil {
		return n, err
	}
	return t.removeIf(ctx, id, always)
}

// removePrefix is removeID for all ids with a prefix, one by one.
func (t *table) removePrefix(ctx context.Context, prefix string) (removed int, err error) {
	for v := range t.heap.UnsavedUnder(prefix) {
		n, err := t.removeValue(ctx, v.ID)
		if err != nil {
			return removed, err
		}
		removed += n
	}
	for id := range t.scan(prefix, "") {
		n, err := t.removeIf(ctx, id, always)
		removed += n
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return removed, err
		}
	}
	return removed, nil
}

// removeValue drops a value of package typed that has no block yet, and returns 1 if
// the id had one.
func (t *table) removeValue(ctx context.Context, id string) (int, error) {
	if t.heap.FindUnsaved(id) == nil {
		return 0, nil
	}
	l, err := t.lock(ctx, id)
	if err != nil {
		return 0, err
	}
	defer l.unlock()
	wasUnsaved := t.heap.Drop(id)
	if !wasUnsaved {
		return 0, nil
	}
	return 1, nil
}

// loseRecord gives up on an id's record if it is the damaged one. A copy in
// memory is written again.
func (t *table) loseRecord(ctx context.Context, id string, isDamaged func(entry) bool) error {
	l, err := t.lock(ctx, id)
	if err != nil {
		return err
	}
	defer l.unlock()
	e, ok := l.entry()
	if !ok || !isDamaged(e) {
		return nil
	}
	if e.Copy == nil {
		t.log.Error("this store's copy of a block is lost to damage", "id", backend.Shown(id))
		t.remove(l, id, damaged)
		return nil
	}
	if e.saved() {
		t.memory.unsaved.add(e.copy(), nil)
		t.unsavedAgain.Add(1)
	}
	t.dropRecord(l, e)
	return nil
}

// dropRecord leaves an unsaved block with nothing on disk.
func (t *table) dropRecord(l lock, e entry) {
	l.update(e.savedAt(0))
	t.deleteVersions(l.writer.ID(), e.Version, e)
}

// hiddenCount counts the entries that are not users' blocks.
type hiddenCount struct {
	all      atomic.Int64
	replicas *atomic.Int64
}

// add notes that an id, which may or may not be hidden, has come or gone.
func (h *hiddenCount) add(id string, change int64) {
	if backend.IsHidden(id) {
		h.all.Add(change)
	}
	if strings.HasPrefix(id, backend.Replica) {
		h.replicas.Add(change)
	}
}
