package crashsim

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/blockd/blockd"
)

// An actor makes random calls, one at a time, on ids that only it uses.
type actor struct {
	*simulation
	own    []*fate
	latest uint64 // the highest version that it has seen

	uploads  []*upload  // all that are open, stalled or not
	readings []*reading // likewise
	buffer   []byte
}

func newActor(s *simulation, n int) *actor {
	a := &actor{simulation: s}
	for i := range 8 {
		a.own = append(a.own, newFate(fmt.Sprintf("%d/%d/%d", n, i%4, i)))
	}
	s.fates = append(s.fates, a.own...)
	return a
}

// act plays the actor's part in one life.
func (a *actor) act() {
	for steps := rand.N(300); steps > 0 && !a.over(); steps-- {
		a.step(oneOf(a.own...))
		a.checkMemory()
	}
	for len(a.uploads) > 0 {
		a.endUpload(a.uploads[0])
	}
	for len(a.readings) > 0 {
		a.endReading(a.readings[0])
	}
}

func (a *actor) step(f *fate) {
	switch dice := rand.N(1000); {
	case dice < 380:
		a.put(a.newUpload(f, drawSize()))
	case dice < 500:
		a.startUpload(a.newUpload(f, drawSize()))
	case dice < 510:
		a.announceInVain(f)
	case dice < 513:
		a.churn()
	case dice < 570:
		a.resume()
	case dice < 660:
		a.delete(f.id)
	case dice < 680:
		a.delete(f.id[:4])
	case dice < 750:
		c := a.beginWaiting("", "sync")
		defer c.cancel()
		a.sync(c)
	case dice < 760:
		a.setMemory()
	case dice < 800: // lets blocks expire, faults fade, and compaction and the scrub run
		time.Sleep(rand.N(oneOf(time.Second, 2*linger)))
	case dice < 840:
		a.view(f)
	default:
		a.read(f, oneIn(6))
	}
}

// resume goes on with an upload or a reading that has stalled.
func (a *actor) resume() {
	switch {
	case len(a.uploads) > 0 && oneIn(2):
		a.continueUpload(oneOf(a.uploads...))
	case len(a.readings) > 0:
		a.finishReading(oneOf(a.readings...))
	}
}

// delete deletes an id, or a prefix that ends in a slash.
func (a *actor) delete(name string) {
	var doomed []*fate
	for _, f := range a.own {
		if strings.HasPrefix(f.id, name) {
			doomed, f.changing, f.owed = append(doomed, f), f.absence(), nil
			f.allow(f.changing)
		}
	}
	c := a.beginWaiting(name, "delete "+name)
	defer c.cancel()
	var err error
	if strings.HasSuffix(name, "/") {
		_, err = a.store.DeletePrefix(c.ctx, name)
	} else if err = a.store.Delete(c.ctx, name); errors.Is(err, blockd.ErrNotFound) {
		a.foundNothing(doomed[0])
		err = nil
	}

	heard := a.judge(c, err)
	if heard {
		a.acknowledged(c)
	}
	for _, f := range doomed {
		gone := f.changing
		gone.homes, gone.acked, gone.unacked, f.changing = f.absence().homes, a.now(), !heard, nil
		if heard {
			f.become(gone)
			f.secure(killAfterFailedSync)
		} else {
			f.now = append(f.now, gone)
		}
	}
}

// inFlight returns the room that the actor's open uploads and readings have a right to.
func (a *actor) inFlight(onDisk bool) (bytes int64) {
	for _, u := range a.uploads {
		bytes += int64(u.sent) + overhead
		if u.streams && !onDisk { // It is gathered in pieces, and gets its final place once a quarter has come.
			bytes += int64(4*u.sent) + 16<<10
		}
	}
	for _, r := range a.readings {
		if bytes += r.size + overhead; onDisk {
			bytes += segmentSize
		}
	}
	return bytes
}

// announced returns the bytes that the actor's uploads have promised, and not sent.
func (a *actor) announced() (bytes int64) {
	for _, u := range a.uploads {
		if u.sized {
			bytes += int64(len(u.edition.data) - u.sent)
		}
	}
	return bytes
}
