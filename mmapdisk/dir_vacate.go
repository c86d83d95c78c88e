package mmapdisk

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/blockd/blockd/internal/wake"
)

// vacatePause is how often Vacate looks whether readers and writers have let go of their files.
const vacatePause = 50 * time.Millisecond

// ErrNotVacatable means that [Disk.Vacate] was asked for what it must not do.
var ErrNotVacatable = errors.New("it cannot be emptied")

// Vacate moves all records out of a directory while the disk is in use. Then it ends that
// directory's membership, and lets go of it. If it fails, the directory stays in use with what
// it still has.
//
// It waits for the room that was reserved there, and calls spend to have that written to.
func (d *Disk) Vacate(ctx context.Context, path string, spend func(context.Context) error) error {
	dir, err := d.ledger.beginLeaving(path)
	if err != nil {
		return err
	}
	defer dir.leaving.Store(false)
	for {
		left := d.ledger.segmentsWhere(func(s *segment) bool { return s.dir == dir })
		if len(left) == 0 {
			if err := d.members.dismiss(ctx, dir); !errors.Is(err, errNotEmpty) {
				return err
			}
		}
		for _, s := range left {
			if d.Absent() {
				return errOneIsAway
			}
			if err := d.vacateSegment(ctx, s); err != nil {
				return err
			}
		}
		if err := errors.Join(spend(ctx), d.sealer.await(ctx, 0)); err != nil {
			return err
		}
		d.remover.removeRetired(ctx)
		if !wake.Sleep(ctx, vacatePause) {
			return ctx.Err()
		}
	}
}

var errOneIsAway = fmt.Errorf("%w while one of the store's directories is absent or set aside", ErrNotVacatable)

// beginLeaving keeps new files out of a directory.
func (l *ledger) beginLeaving(path string) (*dir, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.dirs, func(dir *dir) bool { return dir.path == path && !dir.isAside() })
	switch {
	case l.absent.Load():
		return nil, errOneIsAway
	case i < 0:
		return nil, fmt.Errorf("%w: it is none of the store's directories", ErrNotVacatable)
	case !l.hasOtherThan(l.dirs[i]):
		return nil, fmt.Errorf("%w: it is the store's only directory", ErrNotVacatable)
	case slices.ContainsFunc(l.dirs, func(dir *dir) bool { return dir.leaving.Load() }):
		return nil, fmt.Errorf("%w: a directory is being emptied already", ErrNotVacatable)
	}
	l.dirs[i].leaving.Store(true)
	return l.dirs[i], nil
}

// vacateSegment takes a segment one step towards its removal, if anybody but its holder can.
func (d *Disk) vacateSegment(ctx context.Context, s *segment) error {
	l, r := &d.ledger, &d.reclaimer
	l.mu.Lock()
	state, room := s.state, s.counted.room
	l.mu.Unlock()
	switch state {
	case spare, active: // Its room may have been promised, so other segments have to make up for it.
		if err := r.takeRoom(ctx, room); err != nil {
			return err
		}
		defer l.returnRoom(room)
		if err := s.dir.appendTurn.Take(ctx); err != nil {
			return err
		}
		defer s.dir.appendTurn.Give()
		l.endAppendsTo(s)
	case sealed:
		return r.evacuateWhileFull(ctx, s)
	}
	return nil
}

// evacuateWhileFull evacuates a segment, and first makes the room for that if it has to.
func (r *reclaimer) evacuateWhileFull(ctx context.Context, s *segment) error {
	if err := r.turn.Take(ctx); err != nil {
		return err
	}
	defer r.turn.Give()
	for !s.unwanted.Load() {
		allocated := r.ledger.totals().allocated
		// With the margin in place, a filesystem that fills up does so before that is used.
		err := r.allocator.ensureRoom(ctx, r.ledger.margin(), withinLimit)
		if err == nil {
			err = r.evacuate(ctx, s)
		}
		if !isFull(err) || ctx.Err() != nil || !r.reclaim(ctx, allocated) {
			return err
		}
	}
	return nil
}

var errNotEmpty = errors.New("a file has just been made there")

// markVacated keeps out, from this instant on, even a writer that chose the directory long ago.
func (l *ledger) markVacated(dir *dir) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.absent.Load():
		return errOneIsAway
	case slices.ContainsFunc(l.segments(), func(s *segment) bool { return s.dir == dir }):
		return errNotEmpty
	}
	l.setStanding(dir, vacated)
	l.total.allocated -= dirOverhead
	return nil
}

// dismiss ends the membership of a directory that has no segments, and empties it.
func (m *membership) dismiss(ctx context.Context, gone *dir) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	l := m.ledger
	if err := m.syncer.syncDir(ctx, gone); err != nil { // or a segment could come back
		return err
	}
	if err := l.markVacated(gone); err != nil {
		return err
	}
	m.current.Members = slices.DeleteFunc(slices.Clone(m.current.Members), func(one member) bool { return one.ID == gone.id })
	m.current.Revision++
	ctx = context.WithoutCancel(ctx) // There is no way back now.
	defer gone.close()
	for _, dir := range l.dirs {
		if dir.isAside() {
			continue
		}
		if err := m.writeIdentity(ctx, dir); err != nil {
			return err
		}
		dir.syncs.note()
		if err := m.syncer.syncDir(ctx, dir); err != nil {
			return err
		}
	}
	for _, name := range append(keyFiles[:], epochFile, identityFile) {
		if err := gone.fs.Remove(ctx, name); err != nil && !errors.Is(err, errMissing) {
			return err
		}
	}
	return gone.fs.Sync(ctx)
}
