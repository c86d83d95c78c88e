package crashsim

import (
	"fmt"
	"slices"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// An edition is what one put stored, or else the id's absence.
type edition struct {
	absent  bool
	data    []byte
	level   blockd.Level
	ttl     time.Duration
	expires [2]time.Time      // the earliest and the latest
	result  backend.PutResult // has the version, once that is known

	// homes are the files in which its record has been seen. For an absence they are
	// those of the editions that it ended.
	homes        []*file
	asked, acked moment // when its call began, and returned
	seen         moment // when it was last known to be there
	// vouched is when the store last promised that it was safe. No earlier loss of a
	// file excuses its own.
	vouched moment
	// disowned means that a Sync has reported its loss, so no later one speaks for it.
	disowned bool
	// strayed means that it may also have been written to a directory that then failed to answer.
	strayed bool
	// unacked means that no call has acknowledged it, so a Sync need not report its loss.
	unacked bool
}

func (e *edition) String() string {
	if e.absent {
		return "nothing"
	}
	return fmt.Sprintf("{%d bytes, %v, ttl %v, version %d, in %v}", len(e.data), e.level, e.ttl, e.result.Version, e.homes)
}

func (e *edition) mayHaveExpired() bool { return e.ttl > 0 && !time.Now().Before(e.expires[0]) }

func (e *edition) expiredBy(t time.Time) bool { return e.ttl > 0 && !t.Before(e.expires[1]) }

// lostItsFile reports whether a file that it was in has been removed under the store.
func (e *edition) lostItsFile() bool {
	return slices.ContainsFunc(e.homes, func(f *file) bool { return f.removed > e.vouched })
}

func (e *edition) wasIn(holds func(*directory) bool) bool {
	return slices.ContainsFunc(e.homes, func(f *file) bool { return holds(f.dir) })
}

// An outage is how a store's life ends. Each may lose more than the one before.
type outage int

const (
	kill outage = iota
	killAfterFailedSync
	powerCut
	outages
)

func (o outage) String() string {
	return [...]string{"kill", "kill after a failed sync", "power cut"}[o]
}

// A fate lists what an id may hold: now, and after each kind of outage. What a call may
// do enters it before the call is made, and what the call promises only once it has
// returned to a living process.
type fate struct {
	id    string
	now   []*edition
	after [outages][]*edition
	// changing is the edition of a call that has not returned.
	changing *edition
	// owed is the latest put, if a caller who outlives the process has made it.
	owed *edition
	// veiled means that a directory is absent, which may know better than a read does.
	veiled bool
	// buried editions were ended while their directory was away. They return if the
	// record of that is away or lost in its turn.
	buried []*edition
}

func newFate(id string) *fate {
	f := &fate{id: id, now: []*edition{{absent: true}}}
	f.secure(powerCut)
	return f
}

// absence returns an edition that ends all others.
func (f *fate) absence() *edition {
	gone := &edition{absent: true}
	for _, e := range f.after[powerCut] {
		gone.homes = union(gone.homes, e.homes...)
	}
	return gone
}

func union[T comparable](set []T, more ...T) []T {
	for _, item := range more {
		if !slices.Contains(set, item) {
			set = append(set, item)
		}
	}
	return set
}

// allow says that an edition may be found after any outage.
func (f *fate) allow(e *edition) {
	for o := range f.after {
		f.after[o] = union(f.after[o], e)
	}
}

// become says that the id is known to hold an edition.
func (f *fate) become(e *edition) {
	f.now, f.veiled = []*edition{e}, false
	f.allow(e)
}

// secure says that what the id holds now survives outages up to the worst.
func (f *fate) secure(worst outage) {
	if f.veiled {
		return
	}
	for _, e := range f.after[worst] {
		mayBeAway := e.strayed || e.wasIn((*directory).mayBeAway)
		if !e.absent && e.level != blockd.MemoryOnly && mayBeAway && !slices.Contains(f.now, e) {
			f.buried = union(f.buried, e)
		}
	}
	for o := range worst + 1 {
		f.after[o] = slices.Clone(f.now)
	}
	if f.changing != nil {
		f.allow(f.changing)
	}
}

// suffer applies an outage.
func (f *fate) suffer(o outage) {
	f.now, f.veiled = slices.Clone(f.after[o]), false
	for _, e := range f.after[powerCut] {
		e.absent = e.absent || e.level == blockd.MemoryOnly
	}
	f.secure(o)
}

// size returns the most bytes that the id may hold, once expired blocks have gone.
func (f *fate) size(onDisk bool) (most int64) {
	for _, e := range f.now {
		if !e.absent && !e.expiredBy(time.Now()) && (!onDisk || e.level != blockd.MemoryOnly) {
			most = max(most, int64(len(e.data))+overhead)
		}
	}
	return most
}
