package mmapdisk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
)

// Inspect looks whether the files that hold versions from first on are still there, and
// moves out of those that are not whatever can still be read. The rest goes to
// [Owner.Sweep]. If a file's records cannot be moved, as on a full disk, it fails once to
// say that they count as lost. The caller must hold nothing that [Owner.Claim] waits for.
func (d *Disk) Inspect(ctx context.Context, first uint64) error {
	l := &d.ledger
	recent := func(s *segment) bool { return s.live > 0 && s.versions.last >= first && !s.dir.isAside() }
	for _, s := range l.segmentsWhere(recent) {
		l.checkFile(ctx, s)
	}
	inDoubt := func(s *segment) bool { return recent(s) && s.inDoubt() }
	if len(l.segmentsWhere(inDoubt)) > 0 {
		for _, dir := range l.dirs { // The copies must not go to files that are gone too.
			l.checkOpenFiles(ctx, dir)
		}
		if err := d.reclaimer.rescueNow(ctx, l.segmentsWhere(inDoubt)); err != nil {
			return err
		}
	}
	// Records that are left in such a file have successors, which may be newer than the caller's sync.
	if len(l.segmentsWhere(func(s *segment) bool { return recent(s) && s.mutilated && s.evacuated })) > 0 {
		if err := d.syncer.syncAll(ctx); err != nil {
			return err
		}
	}
	return cmp.Or(ctx.Err(), l.takeLost())
}

// inDoubt reports whether records have lost their file, and have been neither moved nor
// reported. ledger.mu is held.
func (s *segment) inDoubt() bool { return s.mutilated && s.live > 0 && !s.evacuated && !s.writtenOff }

// checkFile distrusts a segment whose file is missing or shorter than its records.
func (l *ledger) checkFile(ctx context.Context, s *segment) {
	l.mu.Lock()
	end, skip := s.end, s.mutilated || s.state == private || s.state >= retired
	if s.count == 0 {
		end = 0
	}
	l.mu.Unlock()
	if skip || ctx.Err() != nil {
		return
	}
	size, err := s.dir.fs.Size(ctx, s.name)
	var cause error
	switch {
	case errors.Is(err, errMissing):
		l.probeDirs(ctx)
		cause = err
	case err == nil && size < end && s.marks > 0:
		cause = fmt.Errorf("it is cut short, from %d bytes to %d", end, size)
	default:
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	s.mutilated = true
	l.distrust(s, cause)
}

// checkOpenFiles is checkFile for the segments that a directory is about to append to.
// Whoever has removed one file may have removed these too.
func (l *ledger) checkOpenFiles(ctx context.Context, dir *dir) {
	open := func(s *segment) bool { return s.dir == dir && (s.state == spare || s.state == active) }
	for _, s := range l.segmentsWhere(open) {
		l.checkFile(ctx, s)
	}
}

// distrust makes a segment suspect: it takes no more appends, what was verified in it
// is forgotten, and the reclaimer moves its records out. l.mu is held.
func (l *ledger) distrust(s *segment, cause error) {
	if s.suspect || s.state >= retired {
		return
	}
	l.log.Error("moving blocks out of a segment", "file", s.path(), "error", cause)
	s.suspect = true
	for ordinal := range uint32(s.count) {
		s.cell(ordinal).And(^uint32(flagVerified))
	}
	for i := range s.verified {
		s.verified[i].Store(0)
	}
	l.suspects[s] = struct{}{}
	l.recount(s)
	l.hurrySealsLocked()
	l.reclaimBell.Ring()
	l.tidyBell.Ring()
}

// noteEvacuated is told that the records left in a segment have all been replaced or deleted.
// They may have long to wait for their successors, and must not make syncs fail meanwhile.
func (l *ledger) noteEvacuated(s *segment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s.evacuated = true
	l.stopSyncingRecords(s)
}

// writeOff reports as lost the records of a segment in doubt, which could not be moved. They
// are served and their rescue goes on, but they make no more syncs fail.
func (l *ledger) writeOff(s *segment, cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !s.inDoubt() {
		return
	}
	s.writtenOff = true
	l.stopSyncingRecords(s)
	l.log.Error("cannot save the blocks of a segment that is gone or cut short", "file", s.path(), "error", cause)
	l.lost = fmt.Errorf("%s is gone or cut short, and its blocks could not be written elsewhere: %w", s.path(), cause)
	l.tellListener(s.versions, l.lost)
}

// stopSyncingRecords has syncs pass over the records of a suspect segment. l.mu is held.
func (l *ledger) stopSyncingRecords(s *segment) {
	if changes, ok := l.unsynced[s]; ok && s.suspect {
		l.unsynced[s] = changes &^ changedRecords
	}
}

// dropDamaged has the owner drop the records of s that are flagged as damaged.
func dropDamaged(ctx context.Context, owner Owner, s *segment) error {
	l := s.ledger
	l.mu.Lock()
	if l.unsynced[s]&changedRecords != 0 && s.suspect {
		l.lost = fmt.Errorf("blocks in %s were lost before they could be synced", s.path())
	}
	l.mu.Unlock()
	return owner.Sweep(ctx, func(at Loc) bool {
		cell := l.cellAt(at)
		return cell != nil && word(cell.Load()).has(flagDamaged)
	})
}
