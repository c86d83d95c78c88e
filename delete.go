package blockd

import (
	"cmp"
	"context"
	"errors"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/verdict"
)

// Delete removes a block, or fails with [ErrNotFound]. Its readers keep it until
// they are done. The block stays deleted if the process is killed, and from the
// next sync if the power is cut. Delete works on a full disk.
func (s *Store) Delete(ctx context.Context, id string) error {
	n, err := s.delete(ctx, deletedID, id, s.table.removeID)
	if n == 0 {
		err = cmp.Or(err, ErrNotFound)
	}
	return backend.Failed("delete", id, err)
}

// DeletePrefix deletes the blocks whose ids start with prefix, one by one, and
// returns their number. The prefix must be a valid id, and so not empty.
func (s *Store) DeletePrefix(ctx context.Context, prefix string) (int, error) {
	n, err := s.delete(ctx, deletedPrefix, prefix, func(ctx context.Context, prefix string) (int, error) {
		ctx, cancel := s.gate.untilClose(ctx)
		defer cancel()
		return s.table.removePrefix(ctx, prefix)
	})
	return n, backend.Failed("delete prefix", prefix, err)
}

// delete removes an id or a prefix, and makes that survive the process.
func (s *Store) delete(ctx context.Context, kind, name string, remove func(context.Context, string) (int, error)) (int, error) {
	if err := backend.CheckID(ctx, name); err != nil {
		return 0, err
	}
	if err := s.gate.enter(ctx); err != nil {
		return 0, err
	}
	defer s.gate.leave()

	version := s.table.newVersion() // A delete takes one too, by which it can be reported lost.
	n, err := remove(ctx, name)
	if !backend.IsKept(name) {
		s.table.usersDeletes.Add(int64(n))
	}
	deletes := s.table.deletes
	blind := deletes.blind.Load() && deletes.wants(name)
	if err == nil && blind { // An absent directory may hold blocks that the index does not know.
		deletes.hold(deletion{tombstone: kind + name, below: version})
	}
	if blind || kind == deletedPrefix || deletes.mayBeUnrecorded(name) {
		err = errors.Join(err, s.absentees.recordOrReclaim(ctx))
	}
	if err == nil && n > 0 {
		err = s.acknowledgeDelete(ctx, version)
	}
	return n, s.gate.explain(err)
}

func (s *Store) acknowledgeDelete(ctx context.Context, version uint64) (err error) {
	call := cmp.Or(verdict.CallOf(ctx), new(verdict.Call))
	call.Receipt, err = s.acknowledge(ctx, call.Caller, version, false)
	if errors.Is(err, ErrDiskFull) { // Only deletes can make room for the journal.
		return nil
	}
	return err
}
