package server

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func TestAPostHasExactlyOneReaderWhateverItsCallsTake(t *testing.T) {
	var r relief
	var p post
	var readers, calls, reliefs atomic.Int64
	finished := make(chan struct{})
	p.read = func() {
		for {
			if readers.Add(1) != 1 {
				t.Error("two goroutines are reading")
			}
			call := calls.Add(1)
			readers.Add(-1)
			if call == 200 {
				close(finished)
				return
			}
			absence := r.leave(&p)
			if call%50 == 0 { // this one ends only if the next ones are read
				<-finished
			}
			time.Sleep(time.Duration(call%5) * reliefTick / 2)
			if !p.resume(absence) {
				reliefs.Add(1)
				return
			}
			if call%20 == 0 { // the watch lapses
				time.Sleep(3 * reliefTick)
			}
		}
	}
	go p.read()
	<-finished
	blocktest.Eventually(t, "the stuck calls were relieved, and the watch is over", func() bool {
		return reliefs.Load() >= 3 && !p.watched.Load()
	})
}
