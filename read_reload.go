package blockd

import (
	"context"
	"errors"

	"github.com/blockd/blockd/index"
)

const (
	// maxInlineReload is the size of the largest block that its reader brings back
	// to memory. Larger ones are left to the background, as are those that
	// would have to wait for memory.
	maxInlineReload = 1 << 20
	// maxQueuedReloads is how many may wait for the background. Any more stay on disk.
	maxQueuedReloads = 64
)

// reload follows the policy's advice to bring a block back. If the block is in
// memory on return, p pins it there. The only error is damage.
func (r *reader) reload(ctx context.Context, id string, p *pin) error {
	if !r.memory.worthCaching(p.entry.Size) {
		return nil
	}
	if p.entry.Size <= maxInlineReload {
		err := r.reloadNow(ctx, id, p, instant)
		if err != nil || p.mem != nil {
			return err
		}
	}
	select {
	case r.toReload <- id:
	default:
	}
	return nil
}

func (r *reader) reloadNow(ctx context.Context, id string, p *pin, need necessity) error {
	mem, err := r.copyToMemory(ctx, p, need)
	if errors.Is(err, ErrCorrupt) {
		return err
	}
	if mem != nil {
		p.record.Close()
		p.mem = mem
		r.attach(id, p.entry.Version, mem)
	}
	return nil
}

// copyToMemory reads a pinned record into a new resident.
func (r *reader) copyToMemory(ctx context.Context, p *pin, need necessity) (*resident, error) {
	mem, err := r.allocator.newResident(ctx, p.entry.Size, need)
	if err != nil {
		return nil, err
	}
	if err := p.record.ReadAt(ctx, mem.bytes(), 0); err != nil {
		r.memory.unpin(mem)
		return nil, err
	}
	return mem, nil
}

// attach makes mem the copy of a version on disk. It does nothing if the store is closing,
// the id is locked, or the entry has changed meanwhile.
func (r *reader) attach(id string, version uint64, mem *resident) {
	if closed := r.gate.enter(r.gate.ctx); closed != nil {
		return
	}
	defer r.gate.leave()
	l, ok, _ := r.table.tryLock(id)
	if !ok {
		return
	}
	defer l.unlock()
	old, exists := l.entry()
	if !exists || old.Version != version || old.Copy != nil {
		return
	}
	e := old
	e.Copy = &mem.Copy
	l.update(e)
	r.memory.swap(id, old, e)
	r.reloads.Add(1)
}

// keepReloading brings back the blocks that their readers have left to the background.
func (r *reader) keepReloading() {
	for {
		select {
		case <-r.gate.ctx.Done():
			return
		case id := <-r.toReload:
			r.reloadQueued(r.gate.ctx, id)
		}
	}
}

func (r *reader) reloadQueued(ctx context.Context, id string) {
	var p pin
	b, ok := r.table.index.Pin(id, func(onDisk index.Block) (history uint64) {
		p.record = r.disk.Pin(entry(onDisk).loc())
		return onDisk.History
	})
	if !ok {
		return
	}
	p.entry, p.mem = entry(b), residentOf(b.Copy)
	defer r.release(&p)
	if p.mem != nil || p.entry.level() != MemoryAndDisk || !r.memory.worthCaching(b.Size) {
		return
	}
	err := p.open(ctx, r.verifyAlways)
	if err == nil {
		err = r.reloadNow(ctx, id, &p, optional)
	}
	_ = r.dropIfDamaged(id, p.entry, err) // Nobody is waiting for the block.
}
