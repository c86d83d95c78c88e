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
		end := make(chan struct{})
		defer close(end)
		for i := range 1000 {
			go func() {
				defer locks.Lock(fmt.Sprint(i))()
				<-end
			}()
		}
		synctest.Wait()
		var entered atomic.Int64
		leave := make(chan struct{})
		for range 3 {
			go func() {
				defer locks.Lock("shared")()
				entered.Add(1)
				<-leave
			}()
		}
		for turn := range int64(3) {
			synctest.Wait()
			if entered.Load() != turn+1 {
				t.Errorf("%d have had the lock after %d unlocks", entered.Load(), turn)
			}
			leave <- struct{}{}
		}
	})
}
