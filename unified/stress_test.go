package unified_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/blockd/blockd/unified"
)

var seedFlag = flag.Uint64("seed", 0, "seed of the stress test; 0 picks one")

// Nothing here has a deadline, so a lost wake-up ends as a deadlock, which
// synctest reports.
func TestStressKeepsTheLimitAndEndsAtZero(t *testing.T) {
	seed := *seedFlag
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("-seed=%d", seed)
	for _, moving := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) { stress(t, seed, moving) })
	}
}

func stress(t *testing.T, seed uint64, movingLimit bool) {
	const limit, workers, steps = 10_000, 8, 5000
	var (
		a        *unified.Account
		inUse    atomic.Int64 // raised after a grant and lowered before a release
		evicting atomic.Bool
		blocks   = make(chan int64, limit)
	)
	took := func(n int64) {
		if total := inUse.Add(n); total > limit {
			t.Errorf("%d bytes in use", total)
		}
	}
	drop := func() int64 {
		select {
		case n := <-blocks:
			inUse.Add(-n)
			a.ReleaseStorage(n)
			return n
		default:
			return 0
		}
	}
	a = unified.NewAccount(unified.Options{
		Limit: limit, StorageRegion: limit / 2,
		Evict: func(_ context.Context, need int64) (int64, error) {
			if evicting.Swap(true) || need <= 0 {
				t.Errorf("eviction of %d bytes is needless or overlaps another", need)
			}
			defer evicting.Store(false)
			runtime.Gosched()
			return drop(), nil
		},
	})

	var wg sync.WaitGroup
	for id := range uint64(workers) {
		wg.Go(func() {
			rng := rand.New(rand.NewPCG(seed, id))
			task := a.NewTask(fmt.Sprint(id))
			defer func() { inUse.Add(-task.Held()); task.Close() }()
			for range steps {
				ctx, cancel := context.WithCancel(t.Context())
				if rng.IntN(8) == 0 {
					go cancel()
				}
				var err error
				n := 1 + rng.Int64N(limit>>rng.IntN(6))
				switch op := rng.IntN(10); {
				case op < 2:
					if a.TryStorage(n) {
						took(n)
						blocks <- n
					}
				case op < 5:
					if err = a.AcquireStorage(ctx, n); err == nil {
						took(n)
						blocks <- n
					}
				case op < 7:
					n, err = task.Acquire(ctx, n)
					took(n)
				case op < 9:
					n = min(2*n, task.Held())
					inUse.Add(-n)
					task.Release(n)
				case movingLimit:
					err = a.SetLimit(ctx, limit-n, rng.Int64N(limit-n+1))
				default:
					drop()
				}
				cancel()
				if err != nil && !errors.Is(err, unified.ErrNoMemory) && !errors.Is(err, context.Canceled) {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	for drop() > 0 {
		continue
	}
	if u := a.Usage(); u.Storage != 0 || u.Execution != 0 || len(u.Tasks) != 0 || a.Available() != u.Limit {
		t.Errorf("at the end: %+v with %d free", u, a.Available())
	}
}
