package blockd_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

// volunteer returns a hoard of a task of its own, which holds so many units.
func (e engine) volunteer(name string, units int) *hoard {
	h := newHoard(e.task(name), name)
	h.SpillForOthers()
	blocktest.Must(e.t, h.take(e.t.Context(), units*unit))
	return h
}

func TestAnIdleTaskSpillsForAnother(t *testing.T) {
	for _, onHeap := range []bool{false, true} {
		for ask, spills := range map[int]bool{4: false, 5: true, 32: true, 64: true} {
			t.Run(fmt.Sprint("heap=", onHeap, "/", ask), func(t *testing.T) {
				e := newEngine(t, 64*unit)
				idle, busy := newHoard(e.task("idle"), "a"), newHoard(e.task("busy"), "b")
				idle.onHeap, busy.onHeap = onHeap, onHeap
				idle.SpillForOthers()
				blocktest.Must(t, idle.take(t.Context(), 60*unit))
				blocktest.Must(t, busy.take(t.Context(), ask*unit))
				if spills != (idle.Held() == 0) {
					t.Errorf("the idle task holds %d bytes", idle.Held())
				}
			})
		}
	}
}

func TestATaskAboveItsShareSpillsItselfAndNotOthers(t *testing.T) {
	e := newEngine(t, 64*unit)
	modest, greedy := e.volunteer("modest", 20), e.volunteer("greedy", 30)
	_, err := greedy.TryAlloc(t.Context(), 10*unit)
	e.fails(err, blockd.ErrNoMemory)
	blocktest.Must(t, greedy.take(t.Context(), 10*unit))
	if modest.Held() != 20*unit || greedy.Held() != 10*unit {
		t.Errorf("the tasks hold %d and %d bytes", modest.Held(), greedy.Held())
	}
}

func TestVolunteersShareWhatAnIdleTaskLeaves(t *testing.T) {
	e := newEngine(t, 64*unit)
	e.alloc(e.task("idle"), 60*unit)
	first, second := e.volunteer("first", 4), e.volunteer("second", 1)
	for range 10 {
		blocktest.Must(t, second.take(t.Context(), unit))
	}
	if first.Held() != 0 || second.Held() != 3*unit {
		t.Errorf("the tasks hold %d and %d bytes", first.Held(), second.Held())
	}
}

func TestALongWaitIsLoggedAndNamesTheHolders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		e := engine{blocktest.Open(t, t.TempDir(), blockd.Options{Memory: 64 * unit, Logger: slog.New(slog.NewTextHandler(&log, nil))}), t}
		e.alloc(e.task("idle"), 60*unit)
		c, start := e.task("t").NewConsumer("c", nil), time.Now()
		_, err := c.AllocNow(8 * unit)
		if e.fails(err, blockd.ErrNoMemory, `by "idle"`); time.Since(start) != 0 {
			t.Errorf("AllocNow took %v", time.Since(start))
		}

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err = c.Alloc(ctx, 8*unit)
		e.fails(err, context.DeadlineExceeded, fmt.Sprintf(`%d by "idle"`, 60*unit), "holds 0 of")
		synctest.Wait()
		if lines := log.String(); errors.Is(err, blockd.ErrNoMemory) || strings.Count(lines, "\n") != 1 || !strings.Contains(lines, `by \"idle\"`) {
			t.Errorf("got %v, and the log %q", err, lines)
		}
	})
}

func TestAllocNowEvictsOnlyWhatNeedsNoWrite(t *testing.T) {
	e := newEngine(t, 64*unit)
	for i := range 56 {
		blocktest.Must(t, e.Put(t.Context(), fmt.Sprint(i), make([]byte, unit)))
	}
	c := e.task("t").NewConsumer("c", nil)
	_, err := c.AllocNow(16 * unit)
	e.fails(err, blockd.ErrNoMemory)
	blocktest.Must(t, e.Sync(t.Context()))
	for n, want := range map[int]error{16 * unit: nil, 40 * unit: blockd.ErrNoMemory, -1: blockd.ErrInvalidOption} {
		_, err = c.AllocNow(n)
		e.fails(err, want)
	}
}

func TestARefusalSaysWhatIsHeldAndPinned(t *testing.T) {
	e := newSmallCache(t, "a", "b")
	e.pin("a")
	e.pin("b")
	_, err := e.task("t").Alloc(t.Context(), 5*unit)
	e.fails(err, blockd.ErrNoMemory, "holds 0 of", "tasks hold 0", "open blocks")
	e.fails(e.cache("c", 5), blockd.ErrNoMemory, "open blocks")
}

func TestAVolunteersMistakeCostsOnlyItsTask(t *testing.T) {
	errOwn := errors.New("its own fault")
	for _, mistake := range []string{"fails", "panics", "panics and closes", "hangs"} {
		t.Run(mistake, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := newEngine(t, 64*unit)
				task := e.task("faulty")
				faulty := task.NewConsumer("c", func(ctx context.Context, _ int64) error {
					switch mistake {
					case "fails":
						return errOwn
					case "hangs":
						<-ctx.Done()
						return nil
					}
					panic(errOwn)
				})
				faulty.SpillForOthers()
				e.alloc(faulty, 50*unit)
				sound := e.volunteer("sound", 12)
				e.alloc(e.task("third"), 10*unit)
				if sound.Held() != 0 {
					t.Error("the sound volunteer was not asked")
				}

				switch mistake {
				case "panics":
					defer func() {
						err, _ := recover().(error)
						e.fails(err, errOwn, "task_volunteers_test.go")
					}()
					_, _ = task.Alloc(t.Context(), 1)
				case "panics and closes":
					e.fails(task.Close(), errOwn)
				}
			})
		})
	}
}

func TestClosingAVolunteerWaitsForItsSpill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEngine(t, 64*unit)
		h := e.volunteer("slow", 60)
		h.spilled = func() {
			if time.Sleep(time.Minute); h.Held() != 60*unit {
				t.Error("the buffers were freed under the spill")
			}
		}
		time.AfterFunc(time.Second/2, h.Close)
		e.alloc(e.task("t"), 64*unit)
	})
}

func TestAnAllocatorHandsOutAlignedZeros(t *testing.T) {
	e := newEngine(t, 64*unit)
	task := e.task("t")
	a := task.Allocator(t.Context())
	for size := 0; size < 8*unit; size += 1 + size/3 {
		neighbour, b := a.Allocate(size), a.Allocate(size)
		if !bytes.Equal(b, make([]byte, size)) || size > 0 && uintptr(unsafe.Pointer(&b[0]))%64 != 0 {
			t.Fatalf("%d bytes at %p are not aligned zeros", size, b)
		}
		data := blocktest.Data(1, size)
		copy(b, data)
		if b = a.Reallocate(size+100, b); !bytes.Equal(b, append(data, make([]byte, 100)...)) {
			t.Fatalf("%d bytes have changed as they grew", size)
		}
		a.Free(b[:0])
		a.Free(neighbour)
		a.Free(data)
	}
	blocktest.Must(t, task.Close())
	defer func() {
		err, _ := recover().(error)
		e.fails(err, blockd.ErrClosed)
	}()
	a.Allocate(1)
}
