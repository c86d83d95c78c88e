package shuffle_test

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/invariants"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/shuffle"
)

// hold has a task of its own keep n bytes, which it cannot spill.
func hold(t *testing.T, store *blockd.Store, n int) *blockd.Buffer {
	task := store.NewTask("operator")
	t.Cleanup(func() { task.Close() })
	buf, err := task.Alloc(t.Context(), n)
	must(t, err)
	return buf
}

func TestASorterMakesDoWithWhatAnIdleOperatorLeaves(t *testing.T) {
	all := records(1, 150_000, keyShapes["random"], 0)
	for _, free := range []int{2 << 20, 600 << 10, 256 << 10} {
		t.Run(fmt.Sprint(free), func(t *testing.T) {
			store := open(t, blockd.Options{Memory: 64 << 20})
			hold(t, store, 64<<20-free)
			wantRecords(t, filled(t, store, shuffle.SortOptions{}, all).Sorted(t.Context()), sorted(all))
			wantRecords(t, filled(t, store, shuffle.SortOptions{Combine: concatenate}, all).Sorted(t.Context()), combined(all))
		})
	}
}

func TestASorterWaitsIfNothingIsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := open(t, blockd.Options{Memory: 8 << 20})
		all, buf := records(1, 100, keyShapes["random"], 0), hold(t, store, 8<<20)
		sorter := filled(t, store, shuffle.SortOptions{}, nil)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := sorter.Add(ctx, nil, nil)
		if wantError(t, err, context.DeadlineExceeded); !strings.Contains(err.Error(), `by "operator"`) {
			t.Error(err)
		}
		time.AfterFunc(time.Minute, buf.Free)
		for _, rec := range all {
			must(t, sorter.Add(t.Context(), rec.Key, rec.Value))
		}
		wantRecords(t, sorter.Sorted(t.Context()), sorted(all))
	})
}

func TestAnIdleSorterSpillsForAnotherTask(t *testing.T) {
	all := records(1, 150_000, keyShapes["random"], 0)
	for _, combine := range []shuffle.CombineFunc{nil, concatenate} {
		store, want := open(t, blockd.Options{Memory: 4 << 20}), sorted(all)
		if combine != nil {
			want = combined(all)
		}
		sorter := filled(t, store, shuffle.SortOptions{Combine: combine}, all)
		hold(t, store, 2<<20).Free()
		wantRecords(t, atRecords(sorter.Sorted(t.Context()), 20_000, func() { hold(t, store, 2<<20).Free() }), want)
	}
}

func TestBusySortersSpillForEachOtherInAFullEncryptedCache(t *testing.T) {
	store := open(t, blockd.Options{Memory: 3 << 20, Disk: 32 << 20, EvictWhenFull: true, Key: blocktest.Data(1, 32)})
	for i := range 600 {
		must(t, store.Put(t.Context(), fmt.Sprint(i), make([]byte, 64<<10)))
	}
	t.Run("sorters", func(t *testing.T) {
		for seed := range uint64(4) {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				t.Parallel()
				for _, shape := range []string{"random", "few"} {
					all := records(seed, 40_000, keyShapes[shape], 0)
					wantRecords(t, filled(t, store, shuffle.SortOptions{}, all).Sorted(t.Context()), sorted(all))
					wantRecords(t, filled(t, store, shuffle.SortOptions{Combine: concatenate}, all).Sorted(t.Context()), combined(all))
				}
			})
		}
	})
}

// logLines is the output of a log.
type logLines chan string

func (l logLines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

func TestWhatIsForgottenIsLogged(t *testing.T) {
	log := make(logLines, 100)
	store := open(t, blockd.Options{Memory: 1 << 20, Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelWarn}))})
	all := records(1, 100_000, keyShapes["random"], 0)
	must(t, filled(t, store, shuffle.SortOptions{}, all).Close())
	for what, forget := range map[string]func(){
		"a Sorter": func() {
			sorter := shuffle.NewSorter(store, shuffle.SortOptions{})
			for _, rec := range all {
				must(t, sorter.Add(t.Context(), rec.Key, rec.Value))
			}
		},
		"a shuffle's Writer": func() {
			w, err := register(t, store, 1, shuffle.Hash(1)).NewWriter(0, shuffle.WriteOptions{})
			must(t, err)
			must(t, w.Add(t.Context(), nil, nil))
		},
		"a Task": func() { store.NewTask("t") },
	} {
		forget()
		blocktest.Eventually(t, what+" is logged", func() bool {
			runtime.GC()
			return len(log) > 0
		})
		if line := <-log; !strings.Contains(line, what) || strings.Contains(line, "sorter_sharing_test.go") != invariants.Enabled {
			t.Errorf("forgetting %s logged %q", what, line)
		}
	}
}
