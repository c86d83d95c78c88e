package mmapdisk

import (
	"context"
	"errors"
	"time"
)

// quietBytes is how much may be written in a tick of a disk that counts as idle.
const quietBytes = 1 << 20

// run does the slow jobs, one segment at a time, so that a writer who needs the
// turn soon gets it.
func (r *reclaimer) run(ctx context.Context) {
	var quiet bool
	var atLastTick int64
	accepted := &r.appender.accepted
	stillQuiet := func() bool { return accepted.Load()-atLastTick < quietBytes }
	serve(ctx, r.ledger.reclaimBell, r.ledger.tick, func(ticked bool) {
		if ticked {
			quiet = stillQuiet()
			atLastTick = accepted.Load()
		}
		for more := true; more && ctx.Err() == nil; {
			if err := r.turn.Take(ctx); err != nil {
				return
			}
			quiet = quiet && stillQuiet()
			more = r.step(ctx, quiet)
			r.turn.Give()
		}
	})
}

// step does one job towards a disk with sound segments, room and little garbage,
// and reports whether there was one to do.
func (r *reclaimer) step(ctx context.Context, quiet bool) bool {
	if r.rescueOne(ctx, false) {
		return true
	}
	l := r.ledger
	allocated := l.totals().allocated
	err := r.allocator.ensureRoom(ctx, l.wantedRoom(), withinLimit)
	if isFull(err) || r.allocator.overLimit() {
		return r.reclaim(ctx, allocated)
	}

	l.mu.Lock()
	total, replaced := l.total, r.marker.replaced
	l.mu.Unlock()
	if replaced > maxReplaced || quiet && replaced > 0 {
		err := r.syncer.syncAll(ctx)
		if err != nil && ctx.Err() == nil {
			l.log.Warn("cannot sync", "error", err)
		}
	}
	// A busy disk puts up with more garbage, which is cheaper to collect later.
	tolerated := total.used + 4*l.segmentSize.Load()
	if quiet {
		tolerated = total.used/4 + min(l.segmentSize.Load(), usualSegmentSize)/4
	}
	if total.garbage <= tolerated {
		return false
	}
	return r.compactOne(ctx, 1.0/8)
}

// rescueAll is the last try, at Close, for the suspect segments that are not synced or
// have lost their files. The workers have stopped, so it needs no turn.
func (r *reclaimer) rescueAll(ctx context.Context) {
	for more := true; more; {
		more = r.rescueOne(ctx, true)
	}
}

// rescueNow evacuates segments in doubt for a caller who cannot wait for the background,
// and writes off those that it cannot.
func (r *reclaimer) rescueNow(ctx context.Context, suspects []*segment) error {
	if err := r.turn.Take(ctx); err != nil {
		return err
	}
	defer r.turn.Give()
	for _, s := range suspects {
		if err := r.stopAppendsTo(ctx, s); err != nil {
			return err
		}
	}
	if err := r.sealer.await(ctx, 0); err != nil {
		return err
	}
	for _, s := range suspects {
		err := r.evacuateInDoubt(ctx, s)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			r.postpone(ctx, s, err)
			r.ledger.writeOff(s, err)
		}
	}
	return nil
}

// evacuateInDoubt does nothing if another has dealt with the segment meanwhile.
func (r *reclaimer) evacuateInDoubt(ctx context.Context, s *segment) error {
	r.ledger.mu.Lock()
	inDoubt, movable := s.inDoubt(), r.owner != nil && s.state == sealed
	r.ledger.mu.Unlock()
	switch {
	case !inDoubt:
		return nil
	case !movable:
		return errors.New("they cannot be moved yet")
	}
	return r.evacuate(ctx, s)
}

// rescueOne evacuates one of the suspect segments, and reports whether it could.
func (r *reclaimer) rescueOne(ctx context.Context, closing bool) bool {
	now := time.Now()
	for _, s := range r.ledger.snapshot(r.ledger.suspects) {
		if s.dir.isAside() {
			continue
		}
		if err := r.stopAppendsTo(ctx, s); err != nil {
			continue
		}
		if closing { // nobody else is sealing
			r.sealer.sealAll()
		}
		if !r.dueForRescue(s, now, closing) {
			continue
		}
		if r.tryEvacuate(ctx, s) {
			return true
		}
	}
	return false
}

func (r *reclaimer) stopAppendsTo(ctx context.Context, s *segment) error {
	if err := s.dir.appendTurn.Take(ctx); err != nil {
		return err
	}
	defer s.dir.appendTurn.Give()
	r.ledger.mu.Lock()
	defer r.ledger.mu.Unlock()
	if s.state == active {
		r.ledger.deactivate(s.dir)
	}
	return nil
}

func (r *reclaimer) dueForRescue(s *segment, now time.Time, closing bool) bool {
	r.ledger.mu.Lock()
	defer r.ledger.mu.Unlock()
	if r.owner == nil || s.state != sealed {
		return false
	}
	if closing {
		return r.ledger.atRisk(s) || s.mutilated && !s.evacuated
	}
	return now.After(s.retryAt)
}
