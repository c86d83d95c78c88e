package mmapdisk

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestWritersInStepShareEachFlush(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // so that yielding lets the others run
	synctest.Test(t, func(t *testing.T) {
		const rounds = 50
		var f flusher
		var writers sync.WaitGroup
		flushes := 0
		for range 8 {
			writers.Go(func() {
				for range rounds {
					f.note()
					if err := f.flush(t.Context(), func() error {
						flushes++
						time.Sleep(time.Millisecond)
						return nil
					}); err != nil {
						t.Error(err)
					}
				}
			})
		}
		writers.Wait()
		if flushes < rounds || flushes > rounds+5 {
			t.Errorf("%d rounds took %d flushes", rounds, flushes)
		}
	})
}
