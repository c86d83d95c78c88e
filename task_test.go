package blockd_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/faultfs"
	"github.com/blockd/blockd/internal/vfs"
)

// unit is a size that the arena does not round, whatever the machine's page size.
const unit = 64 << 10

// An engine is a store as a program with tasks uses it.
type engine struct {
	*blockd.Store
	t *testing.T
}

func newEngine(t *testing.T, memory int64) engine {
	return engine{blocktest.Open(t, t.TempDir(), blockd.Options{Memory: memory, HeapMemory: memory}), t}
}

func (e engine) task(name string) *blockd.Task {
	task := e.NewTask(name)
	e.t.Cleanup(func() { task.Close() })
	return task
}

type allocator interface {
	Alloc(context.Context, int) (*blockd.Buffer, error)
}

func (e engine) alloc(from allocator, n int) *blockd.Buffer {
	e.t.Helper()
	buf, err := from.Alloc(e.t.Context(), n)
	blocktest.Must(e.t, err)
	return buf
}

// fails checks that err wraps want and mentions some words.
func (e engine) fails(err, want error, words ...string) {
	e.t.Helper()
	if !errors.Is(err, want) {
		e.t.Fatalf("got the error %v, want %v", err, want)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			e.t.Errorf("%q is missing from %q", word, err)
		}
	}
}

// opened returns a function that checks what an attempt to open a block gave.
func (e engine) opened(want string) func(*blockd.Block, error) *blockd.Block {
	return func(block *blockd.Block, err error) *blockd.Block {
		e.t.Helper()
		if err != nil {
			e.t.Errorf("got %v, want a block", err)
			return nil
		}
		e.t.Cleanup(func() { block.Close() })
		if got, err := io.ReadAll(io.NewSectionReader(block, 0, block.Size())); err != nil || string(got) != want {
			e.t.Errorf("read %.40q, %v; want %.40q", got, err, want)
		}
		return block
	}
}

// isEmpty checks that every account is at zero.
func (e engine) isEmpty() {
	e.t.Helper()
	blocktest.Eventually(e.t, "the arena is empty", func() bool { return e.ArenaStats().Allocated == 0 && e.Stats().MemoryUsed == 0 })
	if s := e.Stats(); s.Heap.Storage != 0 || s.Heap.Execution != 0 || s.Arena.Tasks != nil || s.Heap.Tasks != nil || s.Unsaved != 0 {
		e.t.Errorf("something is still held: %+v", s)
	}
}

func TestStatsAndErrorsNameWhoHoldsMemory(t *testing.T) {
	e := newEngine(t, 16*unit)
	e.task("idle")
	join, sort := e.task("join"), e.task("sort")
	e.alloc(sort, 2*unit)
	e.alloc(join, 7*unit)
	_, err := sort.Reserve(t.Context(), 1000)
	blocktest.Must(t, err)

	s := e.Stats()
	if want := []blockd.TaskStats{{Name: "join", Held: 7 * unit}, {Name: "sort", Held: 2 * unit}}; !slices.Equal(s.Arena.Tasks, want) || s.MemoryUsed != 9*unit {
		t.Errorf("the arena's holders are %v, with %d bytes; want %v", s.Arena.Tasks, s.MemoryUsed, want)
	}
	if want := []blockd.TaskStats{{Name: "sort", Held: 1000}}; !slices.Equal(s.Heap.Tasks, want) {
		t.Errorf("the heap's holders are %v, want %v", s.Heap.Tasks, want)
	}
	holder := fmt.Sprintf(`%d by "join"`, 7*unit)
	_, err = sort.Alloc(t.Context(), 7*unit)
	e.fails(err, blockd.ErrNoMemory, holder)
	e.fails(e.Put(t.Context(), "a", make([]byte, 8*unit), blockd.WithLevel(blockd.MemoryOnly)), blockd.ErrNoMemory, holder)
	if used := e.Stats().MemoryUsed; used != 9*unit {
		t.Errorf("refused requests left %d bytes in use", used)
	}
}

func TestImpossibleRequestsOfATaskFailAtOnce(t *testing.T) {
	e := newEngine(t, 16*unit)
	blocktest.Must(t, e.Put(t.Context(), "a", make([]byte, 12*unit), blockd.WithLevel(blockd.MemoryOnly)))
	c := e.task("t").NewConsumer("c", func(context.Context, int64) error {
		t.Error("a consumer was asked to spill")
		return nil
	})
	e.alloc(c, unit)
	for n, want := range map[int]error{-1: blockd.ErrInvalidOption, 16*unit + 1: blockd.ErrNoMemory, math.MaxInt: blockd.ErrNoMemory} {
		_, err := c.Alloc(t.Context(), n)
		e.fails(err, want, fmt.Sprint(n))
		_, err = c.Reserve(t.Context(), int64(n))
		e.fails(err, want, fmt.Sprint(n))
	}
	if buf := e.alloc(c, 0); len(buf.Bytes()) != 0 || c.Held() != unit || e.Stats().Blocks != 1 {
		t.Errorf("the consumer holds %d bytes and the store %d blocks", c.Held(), e.Stats().Blocks)
	}
}

func TestClosingATaskFreesAndReportsWhatLeaked(t *testing.T) {
	e, ctx := newEngine(t, 16*unit), t.Context()
	blocktest.Must(t, e.Put(ctx, "a", []byte("a")))
	task := e.task("leaky")
	table := task.NewConsumer("table", nil)
	buf := e.alloc(task, unit)
	_, err := table.Reserve(ctx, 100)
	blocktest.Must(t, err)
	e.alloc(task.NewConsumer("tidy", nil), unit).Free()
	e.opened("a")(task.Get(ctx, "a")).Close()
	block := e.opened("a")(task.Get(ctx, "a"))
	blocktest.Must(t, e.Delete(ctx, "a"))

	leak, _ := errors.AsType[*blockd.LeakError](task.Close())
	want := &blockd.LeakError{Task: "leaky", Bytes: unit + 100, Consumers: []string{"leaky", "table"}, Blocks: []string{"a"}}
	if !reflect.DeepEqual(leak, want) {
		t.Errorf("Close reported %v, want %v", leak, want)
	}
	e.isEmpty()

	buf.Free()
	blocktest.Must(t, task.Close())
	_, err = block.Read(make([]byte, 1))
	e.fails(err, blockd.ErrClosed)
	_, err = table.Alloc(ctx, 1)
	e.fails(err, blockd.ErrClosed)
	_, err = task.NewConsumer("late", nil).Reserve(ctx, 0)
	e.fails(err, blockd.ErrClosed)
	e.isEmpty()
}

func TestATasksWaitEnds(t *testing.T) {
	for _, end := range []string{"release", "cancel", "task", "store"} {
		t.Run(end, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := newEngine(t, 16*unit)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				all, waiter := e.alloc(e.task("first"), 16*unit), e.task("second")
				done := make(chan error, 1)
				go func() {
					_, err := waiter.Alloc(ctx, 4*unit)
					done <- err
				}()
				if synctest.Wait(); len(done) > 0 {
					t.Fatalf("the task did not wait for its share: %v", <-done)
				}
				want := blockd.ErrClosed
				switch end {
				case "release":
					all.Free()
					want = nil
				case "cancel":
					cancel()
					want = context.Canceled
				case "task":
					blocktest.Must(t, waiter.Close())
				case "store":
					blocktest.Must(t, e.Close())
					clear(all.Bytes()) // it stays mapped
				}
				e.fails(<-done, want)
			})
		})
	}
}

func TestASpillThatGoesWrong(t *testing.T) {
	errDisk := errors.New("no disk")
	for name, c := range map[string]struct {
		spill func(context.Context, *blockd.Consumer) error
		want  error
	}{
		"fails":         {func(context.Context, *blockd.Consumer) error { return errDisk }, errDisk},
		"frees nothing": {func(context.Context, *blockd.Consumer) error { return nil }, blockd.ErrNoMemory},
		"panics":        {func(context.Context, *blockd.Consumer) error { panic(errDisk) }, errDisk},
		"asks for more": {func(ctx context.Context, c *blockd.Consumer) error {
			_, err := c.Alloc(ctx, 5*unit)
			return err
		}, blockd.ErrNoMemory},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEngine(t, 16*unit)
			var calls int
			var consumer *blockd.Consumer
			consumer = e.task("t").NewConsumer("c", func(ctx context.Context, _ int64) error {
				if calls++; calls > 1 {
					t.Fatal("the consumer was asked again")
				}
				return c.spill(ctx, consumer)
			})
			e.alloc(consumer, 12*unit)
			err := func() (err error) {
				defer func() {
					if p := recover(); p != nil {
						err = p.(error)
					}
				}()
				_, err = consumer.Alloc(t.Context(), 8*unit)
				return err
			}()
			e.fails(err, c.want)
			if held := e.Stats().Arena.Execution; calls != 1 || held != 12*unit {
				t.Errorf("after %d spills the task holds %d bytes", calls, held)
			}
		})
	}
}

func TestASpillThatOnlyChurnsIsNotAskedForEver(t *testing.T) {
	e := newEngine(t, 16*unit)
	var calls int
	var buf *blockd.Buffer
	var c *blockd.Consumer
	c = e.task("t").NewConsumer("c", func(ctx context.Context, _ int64) (err error) {
		if calls++; calls > 10 {
			t.Fatal("the request goes on and on")
		}
		buf.Free()
		buf, err = c.Alloc(ctx, 12*unit)
		return err
	})
	buf = e.alloc(c, 12*unit)
	_, err := c.TryAlloc(t.Context(), 8*unit)
	if e.fails(err, blockd.ErrNoMemory); calls != 0 {
		t.Error("TryAlloc asked for a spill")
	}
	_, err = c.Alloc(t.Context(), 8*unit)
	e.fails(err, blockd.ErrNoMemory)
}

// The callback takes the consumer's lock, under which another goroutine frees.
func TestASpillMeetsAFree(t *testing.T) {
	e := newEngine(t, 4*unit)
	task := e.task("t")
	var mu sync.Mutex
	var held []*blockd.Buffer
	free := func(context.Context, int64) error {
		mu.Lock()
		defer mu.Unlock()
		for _, buf := range held {
			buf.Free()
		}
		held = nil
		return nil
	}
	c := task.NewConsumer("c", free)
	for range 3000 {
		held = append(held, e.alloc(c, 3*unit))
		var wg sync.WaitGroup
		wg.Go(func() { _ = free(t.Context(), 0) })
		buf, err := task.Alloc(t.Context(), 2*unit)
		wg.Wait()
		blocktest.Must(t, err)
		buf.Free()
	}
	e.isEmpty()
}

func TestIdleTasksTakeNoShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEngine(t, 100*unit)
		for i := range 100 {
			e.alloc(e.task(fmt.Sprint("idle", i)).NewConsumer("c", nil), unit).Free()
		}
		first, second := newHoard(e.task("first"), "a"), newHoard(e.task("second"), "b")
		for range 80 {
			blocktest.Must(t, first.take(t.Context(), unit))
		}
		done := make(chan error, 1)
		go func() { done <- second.take(t.Context(), 50*unit) }()
		synctest.Wait()
		blocktest.Must(t, first.take(t.Context(), 50*unit)) // it is over its share, so it spills
		blocktest.Must(t, <-done)
		if first.Held() != 50*unit || second.Held() != 50*unit {
			t.Errorf("the tasks hold %d and %d bytes", first.Held(), second.Held())
		}
	})
}

func TestARequestWithinItsShareWaitsAWhileForATaskAboveItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEngine(t, 100*unit)
		first, second := newHoard(e.task("first"), "a"), newHoard(e.task("second"), "b")
		blocktest.Must(t, first.take(t.Context(), 64*unit))
		e.fails(second.take(t.Context(), 48*unit), blockd.ErrNoMemory)
		time.AfterFunc(100*time.Millisecond, first.Close)
		blocktest.Must(t, second.take(t.Context(), 48*unit))
	})
}

// A hoard is a consumer that spills all it has.
type hoard struct {
	*blockd.Consumer
	onHeap  bool
	spilled func()

	mu    sync.Mutex
	frees []func()
}

func newHoard(task *blockd.Task, name string) *hoard {
	h := &hoard{spilled: func() {}}
	h.Consumer = task.NewConsumer(name, func(context.Context, int64) error {
		h.spilled()
		h.drop()
		return nil
	})
	return h
}

func (h *hoard) take(ctx context.Context, n int) error {
	var free func()
	if h.onHeap {
		r, err := h.Reserve(ctx, int64(n))
		if err != nil {
			return err
		}
		free = r.Release
	} else {
		buf, err := h.Alloc(ctx, n)
		if err != nil {
			return err
		}
		clear(buf.Bytes())
		free = buf.Free
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.frees = append(h.frees, free)
	return nil
}

func (h *hoard) drop() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, free := range h.frees {
		free()
	}
	h.frees = nil
}

func TestATaskHearsWhyBlocksCannotBeSpilled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		files := faultfs.New()
		store, err := blockd.OpenWithEnv(t.TempDir(), blockd.Options{Memory: 64 * unit, Logger: slog.New(slog.NewTextHandler(&log, nil))},
			vfs.Env{OpenDir: files.OpenDir})
		blocktest.Must(t, err)
		defer store.Close()
		e, data := engine{store, t}, blocktest.Data(1, unit)
		for i := range 56 {
			blocktest.Must(t, e.Put(t.Context(), fmt.Sprint(i), data))
		}
		synctest.Wait()
		var writes int
		files.SetHook(func(call faultfs.Call, do func() error) error {
			if call.Op != faultfs.Write {
				return do()
			}
			writes++
			return syscall.EIO
		})

		task, start := e.task("t"), time.Now()
		const requests = 200
		for range requests {
			_, err := task.Alloc(t.Context(), 24*unit)
			e.fails(err, blockd.ErrNoMemory, "eviction failed", syscall.EIO.Error())
		}
		synctest.Wait()
		if each, lines := time.Since(start)/requests, strings.Count(log.String(), "\n"); each > time.Second || writes > requests/4 || lines > 20 {
			t.Errorf("each request took %v, and all made %d writes and %d lines of log", each, writes, lines)
		}

		files.SetHook(nil)
		time.Sleep(time.Minute)
		e.alloc(task, 24*unit)
		for i := range 56 {
			e.opened(string(data))(e.Get(t.Context(), fmt.Sprint(i))).Close()
		}
	})
}

func TestTheBudgetChangesWhileTasksRun(t *testing.T) {
	e, ctx := newEngine(t, 32*unit), t.Context()
	data := blocktest.Data(1, unit)
	for i := range 16 {
		blocktest.Must(t, e.Put(ctx, fmt.Sprint(i), data))
	}
	h := newHoard(e.task("sort"), "runs")
	blocktest.Must(t, h.take(ctx, 12*unit))
	e.fails(e.SetMemory(ctx, 8*unit), blockd.ErrNoMemory, `by "sort"`)
	blocktest.Must(t, h.take(ctx, 4*unit))
	if s := e.Stats(); s.MemoryLimit != 8*unit || s.MemoryUsed != 4*unit {
		t.Errorf("%d of %d bytes are in use after the task's next request", s.MemoryUsed, s.MemoryLimit)
	}
	blocktest.Must(t, e.SetMemory(ctx, 64*unit))
	blocktest.Must(t, h.take(ctx, 60*unit))
	for i := range 16 {
		e.opened(string(data))(e.Get(ctx, fmt.Sprint(i))).Close()
	}
	e.fails(e.SetMemory(ctx, 0), blockd.ErrInvalidOption)
	e.fails(e.SetHeapMemory(ctx, -1), blockd.ErrInvalidOption)
}
