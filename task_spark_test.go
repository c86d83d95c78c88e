package blockd_test

// Spark's rules for spilling, eviction and block locks, and what the store does
// instead where docs/embedding.md says that it differs.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func TestConsumersSpillInSparksOrder(t *testing.T) {
	for _, onHeap := range []bool{false, true} {
		for ask, want := range map[int]string{3: "b", 5: "c", 12: "cb", 18: "cbar"} {
			t.Run(fmt.Sprint("heap=", onHeap, "/", ask), func(t *testing.T) {
				e := newEngine(t, 20*unit)
				task := e.task("t")
				var order string
				var last *hoard
				for i, size := range []int{2, 4, 8, 6} {
					name := "abcr"[i : i+1]
					last = newHoard(task, name)
					last.onHeap, last.spilled = onHeap, func() { order += name }
					blocktest.Must(t, last.take(t.Context(), size*unit))
				}
				// Neither the other budget's consumers nor another task's are asked.
				for _, owner := range []*blockd.Task{task, e.task("other")} {
					h := newHoard(owner, "x")
					h.onHeap, h.spilled = !onHeap, func() { order += "x" }
					blocktest.Must(t, h.take(t.Context(), 5*unit))
				}
				if err := last.take(t.Context(), ask*unit); err != nil || order != want {
					t.Errorf("spilled %q and got %v; want %q", order, err, want)
				}
			})
		}
	}
}

// newSmallCache returns a store with room for 12 units of blocks and their
// bookkeeping, full of blocks of 4.
func newSmallCache(t *testing.T, ids ...string) engine {
	e := newEngine(t, 12*unit+4096)
	for _, id := range ids {
		blocktest.Must(t, e.cache(id, 4))
	}
	return e
}

func (e engine) cache(id string, units int) error {
	return e.Put(e.t.Context(), id, make([]byte, units*unit), blockd.WithLevel(blockd.MemoryOnly))
}

func (e engine) pin(id string) *blockd.Block {
	e.t.Helper()
	return e.opened(string(make([]byte, 4*unit)))(e.Get(e.t.Context(), id))
}

func (e engine) has(want string) {
	e.t.Helper()
	var ids []string
	for info, err := range e.List(e.t.Context(), "") {
		blocktest.Must(e.t, err)
		ids = append(ids, info.ID)
	}
	if got := strings.Join(ids, " "); got != want {
		e.t.Errorf("the store has %q, want %q", got, want)
	}
}

func TestABlockThatWasReadOutlastsTheUnread(t *testing.T) {
	e := newSmallCache(t, "a", "b", "c")
	e.pin("a").Close()
	blocktest.Must(t, e.cache("d", 4))
	e.has("a c d")
	blocktest.Must(t, e.cache("e", 5))
	e.has("a e") // Spark goes by recency alone, and keeps d
}

func TestBlocksOfOneDatasetEvictEachOther(t *testing.T) {
	e := newSmallCache(t, "rdd/0/0", "rdd/0/1", "rdd/1/0")
	e.pin("rdd/0/0").Close()
	e.pin("rdd/0/1").Close()
	blocktest.Must(t, e.cache("rdd/0/2", 4))
	e.has("rdd/0/0 rdd/0/1 rdd/0/2")
	blocktest.Must(t, e.cache("rdd/0/3", 4)) // Spark refuses it
	e.pin("rdd/0/3")
	if s := e.Stats(); s.Blocks != 3 || s.Evicted != 2 {
		t.Errorf("%d blocks are left after %d evictions", s.Blocks, s.Evicted)
	}
}

func TestNothingIsEvictedUnlessEnoughCanBe(t *testing.T) {
	e := newSmallCache(t, "a", "b", "c")
	e.pin("a")
	e.pin("b")
	e.fails(e.cache("d", 8), blockd.ErrNoMemory)
	e.has("a b c")
	blocktest.Must(t, e.cache("e", 4))
	e.has("a b e")
}

func TestATaskEvictsWholeBlocksAboveTheStorageRegion(t *testing.T) {
	e := newSmallCache(t)
	blocktest.Must(t, e.cache("a", 9))
	task := e.task("t")
	buf := e.alloc(task, 4*unit)
	if s := e.Stats().Arena; s.Execution != 4*unit || s.Storage != 0 {
		t.Errorf("the budget is %+v", s)
	}
	buf.Free()
	blocktest.Must(t, e.cache("b", 5))
	_, err := task.Alloc(t.Context(), 8*unit)
	e.fails(err, blockd.ErrNoMemory)
	e.has("b")
}

func TestOnlyIfAbsentKeepsTheFirstPut(t *testing.T) {
	e, ctx := newEngine(t, 16*unit), t.Context()
	task := e.task("t")
	blocktest.Must(t, e.Put(ctx, "a", []byte("first"), blockd.IfAbsent()))
	e.opened("first")(task.Get(ctx, "a"))
	e.fails(e.Put(ctx, "a", []byte("second"), blockd.IfAbsent()), blockd.ErrExists)
	e.opened("first")(task.Get(ctx, "a"))
	blocktest.Must(t, e.Put(ctx, "a", []byte("third"))) // Spark keeps the first
	e.opened("third")(e.Get(ctx, "a"))
	if leak, _ := errors.AsType[*blockd.LeakError](task.Close()); leak == nil || len(leak.Blocks) != 2 {
		t.Errorf("the task's two reads were reported as %v", leak)
	}
}

func TestLaterCreatorsWaitForTheFirst(t *testing.T) {
	for _, firstErr := range []error{nil, errors.New("the task failed")} {
		synctest.Test(t, func(t *testing.T) {
			e := newEngine(t, 16*unit)
			turns, finish := make(chan struct{}, 3), make(chan error)
			create := func() (*blockd.Block, error) {
				return e.GetOrCompute(t.Context(), "a", func(_ context.Context, w io.Writer) error {
					turns <- struct{}{}
					fmt.Fprint(w, "turn ", len(turns))
					return <-finish
				})
			}
			wantTurns := func(want int) {
				if synctest.Wait(); len(turns) != want {
					t.Errorf("%d callers have computed, want %d", len(turns), want)
				}
			}
			var wg sync.WaitGroup
			last := 1
			if firstErr == nil {
				wg.Go(func() { e.opened("turn 1")(create()) })
			} else {
				last = 2
				wg.Go(func() {
					if _, err := create(); !errors.Is(err, firstErr) {
						t.Errorf("the first creator got %v", err)
					}
				})
			}
			wantTurns(1)
			for range 2 {
				wg.Go(func() { e.opened(fmt.Sprint("turn ", last))(create()) })
			}
			wantTurns(1)
			if finish <- firstErr; firstErr != nil {
				wantTurns(2)
				finish <- nil
			}
			wg.Wait()
			wantTurns(last)
		})
	}
}

// In Spark both would wait for the creator.
func TestAnUnfinishedBlockHoldsUpNoReaderOrWriter(t *testing.T) {
	e, ctx := newEngine(t, 16*unit), t.Context()
	w, err := e.Create(ctx, "a")
	blocktest.Must(t, err)
	fmt.Fprint(w, "unfinished")
	_, err = e.Get(ctx, "a")
	e.fails(err, blockd.ErrNotFound)
	blocktest.Must(t, e.Put(ctx, "a", []byte("other")))
	blocktest.Must(t, w.Close())
	e.opened("other")(e.Get(ctx, "a")).Close()
	blocktest.Must(t, e.Delete(ctx, "a"))
	e.isEmpty()
}

// In Spark the delete would fail, and the put wait for every reader.
func TestReadersKeepTheirVersionUntilTheirTasksEnd(t *testing.T) {
	e, ctx := newEngine(t, 16*unit), t.Context()
	old := string(blocktest.Data(1, unit))
	blocktest.Must(t, e.Put(ctx, "a", []byte(old)))
	one, three := e.task("1"), e.task("3")
	e.opened(old)(one.Get(ctx, "a"))
	e.opened(old)(one.Get(ctx, "a"))
	block := e.opened(old)(three.Get(ctx, "a"))
	blocktest.Must(t, e.Put(ctx, "a", []byte("new")))
	e.opened("new")(three.Get(ctx, "a")).Close()
	blocktest.Must(t, e.Delete(ctx, "a"))

	if one.Close() == nil || e.Stats().MemoryUsed < unit {
		t.Errorf("with one reader left, %d bytes are in use", e.Stats().MemoryUsed)
	}
	e.opened(old)(block, nil).Close()
	blocktest.Must(t, three.Close())
	e.isEmpty()
}
