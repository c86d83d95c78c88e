package rawsock

import (
	"time"
)

const (
	// spinTime is about what it costs to fall asleep and be woken in a virtual machine, and
	// longer than a daemon on the same host takes over a small block.
	spinTime = 80 * time.Microsecond
	// maxRest bounds the waits that are left out after one in vain.
	maxRest = 512
)

// A spinner decides whether waiting awake pays. It does not if the peer is far away, or
// needs the very core that would spin, so each failure doubles the rest before the next try.
type spinner struct {
	rest, left int
}

func (sp *spinner) due() bool {
	if sp.left > 0 {
		sp.left--
		return false
	}
	return true
}

func (sp *spinner) note(inTime bool) {
	if inTime {
		sp.rest /= 2
		return
	}
	sp.left, sp.rest = sp.rest, min(2*sp.rest+1, maxRest)
}

// Expect waits a moment, without sleeping, for bytes that are about to arrive. The next Read
// then neither fails its first try nor has to be woken.
func (s *Socket) Expect() {
	if s.maySpin && s.ticks.Load() && s.spinner.due() {
		_ = s.raw.Control(s.trySpin) // Read reports a socket that is closed
	}
}

func (s *Socket) spin(fd uintptr) {
	if readable(fd) {
		return
	}
	inTime := false
	for start := time.Now(); !inTime && time.Since(start) < spinTime; {
		inTime = readable(fd)
	}
	s.spinner.note(inTime)
}
