package blockd

import (
	"cmp"
	"context"
	"errors"

	"github.com/blockd/blockd/internal/backend"
)

// Delete removes a block, or fails with [ErrNotFound]. Its readers keep it until
// they are done. The block stays deleted if the process is killed, and from the
// next sync if the power is cut. Delete works on a full disk.
func (s *Store) Delete(ctx context.Context, id string) error {
	n, err := s.deleting(ctx, deletedID, id, func() (int, error) {
		if n, err := s.removeValue(ctx, id); n > 0 || err != nil {
			return n, err
		}
		return s.removeIf(ctx, id, func(entry) bool { return true })
	})
	if n == 0 {
		err = cmp.Or(err, ErrNotFound)
	}
	return backend.Failed("delete", id, err)
}

// DeletePrefix deletes the blocks whose ids start with prefix, one by one, and
// returns their number. The prefix must be a valid id, and so not empty.
func (s *Store) DeletePrefix(ctx context.Context, prefix string) (int, error) {
	n, err := s.deleting(ctx, deletedPrefix, prefix, func() (int, error) {
		ctx, cancel := s.untilClose(ctx)
		defer cancel()
		return s.removePrefix(ctx, prefix)
	})
	return n, backend.Failed("delete prefix", prefix, err)
}

// deleting does what comes before and after a user's delete.
func (s *Store) deleting(ctx context.Context, kind, name string, remove func() (int, error)) (int, error) {
	if err := backend.CheckID(ctx, name); err != nil {
		return 0, err
	} else if err := s.enter(ctx); err != nil {
		return 0, err
	}
	defer s.leave()
	version := s.version.Load()
	n, err := remove()
	s.counts.deletes.Add(int64(n))
	if err == nil { // an absent directory may hold blocks that the index does not know
		s.absentees.note(kind, name, version)
	}
	return n, s.explain(errors.Join(err, s.recordDeletes(ctx)))
}

func (s *Store) removePrefix(ctx context.Context, prefix string) (removed int, err error) {
	if removed, err = s.removeValues(ctx, prefix); err != nil {
		return removed, err
	}
	for id := range s.scan(prefix, "") {
		n, err := s.removeIf(ctx, id, func(entry) bool { return true })
		if removed += n; err != nil || ctx.Err() != nil {
			return removed, cmp.Or(err, ctx.Err())
		}
	}
	return removed, nil
}

// removeIf removes a block that meets a condition. It returns 1 if it did, unless
// the block had expired.
func (s *Store) removeIf(ctx context.Context, id string, condition func(entry) bool) (int, error) {
	l, err := s.lock(ctx, id)
	if err != nil {
		return 0, err
	}
	defer l.Unlock()
	e, ok := l.entry()
	if !ok || !condition(e) {
		return 0, nil
	}
	if s.remove(l, id, e); e.expired() {
		s.counts.expired.Add(1)
		return 0, nil
	}
	return 1, nil
}

// remove deletes a locked id's block and all its earlier versions.
func (s *Store) remove(l lock, id string, e entry) {
	l.Delete()
	s.heap.Drop(id)
	s.disk.Delete(e.loc())
	s.absentees.note(deletedID, id, e.Version+1)
	s.swapCopies(id, e, entry{})
	s.countHidden(id, -1)
}
