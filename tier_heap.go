package blockd

import (
	"context"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/heappool"
)

// values is the store's [backend.Values], and so a part of its front, like Put and Get.
// It keeps the decoded values of package typed in step with the blocks, by the rules
// of package heappool.
type values struct{ store *Store }

func (vs values) Check(ctx context.Context, id string, options backend.PutOptions) error {
	p := put{store: vs.store, id: id, options: options}
	if err := p.check(ctx); err != nil {
		return backend.Failed("put", id, err)
	}
	return backend.Failed("put", id, vs.store.gate.admit(ctx))
}

func (vs values) Hold(ctx context.Context, v *heappool.Value, o backend.PutOptions) (bool, error) {
	s := vs.store
	// Only a block can be synced or expire, and only its size says whether it
	// would fit on a limited disk, or under MaxBlockSize.
	if o.Durable || o.HasTTL || o.HasSize || !v.MemoryOnly && s.disk.Limit() != 0 || s.maxBlockSize.Load() != 0 || s.disk.Absent() {
		return false, nil
	}
	if s.table.quotas.of(v.ID) != nil { // A quota counts only blocks.
		return false, nil
	}
	if err := s.gate.enter(ctx); err != nil {
		return false, backend.Failed("put", v.ID, s.gate.explain(err))
	}
	defer s.gate.leave()
	l, err := s.table.lock(ctx, v.ID)
	if err != nil {
		return false, backend.Failed("put", v.ID, s.gate.explain(err))
	}
	defer l.unlock()

	if _, exists := l.entry(); exists { // Only a block can replace a block.
		return false, nil
	}
	if o.IfAbsent && s.heap.FindUnsaved(v.ID) != nil {
		return false, backend.Failed("put", v.ID, ErrExists)
	}
	if !v.MemoryOnly { // Its block will have a later version.
		defer s.window.NoteFrom(s.table.latestVersion() + 1)
	}
	return s.heap.Hold(v), nil
}

func (vs values) Keep(v *heappool.Value, version uint64) bool {
	s := vs.store
	if !s.heap.Keep(v, version) {
		return false
	}
	if b, ok := s.table.index.Get(v.ID); !ok || b.Version != version {
		s.heap.Remove(v)
	}
	return true
}

func (vs values) Find(ctx context.Context, id string) *heappool.Value {
	s := vs.store
	v := s.heap.Find(id)
	if v == nil || s.gate.admit(ctx) != nil {
		return nil
	}
	// The index is asked even about an unsaved value, because a put changes the
	// index before it drops the value.
	b, exists := s.table.index.Get(id)
	e := entry(b)
	switch {
	case !exists && v.Unsaved():
	case !exists || !v.SavedAs(e.Version) || e.expired():
		return nil
	case e.level() == MemoryOnly: // The value would be dropped along with the block.
		vs.touchResident(id)
	default:
		s.disk.Touch(e.loc())
	}
	s.table.noteRead(v.ID, e.Version)
	s.heap.Touch(v)
	s.reader.hits.mine().memory.Add(1)
	return v
}

func (vs values) touchResident(id string) {
	s := vs.store
	b, _ := s.table.index.Pin(id, nil)
	if mem := residentOf(b.Copy); mem != nil {
		s.memory.policy.Touch(&mem.node)
		s.memory.unpin(mem)
	}
}
