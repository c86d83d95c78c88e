package mmapdisk

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/blockd/blockd/internal/watched"
)

// Sync returns once all records, replacements and deletions so far would
// survive a power cut.
//
// After a failed fsync, the kernel may have dropped what it could not write, and
// a second fsync would succeed regardless. So Sync keeps failing until the
// file's records have been verified and written elsewhere, which happens in the
// background. If any were lost, one more Sync fails to say so.
func (d *Disk) Sync(ctx context.Context) error {
	if d.ledger.closed.Load() {
		return ErrClosed
	}
	if err := d.syncer.syncAll(ctx); err != nil {
		return err
	}
	return d.ledger.takeLost()
}

// Sync is [Disk.Sync] for this record and for all deletions. It leaves other
// unsynced files alone, and concurrent calls share their fsyncs.
func (r *Record) Sync(ctx context.Context) error {
	if r.s.ledger.closed.Load() {
		return ErrClosed
	}
	if !r.durable() {
		if err := r.syncer.syncSegment(ctx, r.s); err != nil {
			return err
		}
	}
	// An earlier version of the id may have been deleted, and must not outlive
	// this one.
	return r.syncer.syncChanged(ctx, changedMarks)
}

func (r *Record) durable() bool {
	r.s.ledger.mu.Lock()
	defer r.s.ledger.mu.Unlock()
	return int(r.ordinal) < r.s.durable && !r.s.suspect && !r.s.dir.isAside()
}

// A syncer makes what has been written durable.
type syncer struct {
	ledger  *ledger
	files   *files
	marker  *marker
	remover *remover
}

// syncAll syncs all records and marks.
func (sy *syncer) syncAll(ctx context.Context) error {
	if err := sy.syncChanged(ctx, changedRecords|changedMarks); err != nil {
		return err
	}
	// That killed the records that had been replaced. Until their marks are
	// durable too, one of them could stand in for a successor that is damaged.
	return sy.syncChanged(ctx, changedMarks)
}

// syncChanged writes the queued marks, and then syncs the segments with certain
// changes, and the directories.
func (sy *syncer) syncChanged(ctx context.Context, what change) error {
	flushErr := sy.marker.flushAll(ctx)
	var group errgroup.Group
	group.SetLimit(8)
	for _, s := range sy.segmentsWith(what) {
		group.Go(func() error { return s.dir.unlessAside(sy.syncOrRemove(ctx, s)) })
	}
	errs := []error{flushErr, group.Wait()}
	for _, dir := range sy.ledger.dirs {
		if !dir.isAside() {
			errs = append(errs, dir.unlessAside(sy.syncDir(ctx, dir)))
		}
	}
	return firstError(errs)
}

// unlessAside drops the error of a directory that has been set aside meanwhile. What it
// had not synced has been reported as lost, to those whom that concerns.
func (dir *dir) unlessAside(err error) error {
	if dir.isAside() {
		return nil
	}
	return err
}

func (sy *syncer) segmentsWith(what change) (due []*segment) {
	sy.ledger.mu.Lock()
	defer sy.ledger.mu.Unlock()
	for s, changes := range sy.ledger.unsynced {
		// The records of a retired segment are all dead, so only its marks matter.
		if s.state == retired && s.deadList != nil {
			changes &= changedMarks
		}
		if changes&what != 0 && !s.dir.isAside() {
			due = append(due, s)
		}
	}
	return due
}

// syncOrRemove removes a retired segment if it can, which is cheaper than writing
// out its dead bytes.
func (sy *syncer) syncOrRemove(ctx context.Context, s *segment) error {
	if s.unwanted.Load() {
		if gone := sy.remover.remove(ctx, s); gone {
			return nil
		}
	}
	return sy.syncSegment(ctx, s)
}

// syncSegment syncs a segment and its directory, and then kills the older records
// that those in the segment replace.
func (sy *syncer) syncSegment(ctx context.Context, s *segment) error {
	l := sy.ledger
	l.mu.Lock()
	count := s.count
	l.mu.Unlock()
	if err := s.syncs.flush(ctx, func() error { return sy.fsync(ctx, s) }); err != nil {
		return err
	}
	if err := sy.syncDir(ctx, s.dir); err != nil {
		return err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if s.dir.isAside() {
		return s.dir.health.trouble
	}
	sy.marker.noteDurable(s, count)
	if s.durable == s.count && s.syncs.clean() {
		delete(l.unsynced, s)
		s.atRisk = versionRange{}
	}
	return nil
}

// fsync syncs a segment's file. The caller has the lead in s.syncs.
func (sy *syncer) fsync(ctx context.Context, s *segment) error {
	linked, err := s.holdFile(ctx)
	if !linked {
		return err
	}
	defer s.releaseFile()
	if s.syncErr != nil {
		return s.syncErr
	}
	var attempted bool
	err = sy.files.forWriting(ctx, s, func(f *watched.File) error {
		attempted = true
		return f.Sync(ctx)
	})
	// The sync of a file that someone has unlinked succeeds, and saves nothing.
	if err == nil && s.dir.lacks(ctx, s.name) {
		err = fmt.Errorf("%s has been removed: %w", s.path(), errMissing)
	}
	if errors.Is(err, errMissing) {
		sy.ledger.checkOpenFiles(ctx, s.dir)
		if s.unwanted.Load() && s.dir.present(ctx) { // An unlink may have outlasted its caller.
			s.dir.noteDeletes()
			return nil
		}
	}

	l := sy.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		s.dir.recovered()
		return nil
	}
	err = l.blameLocked(s.dir, err)
	if watched.Unanswered(err) || !attempted && !errors.Is(err, errMissing) {
		return err // the kernel has dropped nothing, so a later call may succeed
	}
	s.syncErr = err
	sy.marker.keepBeside(s, err)
	return err
}

// syncDir makes a directory's creations, removals and renames durable, or sets it aside.
func (sy *syncer) syncDir(ctx context.Context, dir *dir) error {
	return dir.sync(ctx, func(cause error) { sy.ledger.setAside(dir, cause) })
}

// sync calls failed, before any waiter hears of it, for the one failure after which
// the directory can be synced no more.
func (dir *dir) sync(ctx context.Context, failed func(cause error)) error {
	return dir.syncs.flush(ctx, func() error {
		if dir.syncErr != nil {
			return dir.syncErr
		}
		err := dir.fs.Sync(ctx)
		if watched.Unanswered(err) {
			return err
		}
		if err != nil {
			dir.syncErr = fmt.Errorf("%w; reopen the store to sync this directory again", err)
			failed(err)
		}
		return dir.syncErr
	})
}
