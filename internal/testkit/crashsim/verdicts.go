package crashsim

import (
	"errors"
	"slices"

	"github.com/blockd/blockd/internal/verdict"
)

// verdicts follow what the store has told its user, who is all the actors together. A
// verdict is a Sync's success, or its news of a loss.
type verdicts struct {
	last     moment // when the latest was given
	lastLoss moment
	running  int // Syncs that have not returned
	// harm is when something last happened that may have lost a write.
	harm moment
	// told is the start of the latest Sync that told of a loss.
	told moment
	// untold is an id whose loss the next verdict has to tell.
	untold *fate
	// unjudged are the acknowledged writes that no verdict has covered yet.
	unjudged []write
}

type write struct{ asked, acked moment }

func (s *simulation) acknowledged(c *call) {
	s.verdicts.unjudged = append(s.verdicts.unjudged, write{c.start, s.now()})
}

// give notes the verdict of a Sync that began at start.
func (v *verdicts) give(start, now moment) {
	v.last = now
	v.unjudged = slices.DeleteFunc(v.unjudged, func(w write) bool { return w.acked < start })
}

// mayRepeat reports whether a write was under way when a loss was told. Its version may be
// below the lost one, so the range of the verdict that covers it can have that loss again.
func (v *verdicts) mayRepeat(told moment) bool {
	return slices.ContainsFunc(v.unjudged, func(w write) bool { return w.asked < told && told < w.acked })
}

// sync makes a Sync, and checks its answer.
func (s *simulation) sync(c *call) {
	v := &s.verdicts
	previous := v.last
	v.running++
	defer func() { v.running-- }()
	err := s.store.Sync(c.ctx)
	alone := v.running == 1 && v.last == previous
	s.disks.locate()

	if errors.Is(err, verdict.ErrLost) {
		s.hearOfLoss(c, err)
		return
	}
	heard := s.judge(c, err)
	if err == nil {
		v.give(c.start, s.now())
	}
	if !heard {
		return
	}
	if v.untold != nil && alone {
		s.fail(v.untold.id, "a Sync has succeeded, though an outage took the put of %s that came after the one before", v.untold.id)
	}
	s.secureAll(c.start, previous, alone)
}

// forgive drops what the next verdict has to tell, because the store's note of it may
// have been in a file that was removed or a directory that is forgotten.
func (s *simulation) forgive() {
	s.verdicts.untold = nil
	if s.settings.overHTTP() {
		s.verdicts.last = s.now()
	}
	for _, f := range s.fates {
		f.owed = nil
	}
}

// checkOwed notes whether an outage has taken a put that has had no verdict yet.
func (a *actor) checkOwed(f *fate) {
	e := f.owed
	if f.owed = nil; e == nil || e.asked < a.verdicts.last || a.disks.dead {
		return
	}
	if !slices.Contains(f.now, e) && !a.mayBeMissing(e) {
		a.verdicts.untold = f
		a.counts["an outage takes a put that was made over HTTP"]++
	}
}

// secureAll applies a Sync or a Close that has succeeded.
func (s *simulation) secureAll(start, previous moment, alone bool) {
	for _, f := range s.fates {
		f.synced(start, previous, alone)
		if !s.disks.anyAway() {
			f.buried = nil
		}
	}
}

// checkCause ends a call that tells of a loss, which must have a cause since its caller was last told.
func (s *simulation) checkCause(c *call, err error, told moment) {
	v := &s.verdicts
	s.counts["a loss is told"]++
	s.end(c, err)
	news := v.harm > told || v.lastLoss > c.start || s.disks.faultDuring(c) || s.disks.hang.affects(c.began)
	if !news && !v.mayRepeat(told) && !s.disks.dead {
		s.fail("", "%s tells of a loss that has no cause, or was told before: %v", c.name, err)
	}
}

// hearOfLoss applies a Sync that tells of a loss. What was unsynced in a harmed place is
// then no longer the store's to keep.
func (s *simulation) hearOfLoss(c *call, err error) {
	v := &s.verdicts
	s.checkCause(c, err, v.told)
	v.give(c.start, s.now())
	v.lastLoss, v.told, v.untold = v.last, c.start, nil
	for _, f := range s.fates {
		if len(f.after[powerCut]) == 1 {
			continue
		}
		for _, e := range f.after[powerCut] {
			e.disowned = e.disowned || e.inDoubt()
		}
	}
}

func (e *edition) inDoubt() bool { return e.lostItsFile() || e.wasIn((*directory).mayBeAway) }

// synced applies a Sync that succeeded. It began at start, and follows a previous verdict.
// Unless it ran alone, another may have been told of a loss in its place.
func (f *fate) synced(start, previous moment, alone bool) {
	uncovered := func(e *edition) bool { return e.acked > start || e.disowned || (e.unacked || !alone) && e.inDoubt() }
	if slices.ContainsFunc(f.now, uncovered) {
		return
	}
	for _, e := range f.now {
		if alone && e.asked > previous {
			e.vouched = max(e.vouched, start)
		}
	}
	f.secure(powerCut)
}
