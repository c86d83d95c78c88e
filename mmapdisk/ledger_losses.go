package mmapdisk

import (
	"errors"
	"fmt"
	"math"
)

// A versionRange covers the versions of some records. The zero value is empty.
type versionRange struct {
	first, last uint64
	any         bool
}

func (r *versionRange) add(version uint64) {
	if !r.any {
		*r = versionRange{version, version, true}
	}
	r.first, r.last = min(r.first, version), max(r.last, version)
}

// A lossListener is an [Owner] that has several callers to tell of a loss, and so takes
// over from [Disk.Sync]. It is called under ledger.mu. Of the records that it is asked to
// sweep it knows more than the disk does, so those are not reported.
type lossListener interface {
	Lost(first, last uint64, cause error)
}

// reportLoss says that writes with some versions may be gone. l.mu is held.
func (l *ledger) reportLoss(versions versionRange, cause error) {
	switch {
	case !versions.any:
	case l.listener != nil:
		l.listener.Lost(versions.first, versions.last, cause)
	default:
		l.lost = cause
	}
}

// reportLossOf reports what nobody can vouch for now that a directory is set aside: what
// was not synced there or, if it has vanished, all that it held. l.mu is held.
func (l *ledger) reportLossOf(dir *dir, cause error) {
	vanished := errors.Is(cause, errMissing)
	cause = fmt.Errorf("%s was set aside: %w", dir.path, cause)
	deletesAtRisk := false
	for _, s := range l.segments() {
		if s.dir != dir {
			continue
		}
		switch {
		case s.live == 0:
		case vanished && l.listener != nil:
			l.reportLoss(s.versions, cause)
		case l.unsynced[s]&changedRecords != 0:
			l.reportLoss(s.atRisk, cause)
		}
		deletesAtRisk = deletesAtRisk || l.unsynced[s]&changedMarks != 0
	}
	if deletesAtRisk || dir.unsyncedDeletes.Load() > dir.syncs.flushed.Load() { // Deletes leave no version behind.
		l.reportLoss(versionRange{0, math.MaxUint64, true}, cause)
	}
}

// takeLost returns, once, the news that unsynced writes were lost.
func (l *ledger) takeLost() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.lost
	l.lost = nil
	return err
}
