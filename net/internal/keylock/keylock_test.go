package keylock_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/blockd/blockd/net/internal/keylock"
)

func TestOnlyTheSameKeyWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks keylock.Set
		for i := range 1000 {
			defer locks.Lock(fmt.Sprint(i))()
		}
		var entered atomic.Int64
		unlocks := make(chan func(), 3)
		for range 3 {
			go func() {
				unlocks <- locks.Lock("shared")
				entered.Add(1)
			}()
		}
		for turn := range int64(3) {
			synctest.Wait()
			if entered.Load() != turn+1 {
				t.Errorf("%d have had the lock after %d unlocks", entered.Load(), turn)
			}
			(<-unlocks)()
		}
	})
}
