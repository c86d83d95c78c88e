package blockd_test

import (
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func TestBlocksLeaveWithinATickOfExpiring(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{})
		r.put("lasting", 100)
		r.put("longest", 100, blockd.WithTTL(math.MaxInt64))
		r.put("renewed", 100, blockd.WithTTL(time.Second))
		r.put("renewed", 100, blockd.WithTTL(time.Hour))
		const seconds, each = 6, 50
		for i := range seconds * each {
			ttl := time.Duration(i%seconds)*time.Second + time.Second/4
			r.must(r.Put(t.Context(), fmt.Sprint("brief/", i), nil, blockd.WithTTL(ttl), blockd.WithLevel(blockd.Level(i%2*2))))
		}
		for second := range seconds {
			if second == seconds/2 {
				r.reopen()
			}
			time.Sleep(time.Second + time.Millisecond)
			if got, want := r.Stats().Blocks, int64(3+(seconds-1-second)*each); got != want {
				t.Fatalf("%d blocks after %d seconds, want %d", got, second+1, want)
			}
		}
		r.wantAll()
		info, err := r.Stat(t.Context(), "longest")
		r.must(err)
		if years := info.Expires.Year() - time.Now().Year(); years != 292 {
			t.Errorf("the longest TTL ends after %d years", years)
		}
	})
}

func TestSeveralCallersRemoveEachExpiredBlockOnce(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{})
		r.putMany("lasting/", 100, 10)
		const n = 2000
		for i := range n {
			r.must(r.Put(t.Context(), fmt.Sprint("brief/", i), nil, blockd.WithTTL(time.Millisecond)))
		}
		time.Sleep(time.Millisecond) // The housekeeper's first tick is still to come.
		var removed atomic.Int64
		blocktest.InParallel(t, 4, func(int) error {
			count, err := r.RemoveExpired(t.Context())
			removed.Add(int64(count))
			return err
		})
		if stats := r.Stats(); removed.Load() != n || stats.Expired != n || stats.Blocks != 100 {
			t.Errorf("%d removed and %d counted, want %d; %d are left", removed.Load(), stats.Expired, n, stats.Blocks)
		}
		r.wantAll()
	})
}
