package blockd

import (
	"context"
	"strings"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/mmapdisk"
)

// diskOwner lets the disk move, evict and give up on the store's records.
type diskOwner struct{ *Store }

func (o diskOwner) Claim(ctx context.Context, id []byte, wait bool) (mmapdisk.Claim, error) {
	w, ok, err := o.index.TryLock(borrowString(id))
	if err == nil && !ok && wait {
		w, err = o.index.Lock(ctx, borrowString(id))
		ok = err == nil
	}
	if !ok {
		return nil, err
	}
	return &claim{o.Store, lock{w}}, nil
}

func (o diskOwner) Sweep(ctx context.Context, damaged func(mmapdisk.Loc) bool) error {
	isDamaged := func(e entry) bool { return e.Disk != 0 && damaged(e.loc()) }
	for id, e := range o.scan("", "") {
		if isDamaged(e) {
			if err := o.loseRecord(ctx, id, isDamaged); err != nil {
				return err
			}
		}
	}
	return nil
}

// loseRecord gives up on an id's record if it is the damaged one. A copy in
// memory is written again.
func (s *Store) loseRecord(ctx context.Context, id string, damaged func(entry) bool) error {
	l, err := s.lock(ctx, id)
	if err != nil {
		return err
	}
	defer l.Unlock()
	switch e, ok := l.entry(); {
	case !ok || !damaged(e):
	case e.Copy == nil:
		s.log.Error("this store's copy of a block is lost to damage", "id", backend.Shown(id))
		s.remove(l, id, e)
		s.counts.damaged.Add(1)
		s.lost(id, backend.Damaged)
	default:
		if !e.stale() {
			s.unsaved.add(e.copy(), nil)
		}
		s.dropRecord(l, e)
	}
	return nil
}

// lost tells the cluster, if there is one, that a block has gone unasked.
func (s *Store) lost(id string, how backend.Loss) {
	if report := backend.Of(s).Lost.Load(); report != nil && strings.HasPrefix(id, backend.Replica) {
		(*report)(strings.Clone(id), how)
	}
}

// dropRecord leaves an unsaved block with nothing on disk.
func (s *Store) dropRecord(l lock, e entry) {
	l.update(e.savedAt(0))
	s.disk.Delete(e.loc())
}

type claim struct {
	store *Store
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
	e, _ := c.lock.entry()
	switch id := c.lock.ID(); {
	case !backend.IsData(id):
		return false
	case e.stale():
		c.store.dropRecord(c.lock, e)
	default:
		c.store.remove(c.lock, id, e)
		c.store.counts.evicted.Add(1)
		c.store.lost(id, backend.Evicted)
	}
	return true
}

func (c *claim) Release() { c.lock.Unlock() }
