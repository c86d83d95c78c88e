package blockd_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func TestQuotasThatChangeUnderConcurrentUseKeepAnExactCount(t *testing.T) {
	r := newRig(t, blockd.Options{Memory: 8 << 20}, realFiles)
	choices := [][]blockd.Quota{
		nil, {{Prefix: "a/", Size: 1 << 20}}, {{Prefix: "a/", Size: 20 << 10, Evict: true}},
		{{Prefix: "a/1", Size: 10 << 10, Evict: true}, {Prefix: "a/2", Size: 5 << 10}}, {{Prefix: "a", Size: 1 << 20, Evict: true}},
	}
	for round := range 40 {
		var done atomic.Bool
		var writers sync.WaitGroup
		for range 3 {
			writers.Go(func() {
				for !done.Load() {
					id := fmt.Sprint("a/", rand.IntN(300))
					err := r.Put(t.Context(), id, make([]byte, rand.IntN(300)))
					if rand.IntN(4) == 0 {
						err = r.Delete(t.Context(), id)
					}
					if err != nil && !errors.Is(err, blockd.ErrDiskFull) && !errors.Is(err, blockd.ErrNotFound) {
						t.Error(err)
					}
				}
			})
		}
		var err error
		for i := range 5 {
			err = errors.Join(err, r.SetQuotas(t.Context(), choices[(round+i*i)%len(choices)]))
		}
		done.Store(true)
		writers.Wait()
		r.must(err)
		for _, q := range r.Stats().Quotas {
			if want, err := r.Usage(t.Context(), q.Prefix); err != nil || q.Usage != want || r.QuotaReserved() != 0 {
				t.Fatalf("round %d: %s counts %+v and holds %+v, %v", round, q.Prefix, q.Usage, want, err)
			}
		}
	}
	r.wantError(r.SetQuotas(t.Context(), []blockd.Quota{{Prefix: "a", Size: 0}}), blockd.ErrInvalidOption)
}

func TestADiskLimitMovesWhileTheStoreIsOpen(t *testing.T) {
	r := newRig(t, blockd.Options{Disk: 32 << 20, EvictWhenFull: true})
	r.putMany("a/", 400, 50<<10)
	r.must(r.SetDisk(10 << 20))
	blocktest.Eventually(t, "the store fits", func() bool { return r.allocated() <= 10<<20 })
	if lost := r.survey(); len(lost) > 300 {
		t.Errorf("%d of 400 blocks were evicted", len(lost))
	}
	r.must(r.SetDisk(0))
	r.putMany("b/", 800, 50<<10)
	r.wantAll()
	r.wantError(r.SetDisk(2<<20), blockd.ErrInvalidOption)
}
