package blockd

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"

	"github.com/blockd/blockd/index"
)

const (
	// largeBlock is the size from which finding a block on disk costs nothing beside
	// reading its bytes, which a mapping yields as fast as memory does.
	largeBlock = 256 << 10
	// hotStreak is how often in a row the policy has to name such a block, in the page
	// cache, before it is copied all the same. Only one that outdoes the rest gets so far.
	hotStreak = 3
	// maxInlineReload is the size of the largest block that its reader brings back
	// to memory. Larger ones are left to the background, as are those that
	// would have to wait for memory.
	maxInlineReload = 1 << 20
	// maxQueuedReloads is how many may wait for the background. Any more stay on disk.
	maxQueuedReloads = 64
)

// A streak counts how often in a row one version has come up. Races make it miscount, harmlessly.
type streak struct {
	version atomic.Uint64
	length  atomic.Int64
}

// add returns the streak's new length.
func (s *streak) add(version uint64) int64 {
	if s.version.Swap(version) != version {
		s.length.Store(0)
	}
	return s.length.Add(1)
}

// reload follows the policy's advice to bring a block back, if that pays. If the block is
// in memory on return, p pins it there. The only error is damage.
func (r *reader) reload(ctx context.Context, id string, p *pin) error {
	size := p.entry.Size
	switch {
	case !r.memory.worthCaching(size):
		return nil
	case size >= largeBlock && r.servedAsWell(p):
		return nil
	case size >= largeBlock && !p.whole:
		p.reloadIfRead = true
		return nil
	case size <= maxInlineReload:
		err := r.reloadNow(ctx, id, p, instant)
		if err != nil || p.mem != nil {
			return err
		}
	}
	r.reloadLater(id)
	return nil
}

// servedAsWell reports whether a large block should stay in the page cache. Idle memory is
// no reason to copy it. Where blocks compete for memory, the policy names only those that
// it expects to be read again soon.
func (r *reader) servedAsWell(p *pin) bool {
	limit := r.memory.limit.Load()
	idle := r.memory.cached.Load() < limit-limit/4
	return idle && p.record.Viewable() && !p.record.Cold() && r.passedOver.add(p.entry.Version) < hotStreak
}

func (r *reader) reloadLater(id string) {
	select {
	case r.toReload <- id:
	default:
	}
	// On a busy machine, the block would often be read again before another thread had
	// woken to reload it. This lends the processor, and waits for no disk.
	runtime.Gosched()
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
	p := pin{whole: true}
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
