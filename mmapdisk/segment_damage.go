package mmapdisk

import (
	"context"
	"errors"
	"fmt"
)

// checkFile distrusts a segment whose file is missing or shorter than its records.
func (l *ledger) checkFile(s *segment) {
	l.mu.Lock()
	end, skip := s.end, s.suspect || s.state == private || s.state >= retired
	l.mu.Unlock()
	if skip {
		return
	}
	size, err := s.dir.fs.Size(s.name)
	var cause error
	switch {
	case errors.Is(err, errMissing):
		cause = err
	case err == nil && size < end && s.marks > 0:
		cause = fmt.Errorf("it is cut short, from %d bytes to %d", end, size)
	default:
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.distrust(s, cause)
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
	l.reclaimBell.Ring()
	l.tidyBell.Ring()
}

// dropDamaged has the owner drop the records of s that are flagged as damaged.
func (l *ledger) dropDamaged(ctx context.Context, owner Owner, s *segment) error {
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
