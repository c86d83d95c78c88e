package crashsim

import (
	"errors"
	"slices"
	"strings"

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
}

// verdict makes a call that promises what Sync does.
func (s *simulation) verdict(c *call, do func() error) {
	v := &s.verdicts
	previous := v.last
	v.running++
	err := do()
	v.running--
	alone := v.running == 0 && v.last == previous
	s.disks.locate()

	if (errors.Is(err, verdict.ErrLost) || err != nil && strings.Contains(err.Error(), "not synced")) && !s.disks.dead {
		s.hearOfLoss(c, err)
		return
	}
	if !s.judge(c, err) {
		return
	}
	v.last = s.now()
	allPresent := !s.disks.anyAway()
	for _, f := range s.fates {
		if f.synced(c.start, previous, alone); allPresent {
			f.buried = nil
		}
	}
}

// hearOfLoss checks that a loss has a cause, and has not been told before. What was
// unsynced in a harmed place is then no longer the store's to keep.
func (s *simulation) hearOfLoss(c *call, err error) {
	v := &s.verdicts
	s.counts["a loss is told"]++
	s.note("", "%s: %v", c.name, err)
	if news := v.harm > v.told || v.lastLoss > c.start || s.disks.faultDuring(c); !news {
		s.fail("", "%s tells of a loss that has no cause, or was told before: %v", c.name, err)
	}
	v.last = s.now()
	v.lastLoss, v.told = v.last, c.start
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
	if slices.ContainsFunc(f.now, func(e *edition) bool { return e.acked > start || e.disowned || !alone && e.inDoubt() }) {
		return
	}
	for _, e := range f.now {
		if alone && e.asked > previous {
			e.vouched = max(e.vouched, start)
		}
	}
	f.secure(powerCut)
}
