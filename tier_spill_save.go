package blockd

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/blockd/blockd/mmapdisk"
)

// maxSpillPause is the longest that evictions leave a failing disk alone.
const maxSpillPause = time.Second

// saveAll writes the blocks that are unsaved now, or later versions of them. They stay
// in memory.
func (sp *spiller) saveAll(ctx context.Context) error {
	upTo := sp.memory.unsaved.latest()
	for {
		more, err := sp.saveSome(ctx, upTo)
		if !more || err != nil {
			return err
		}
	}
}

// saveSome writes one batch of the oldest unsaved blocks, up to a ticket.
func (sp *spiller) saveSome(ctx context.Context, upTo uint64) (more bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	if err := sp.turn.Take(ctx); err != nil {
		return false, err
	}
	defer sp.turn.Give()

	busy := sp.lockOldest(upTo)
	if busy != nil {
		err = sp.awaitLock(ctx, busy)
	}
	err = errors.Join(err, sp.saveBatch(ctx))
	for _, v := range sp.batch {
		v.lock.unlock()
	}
	return busy != nil || len(sp.batch) > 0, err
}

// lockOldest fills the batch from the front of the list, as far as it can without
// waiting. If the very first id is locked, it returns that resident, pinned.
func (sp *spiller) lockOldest(upTo uint64) (busy *resident) {
	var bytes int64
	sp.batch = sp.batch[:0]
	sp.memory.unsaved.walk(upTo, func(r *resident) bool {
		l, ok := sp.table.tryLockOwner(r)
		if !ok {
			if len(sp.batch) == 0 {
				busy = r
				r.Pin() // This is safe because the index keeps its pin while r is on the list.
			}
			return false
		}
		sp.batch = append(sp.batch, lockedResident{l, r})
		bytes += r.cost()
		return len(sp.batch) < maxBatch && bytes < maxBatchBytes
	})
	return busy
}

// awaitLock adds a pinned resident to the batch, unless it is replaced or deleted first.
func (sp *spiller) awaitLock(ctx context.Context, r *resident) error {
	defer sp.memory.unpin(r)
	l, ok, err := sp.table.lockOwner(ctx, r)
	if !ok {
		runtime.Gosched() // Whoever detached it is about to take it off the list.
		return err
	}
	sp.batch = append(sp.batch, lockedResident{l, r})
	return nil
}

// saveBatch writes the unsaved blocks in the batch. They stay locked.
func (sp *spiller) saveBatch(ctx context.Context) error {
	sp.writes, sp.ids = sp.writes[:0], sp.ids[:0]
	for _, v := range sp.batch {
		if !v.resident.unsaved() {
			continue
		}
		e, _ := v.lock.entry()
		start := len(sp.ids)
		sp.ids = v.lock.writer.AppendID(sp.ids)
		sp.writes = append(sp.writes, mmapdisk.Write{Meta: e.meta(sp.ids[start:]), Data: v.resident.bytes(), Space: v.resident.space})
	}
	if len(sp.writes) == 0 {
		return nil
	}

	err := sp.disk.Append(ctx, sp.writes)
	writes := sp.writes
	for _, v := range sp.batch {
		if v.resident.unsaved() {
			sp.finishWrite(v, &writes[0])
			writes = writes[1:]
		}
	}
	switch {
	case err == nil:
		sp.failure, sp.pause = nil, 0
	case ctx.Err() == nil:
		sp.log.Error("cannot write blocks to disk", "error", err)
		sp.pause = min(2*sp.pause+10*time.Millisecond, maxSpillPause)
		sp.failure, sp.retryAt = err, time.Now().Add(sp.pause)
	}
	return err
}

// finishWrite enters what became of one block's write.
func (sp *spiller) finishWrite(v lockedResident, write *mmapdisk.Write) {
	v.resident.space = write.Space
	if write.Loc == 0 {
		return
	}
	e, _ := v.lock.entry()
	v.lock.update(e.savedAt(write.Loc))
	sp.disk.Replace(e.loc(), write.Loc)
	sp.memory.unsaved.remove(v.resident)
}
