package unified_test

import (
	"context"
	"errors"
	"io"
	"math"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"

	"github.com/blockd/blockd/unified"
)

// fullAccount returns an account that holds 1000 of 1000 bytes in storage. Each
// eviction waits for a value on the channel, frees that much, and returns it.
func fullAccount() (*unified.Account, chan int64) {
	var a *unified.Account
	yield := make(chan int64)
	a = unified.NewAccount(unified.Options{
		Limit: 1000, StorageRegion: 500,
		Evict: func(ctx context.Context, _ int64) (int64, error) {
			select {
			case n := <-yield:
				a.ReleaseStorage(n)
				return n, nil
			case <-ctx.Done():
				return 0, ctx.Err()
			}
		},
	})
	a.TryStorage(1000)
	return a, yield
}

func wantErr(t *testing.T, got, want error, mentions ...string) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got error %v, want %v", got, want)
		return
	}
	for _, m := range mentions {
		if !strings.Contains(got.Error(), m) {
			t.Errorf("error %q does not mention %q", got, m)
		}
	}
}

func TestFreedBytesGoToWaitersInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, yield := fullAccount()
		large := blocked(t, func() { wantErr(t, a.AcquireStorage(t.Context(), 300), nil) })
		small := blocked(t, func() { wantErr(t, a.AcquireStorage(t.Context(), 10), nil) })
		yield <- 200
		synctest.Wait()
		if a.TryStorage(1) || a.Available() != 0 || a.Usage().Storage != 800 {
			t.Errorf("the first waiter's bytes went elsewhere: %+v", a.Usage())
		}
		yield <- 100
		large()
		yield <- 50
		small()
		if free := a.Available(); free != 40 {
			t.Errorf("Available() = %d, want 40", free)
		}
	})
}

func TestReleaseServesWaitersBehindASlowEviction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, yield := fullAccount()
		first := blocked(t, func() { wantErr(t, a.AcquireStorage(t.Context(), 100), nil) })
		second := blocked(t, func() { wantErr(t, a.AcquireStorage(t.Context(), 100), nil) })
		a.ReleaseStorage(200)
		second()
		yield <- 0
		first()
	})
}

func TestBytesEvictedForATaskGoToIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, yield := fullAccount()
		r := &rig{Account: a, t: t}
		returned := blocked(t, func() { r.acquire(a.NewTask("a"), 300, 300) })
		yield <- 200
		if synctest.Wait(); a.TryStorage(1) {
			t.Error("storage took bytes that were evicted for a task")
		}
		yield <- 600 // blocks go whole, even below the region
		returned()
		r.expect(300, 200, 0)
	})
}

func TestEveryWaitEnds(t *testing.T) {
	for name, want := range map[string]error{"cancel": context.Canceled, "close": unified.ErrClosed} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				acquire := func(task *unified.Task) func() {
					return func() {
						_, err := task.Acquire(ctx, 100)
						wantErr(t, err, want)
					}
				}
				full, _ := fullAccount()
				busy := newRig(t, 500)
				hog := busy.NewTask("hog")
				busy.acquire(hog, 1000, 1000)
				waits := []func(){
					blocked(t, func() { wantErr(t, full.AcquireStorage(ctx, 100), want) }), // evicting
					blocked(t, func() { wantErr(t, full.AcquireStorage(ctx, 100), want) }), // in line
					blocked(t, acquire(full.NewTask("in line"))),
					blocked(t, func() { wantErr(t, full.SetLimit(ctx, 900, 450), want) }),
					blocked(t, acquire(busy.NewTask("below its share"))),
				}
				if name == "cancel" {
					cancel()
				} else {
					full.Close()
					busy.Close()
				}
				for _, returned := range waits {
					returned()
				}
				full.ReleaseStorage(1000)
				hog.Release(1000)
				if full.Available() != 900 || busy.Available() != 1000 {
					t.Errorf("free: %d and %d, want 900 and 1000", full.Available(), busy.Available())
				}
				if got := full.TryStorage(1); got != (name == "cancel") {
					t.Errorf("TryStorage(1) = %t", got)
				}
			})
		})
	}
}

func TestClosingATaskEndsItsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 500)
		r.acquire(r.NewTask("hog"), 1000, 1000)
		task := r.NewTask("late")
		returned := blocked(t, func() {
			_, err := task.Acquire(t.Context(), 100)
			wantErr(t, err, unified.ErrClosed)
		})
		task.Close()
		returned()
	})
}

func TestErrorsCarryTheNumbersAndTheCause(t *testing.T) {
	a := unified.NewAccount(unified.Options{
		Limit: 1000,
		Evict: func(context.Context, int64) (int64, error) { return 0, io.ErrShortWrite },
	})
	r := &rig{Account: a, t: t}
	join := a.NewTask("join\n")
	r.acquire(a.NewTask("sort"), 400, 400)
	r.acquire(join, 300, 300)
	r.store(300, true)

	wantErr(t, a.AcquireStorage(t.Context(), math.MaxInt64), unified.ErrNoMemory, "at most 300")
	err := a.AcquireStorage(t.Context(), 77)
	wantErr(t, err, unified.ErrNoMemory, "need 77", "limit 1000", "storage holds 300")
	wantErr(t, err, io.ErrShortWrite)
	_, err = join.Acquire(t.Context(), math.MaxInt64)
	wantErr(t, err, unified.ErrNoMemory, `400 by "sort", 300 by "join\n"`)
	wantErr(t, err, io.ErrShortWrite)
}

func TestBadSizesChangeNothing(t *testing.T) {
	r := newRig(t, 500)
	task := r.NewTask("a")
	_, err := task.Acquire(t.Context(), -1)
	if err == nil || r.TryStorage(-1) || r.AcquireStorage(t.Context(), -1) == nil ||
		r.SetLimit(t.Context(), -1, 0) == nil || r.SetLimit(t.Context(), 10, 11) == nil {
		t.Error("a bad size was accepted")
	}
	task.Release(-1)
	defer func() {
		if recover() == nil {
			t.Error("releasing storage that is not held did not panic")
		}
		r.expect(0, 0, 0)
	}()
	r.ReleaseStorage(1)
}

func TestUsageShowsActiveTasksAndTheBoundary(t *testing.T) {
	r := newRig(t, 500)
	small, large, idle := r.NewTask("small"), r.NewTask("large"), r.NewTask("idle")
	r.acquire(idle, 10, 10)
	idle.Release(10)
	r.acquire(large, 700, 700)
	r.acquire(small, 100, 100)
	large.Release(300)
	r.store(50, true)
	want := unified.Usage{
		Limit: 1000, StorageRegion: 500, Storage: 50, Execution: 500, StoragePool: 200,
		Tasks: []unified.TaskUsage{{"large", 400}, {"small", 100}},
	}
	if diff := cmp.Diff(want, r.Usage()); diff != "" {
		t.Error(diff)
	}
}

func TestShrinkingTheLimit(t *testing.T) {
	r := newRig(t, 500)
	task := r.NewTask("a")
	r.acquire(task, 300, 300)
	r.store(700, true)
	wantErr(t, r.SetLimit(t.Context(), 600, 300), nil)
	r.expect(300, 300, 400)

	wantErr(t, r.SetLimit(t.Context(), 200, 100), unified.ErrNoMemory, "100 bytes", `300 by "a"`)
	r.expect(300, 0, 300)
	r.store(1, false)
	r.acquire(task, 1, 0)
	task.Release(150)
	r.store(50, true)
	r.expect(150, 50, 0)
}

func TestGrowingTheLimitWakesTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 500)
		r.acquire(r.NewTask("hog"), 1000, 1000)
		returned := blocked(t, func() { r.acquire(r.NewTask("late"), 400, 400) })
		wantErr(t, r.SetLimit(t.Context(), 2000, 1000), nil)
		returned()
	})
}

func TestHotPathsDoNotAllocate(t *testing.T) {
	r := newRig(t, 500)
	task, ctx := r.NewTask("a"), t.Context()
	allocs := testing.AllocsPerRun(100, func() {
		r.TryStorage(10)
		_ = r.AcquireStorage(ctx, 10)
		r.ReleaseStorage(20)
		granted, _ := task.Acquire(ctx, 10)
		task.Release(granted)
	})
	if allocs != 0 {
		t.Errorf("%v allocations, want 0", allocs)
	}
}

func BenchmarkTryAndRelease(b *testing.B) {
	a := unified.NewAccount(unified.Options{Limit: 1 << 30})
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			a.TryStorage(4096)
			a.ReleaseStorage(4096)
		}
	})
}

func TestATaskIsOwedOnlyItsShareOfWhatAnotherOverdraws(t *testing.T) {
	r := newRig(t, 200)
	r.store(200, true)
	first, second := r.NewTask("first"), r.NewTask("second")
	owed := func(task *unified.Task, n int64, want bool) {
		t.Helper()
		if got := task.Owed(n); got != want {
			t.Errorf("Owed(%d) = %t with %+v", n, got, r.Usage())
		}
	}
	owed(first, 1, false)
	r.acquire(first, 600, 600)
	owed(second, 400, true) // it counts among the tasks before it holds anything
	owed(second, 401, false)
	r.acquire(second, 200, 200)
	owed(second, 200, true)
	owed(second, 201, false)
	owed(first, 1, false)
	first.Release(200)
	owed(second, 200, false)
}
