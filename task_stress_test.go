package blockd_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

var stressSeeds = flag.Uint64("stress.seeds", 3, "how many seeds the stress test of tasks tries")

func TestTasksPinsAndPutsUnderAShrinkingBudget(t *testing.T) {
	for seed := range *stressSeeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { stressTasks(t, seed) })
	}
}

func stressTasks(t *testing.T, seed uint64) {
	const workers, tasksEach, most, least = 6, 16, 128 * unit, 4 * unit
	e := newEngine(t, most)
	// No wait has an end of its own, so a hang runs into this.
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var finished, granted, spills atomic.Int64
	var wg sync.WaitGroup
	for n := range uint64(workers) {
		wg.Go(func() {
			w := stressWorker{e, rand.New(rand.NewPCG(seed, n)), &granted, &spills}
			for range tasksEach {
				err := w.runTask(ctx)
				limit := most - (most-least)*finished.Add(1)/(workers*tasksEach)
				if err = errors.Join(err, unlessShort(e.SetMemory(ctx, limit)), unlessShort(e.SetHeapMemory(ctx, limit))); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()

	blocktest.Must(t, e.SetMemory(ctx, least))
	if s := e.Stats(); s.MemoryUsed > least || s.Spills == 0 || granted.Load() == 0 || spills.Load() == 0 {
		t.Errorf("%d bytes are in use after %d grants, %d spills of consumers and %d of blocks", s.MemoryUsed, granted.Load(), spills.Load(), s.Spills)
	}
	_, err := e.DeletePrefix(ctx, "b")
	blocktest.Must(t, err)
	e.isEmpty()
}

// unlessShort drops the errors that a shortage of memory explains.
func unlessShort(err error) error {
	if errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, blockd.ErrNoMemory) && !errors.Is(err, blockd.ErrNotFound) {
		return err
	}
	return nil
}

type stressWorker struct {
	engine
	random          *rand.Rand
	granted, spills *atomic.Int64
}

// runTask uses one budget only: two tasks that each hold one and wait for the
// other would wait until their contexts end.
func (w stressWorker) runTask(ctx context.Context) error {
	task := w.NewTask("stress")
	defer task.Close() // with whatever it holds
	onHeap := w.random.IntN(4) == 0
	hoards := []*hoard{newHoard(task, "a"), newHoard(task, "b"), newHoard(task, "c")}
	for _, h := range hoards {
		h.onHeap, h.spilled = onHeap, func() { w.spills.Add(1) }
	}
	for range 30 {
		if err := w.step(ctx, task, hoards[w.random.IntN(len(hoards))]); err != nil {
			return err
		}
	}
	return nil
}

func (w stressWorker) step(ctx context.Context, task *blockd.Task, h *hoard) error {
	n := w.random.IntN(60)
	id, data := fmt.Sprint("b", n), bytes.Repeat([]byte{byte(n)}, n*n*50)
	switch w.random.IntN(10) {
	case 0, 1, 2, 3:
		err := h.take(ctx, 1+w.random.IntN(1<<w.random.IntN(22)))
		if err == nil {
			w.granted.Add(1)
		}
		return unlessShort(err)
	case 4:
		h.drop()
		return nil
	case 5, 6:
		return w.Put(ctx, id, data) // the disk is there for it
	case 7:
		return unlessShort(w.Put(ctx, id, data, blockd.WithLevel(blockd.MemoryOnly)))
	}
	block, err := task.Get(ctx, id)
	if err != nil {
		return unlessShort(err)
	}
	if got, err := io.ReadAll(block); err != nil || !bytes.Equal(got, data) {
		return errors.Join(fmt.Errorf("%s has the wrong bytes", id), err)
	}
	if w.random.IntN(2) == 0 {
		return block.Close()
	}
	return nil
}
