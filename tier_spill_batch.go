package blockd

import (
	"context"
	"runtime"

	"github.com/blockd/blockd/evict"
	"github.com/blockd/blockd/mmapdisk"
)

// A batch ends at either of these.
const (
	maxBatch      = 1024
	maxBatchBytes = 4 << 20
)

// A batch is blocks that are written or evicted together. Their ids stay locked meanwhile.
// One goroutine uses it at a time.
type batch struct {
	table  *table
	memory *memoryTier
	disk   *mmapdisk.Disk

	blocks  []lockedResident
	victims []evict.Victim // in an eviction, one for each block
	entries []entry        // from save on, each block's as it is now

	// These are kept only to save allocations.
	residents []*resident
	writes    []mmapdisk.Write
	ids       []byte
}

// A lockedResident is a resident with its id's lock.
type lockedResident struct {
	lock     lock
	resident *resident
}

func newBatch(table *table, memory *memoryTier, disk *mmapdisk.Disk) *batch {
	return &batch{table: table, memory: memory, disk: disk, victims: make([]evict.Victim, 0, maxBatch)}
}

func (b *batch) unlock() {
	for _, block := range b.blocks {
		block.lock.unlock()
	}
	b.blocks = b.blocks[:0]
}

// lockVictims fills the batch with about want bytes that the policy names. It takes none
// if it cannot reach need.
func (b *batch) lockVictims(need, want int64, mayWrite bool) bool {
	var found int64
	b.victims = b.memory.policy.Victims(b.victims[:0], want, func(n *evict.Node) bool {
		r := residentAt(n)
		if r.Pinned() {
			return false
		}
		l, ok := b.table.tryLockOwner(r)
		if !ok {
			return false
		}
		if r.unsaved() && !mayWrite {
			l.unlock()
			return false
		}
		b.blocks = append(b.blocks, lockedResident{l, r})
		found += r.cost()
		return true
	})
	if found >= need || len(b.victims) == cap(b.victims) {
		return true
	}
	for i, block := range b.blocks {
		b.giveBack(block, b.victims[i].History)
	}
	b.unlock()
	return false
}

// giveBack returns to the policy a victim that stays in memory.
func (b *batch) giveBack(block lockedResident, history evict.History) {
	b.memory.policy.Add(&block.resident.node, b.memory.key(b.idOf(block.lock)), block.resident.cost(), history)
}

// idOf returns a string that is valid until the next call.
func (b *batch) idOf(l lock) string {
	b.ids = l.writer.AppendID(b.ids[:0])
	return borrowString(b.ids)
}

// evict takes out of memory the victims that are not unsaved, and unlocks all. It follows save.
func (b *batch) evict() (spilled, freed int64) {
	leaving := b.residents[:0]
	for i, block := range b.blocks {
		e, history := b.entries[i], b.victims[i].History
		switch {
		case block.resident.unsaved(): // Its write has failed.
			b.giveBack(block, history)
		case e.level() == MemoryOnly:
			id := b.idOf(block.lock)
			b.memory.policy.Remember(b.memory.key(id), history)
			freed += b.table.remove(block.lock, id, evicted)
		default:
			e.Copy, e.History = nil, uint64(history)
			block.lock.update(e)
			leaving = append(leaving, block.resident)
		}
		block.lock.unlock()
	}
	b.blocks, b.residents = b.blocks[:0], leaving
	return int64(len(leaving)), freed + b.memory.detach(leaving...)
}

// lockOldest fills the batch from the front of the list of unsaved blocks, up to a ticket.
// It passes over ids that are locked, as those in other batches are, and waits for the first
// only if it finds no other.
func (b *batch) lockOldest(ctx context.Context, upTo uint64) error {
	var busy *resident
	var bytes, passed int64
	b.memory.unsaved.walk(upTo, func(r *resident) bool {
		l, ok := b.table.tryLockOwner(r)
		if ok {
			b.blocks = append(b.blocks, lockedResident{l, r})
			bytes += r.cost()
			return len(b.blocks) < maxBatch && bytes < maxBatchBytes
		}
		if busy == nil {
			busy = r
			r.Pin() // This is safe because the index keeps its pin while r is on the list.
		}
		passed++
		return passed <= maxStreams*maxBatch
	})
	if busy == nil {
		return nil
	}
	defer b.memory.unpin(busy)
	if len(b.blocks) > 0 {
		return nil
	}
	l, ok, err := b.table.lockOwner(ctx, busy)
	if !ok {
		runtime.Gosched() // Whoever detached it is about to take it off the list.
		return err
	}
	b.blocks = append(b.blocks, lockedResident{l, busy})
	return nil
}

// save writes the blocks that are unsaved, and reports whether there were any. They stay locked.
func (b *batch) save(ctx context.Context) (wrote bool, err error) {
	b.entries, b.writes, b.ids = b.entries[:0], b.writes[:0], b.ids[:0]
	for _, block := range b.blocks {
		e, _ := block.lock.entry()
		b.entries = append(b.entries, e)
		r := block.resident
		if !r.unsaved() {
			continue
		}
		start := len(b.ids)
		b.ids = block.lock.writer.AppendID(b.ids)
		b.writes = append(b.writes, mmapdisk.Write{Meta: e.meta(b.ids[start:]), Data: r.bytes(), Space: r.space})
	}
	if len(b.writes) == 0 {
		return false, nil
	}

	err = b.disk.Append(ctx, b.writes)
	saved, writes := b.residents[:0], b.writes
	for i, block := range b.blocks {
		if !block.resident.unsaved() {
			continue
		}
		write := &writes[0]
		writes = writes[1:]
		block.resident.space = write.Space
		if write.Loc != 0 {
			e := b.entries[i]
			b.entries[i] = e.savedAt(write.Loc)
			block.lock.update(b.entries[i])
			b.disk.Replace(e.loc(), write.Loc)
			for range block.resident.node.Hits() { // Those reads found no record to count on.
				b.disk.Touch(write.Loc)
			}
			saved = append(saved, block.resident)
		} else { // The failed write may have left a record, which is dead from the next flush on.
			b.table.deletes.note(string(write.ID))
		}
	}
	b.memory.unsaved.remove(saved...)
	b.residents = saved
	return true, err
}
