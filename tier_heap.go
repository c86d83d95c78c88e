package blockd

import (
	"context"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/heappool"
)

// values is the store's [backend.Values]. It keeps the decoded values of package
// typed in step with the blocks, by the rules of package heappool.
type values struct{ *Store }

func (s values) Check(ctx context.Context, id string, options backend.PutOptions) error {
	err := (&put{Store: s.Store, id: id, PutOptions: options}).check(ctx)
	if err == nil {
		err = s.admit(ctx)
	}
	return backend.Failed("put", id, err)
}

func (s values) Hold(ctx context.Context, v *heappool.Value, o backend.PutOptions) (bool, error) {
	// Only a block can be synced or expire, and only its size says whether it
	// would fit on a limited disk.
	if o.Durable || o.HasTTL || o.HasSize || !v.MemoryOnly && s.options.Disk != 0 || s.disk.Absent() {
		return false, nil
	}
	l, err := s.lockOpen(ctx, v.ID)
	if err != nil {
		return false, backend.Failed("put", v.ID, s.explain(err))
	}
	defer s.leave()
	defer l.Unlock()
	if _, exists := l.entry(); exists { // only a block can replace a block
		return false, nil
	} else if o.IfAbsent && s.heap.FindUnsaved(v.ID) != nil {
		return false, backend.Failed("put", v.ID, ErrExists)
	}
	return s.heap.Hold(v), nil
}

func (s values) Keep(v *heappool.Value, version uint64) bool {
	if !s.heap.Keep(v, version) {
		return false
	}
	if b, ok := s.index.Get(v.ID); !ok || b.Version != version {
		s.heap.Remove(v)
	}
	return true
}

func (s values) Find(ctx context.Context, id string) *heappool.Value {
	v := s.heap.Find(id)
	if v == nil || s.admit(ctx) != nil {
		return nil
	}
	// The index is asked even about an unsaved value, because a put changes the
	// index before it drops the value.
	b, exists := s.index.Get(id)
	switch e := entry(b); {
	case !exists && v.Unsaved():
	case !exists || !v.SavedAs(e.Version) || e.expired():
		return nil
	case e.level() == MemoryOnly: // the value would be dropped along with the block
		if b, ok := s.index.Pin(id, nil); ok && b.Copy != nil {
			s.policy.Touch(&residentOf(b.Copy).node)
			s.unpin(residentOf(b.Copy))
		}
	default:
		s.disk.Touch(e.loc())
	}
	s.heap.Touch(v)
	s.hits.mine().memory.Add(1)
	return v
}

// lockOpen is enter and lock. If it returns nil, Unlock and leave must follow.
func (s *Store) lockOpen(ctx context.Context, id string) (lock, error) {
	if err := s.enter(ctx); err != nil {
		return lock{}, err
	}
	l, err := s.lock(ctx, id)
	if err != nil {
		s.leave()
	}
	return l, err
}

// saveValues makes blocks of the unsaved values under a prefix, so that they can
// be listed. A MemoryOnly one that does not fit into the arena is left out.
func (s *Store) saveValues(ctx context.Context, prefix string) error {
	for v := range s.heap.UnsavedUnder(prefix) {
		if err := s.heap.Save(ctx, v.ID); err != nil && !v.MemoryOnly {
			return err
		}
	}
	return nil
}

// removeValue deletes an id's unsaved value, and returns 1 if there was one.
func (s *Store) removeValue(ctx context.Context, id string) (int, error) {
	if s.heap.FindUnsaved(id) == nil {
		return 0, nil
	}
	l, err := s.lock(ctx, id)
	if err != nil {
		return 0, err
	}
	defer l.Unlock()
	if !s.heap.Drop(id) {
		return 0, nil
	}
	return 1, nil
}

func (s *Store) removeValues(ctx context.Context, prefix string) (removed int, err error) {
	for v := range s.heap.UnsavedUnder(prefix) {
		n, err := s.removeValue(ctx, v.ID)
		if removed += n; err != nil {
			return removed, err
		}
	}
	return removed, nil
}
