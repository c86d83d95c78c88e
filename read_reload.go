package blockd

import (
	"context"
	"errors"

	"github.com/blockd/blockd/index"
)

// maxInlineReload is the size of the largest block that its reader brings back
// to memory. Larger ones are left to the background.
const maxInlineReload = 1 << 20

// reload follows the policy's advice to bring a block back. If the block is in
// memory on return, p pins it there. The only error is damage.
func (s *Store) reload(ctx context.Context, id string, p *pin) error {
	switch size := p.entry.Size; {
	case !s.worthCaching(size):
		return nil
	case size <= maxInlineReload:
		return s.reloadNow(ctx, id, p)
	}
	select {
	case s.reloads <- id:
	default:
	}
	return nil
}

func (s *Store) reloadNow(ctx context.Context, id string, p *pin) error {
	r, err := s.copyToMemory(ctx, p, optional)
	if errors.Is(err, ErrCorrupt) {
		return err
	}
	if r != nil {
		p.record.Close()
		p.mem = r
		s.adopt(id, p.entry.Version, r)
	}
	return nil
}

// copyToMemory reads a pinned record into a new resident.
func (s *Store) copyToMemory(ctx context.Context, p *pin, how urge) (*resident, error) {
	r, err := s.newResident(ctx, p.entry.Size, how)
	if err != nil {
		return nil, err
	}
	if err := p.record.ReadAt(ctx, r.bytes(), 0); err != nil {
		s.unpin(r)
		return nil, err
	}
	return r, nil
}

// adopt makes r the copy of a version on disk, unless anything stands in the way.
func (s *Store) adopt(id string, version uint64, r *resident) {
	if s.enter(s.ctx) != nil {
		return
	}
	defer s.leave()
	w, ok, _ := s.index.TryLock(id)
	if !ok {
		return
	}
	l := lock{w}
	defer l.Unlock()
	if old, ok := l.entry(); ok && old.Version == version && old.Copy == nil {
		e := old
		e.Copy = &r.Copy
		l.update(e)
		s.swapCopies(id, old, e)
		s.counts.reloads.Add(1)
	}
}

func (s *Store) keepReloading() {
	label("reload")
	for {
		select {
		case <-s.ctx.Done():
			return
		case id := <-s.reloads:
			s.reloadLater(id)
		}
	}
}

func (s *Store) reloadLater(id string) {
	var p pin
	b, ok := s.index.Pin(id, func(b index.Block) uint64 {
		p.record = s.disk.Pin(entry(b).loc())
		return b.History
	})
	if !ok {
		return
	}
	p.entry, p.mem = entry(b), residentOf(b.Copy)
	defer s.releasePin(&p)
	if p.mem != nil || p.entry.level() != MemoryAndDisk || !s.worthCaching(b.Size) {
		return
	}
	err := p.open(s.ctx, s.options.VerifyAlways)
	if err == nil {
		err = s.reloadNow(s.ctx, id, &p)
	}
	_ = s.readFailed(id, p.entry, err)
}
