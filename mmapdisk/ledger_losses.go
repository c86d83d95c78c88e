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
	// Lost is told of versions that may be gone.
	Lost(first, last uint64, cause error)
	// SetAside is called when a directory has been, before any loss of it is reported.
	SetAside()
	// TakeBack is handed a deleted record that still hides an earlier version, whose mark may
	// be stuck in such a directory. It deletes the record again once something else does.
	TakeBack(Loc)
}

// reportLossOf reports what nobody can vouch for now that a directory is set aside: what
// was not synced there or, if it has vanished, all that it held. l.mu is held.
func (l *ledger) reportLossOf(dir *dir, cause error) {
	vanished := errors.Is(cause, errMissing)
	cause = fmt.Errorf("%s was set aside: %w", dir.path, cause)
	deletesAtRisk := dir.unsyncedDeletes.Load() > dir.syncs.flushed.Load()
	for _, s := range l.segments() {
		if s.dir != dir {
			continue
		}
		if s.live > 0 && l.unsynced[s]&changedRecords != 0 {
			l.lost = cause
			l.tellListener(s.atRisk, cause)
		}
		if s.live > 0 && vanished {
			l.tellListener(s.versions, cause)
		}
		deletesAtRisk = deletesAtRisk || l.unsynced[s]&changedMarks != 0
	}
	if deletesAtRisk { // Deletes leave no version behind, so any may be among them.
		l.lost = cause
		l.tellListener(versionRange{0, math.MaxUint64, true}, cause)
	}
}

func (l *ledger) tellListener(versions versionRange, cause error) {
	if versions.any && l.listener != nil {
		l.listener.Lost(versions.first, versions.last, cause)
	}
}

// takeLost returns, once, the news that unsynced writes were lost, unless a listener has had it.
func (l *ledger) takeLost() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	lost := l.lost
	l.lost = nil
	if l.listener != nil {
		return nil
	}
	return lost
}
