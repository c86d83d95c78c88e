package blockd_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/blockd/blockd"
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
