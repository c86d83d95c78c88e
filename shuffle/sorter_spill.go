package shuffle

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd"
)

const (
	// unitsPerLane is the least memory that is worth a goroutine of its own:
	// more lanes make shorter runs.
	unitsPerLane = 16
	// idleAfter is how long a sorter that is not being filled can keep another
	// task waiting, give or take a spill.
	idleAfter = 50 * time.Millisecond
)

// A job turns some batches into a run, in the background. Their memory is freed
// only when more is needed. So a sorter that is full frees its oldest job's,
// and refills that while the later jobs run.
type job struct {
	batches   []batch
	memory    int64
	workspace *workspace

	done chan struct{} // closed when the fields below are set
	run  run
	err  error
}

// spill is the sorter's callback. It may come from any goroutine.
func (s *Sorter) spill(ctx context.Context, need int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.batches)+len(s.jobs) == 0 {
		return nil
	}
	if s.growing {
		s.grant = s.memory.consumer.Held()
	}
	if s.stream != nil {
		s.halt()
	}
	return s.free(ctx, need)
}

// watch spills for an idle sorter that holds more than its share. A task learns
// that its share has fallen only by asking for memory, so without this a
// goroutine that fills one sorter and then another would wait for itself.
func (s *Sorter) watch() {
	tick := time.NewTicker(idleAfter)
	defer tick.Stop()
	for seen := 0; ; {
		select {
		case <-s.life.Done():
			return
		case <-tick.C:
		}
		for s.isIdle(&seen) {
			probe, err := s.memory.consumer.TryAlloc(s.life, 1)
			if err == nil {
				probe.Free()
				break
			}
			if !errors.Is(err, blockd.ErrNoMemory) {
				return
			}
			if err := s.spill(s.life, 1); err != nil {
				return // the next call of Add or Sorted reports it
			}
		}
	}
}

// isIdle reports whether the sorter has something to spill, and has sealed no
// batch since the last call. It keeps its count of sealed batches in seen.
func (s *Sorter) isIdle(seen *int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	was := *seen
	*seen = s.sealed
	return was == s.sealed && len(s.batches)+len(s.jobs) > 0
}

// The methods below need s.mu.

func (s *Sorter) workspaces() int { return len(s.idle) + len(s.jobs) }

// lanes returns how many jobs should be able to run at once.
func (s *Sorter) lanes() int {
	return max(1, min(int(s.grant/int64(unitsPerLane*unitFor(s.grant))), runtime.GOMAXPROCS(0)))
}

func (s *Sorter) nextRunID() string {
	s.named++
	return s.prefix + strconv.Itoa(s.named)
}

// free spills until need bytes are freed or no batch is left.
func (s *Sorter) free(ctx context.Context, need int64) error {
	for need > 0 && s.failure == nil && len(s.batches)+len(s.jobs) > 0 {
		s.launch()
		need -= s.jobs[0].memory
		if err := s.awaitOldest(ctx); err != nil {
			return err
		}
	}
	return s.failure
}

// spillAll leaves the sorter with runs and no memory.
func (s *Sorter) spillAll(ctx context.Context) error {
	if err := s.free(ctx, s.memory.consumer.Held()); err != nil {
		return err
	}
	s.freeWorkspaces()
	return nil
}

// launch gives each idle workspace an equal part of the records in memory.
func (s *Sorter) launch() {
	total := batchMemory(s.batches)
	for _, j := range s.jobs {
		total += j.memory
	}
	part := total/int64(s.workspaces()) + 1
	for len(s.idle) > 0 && len(s.batches) > 0 {
		j := &job{workspace: s.idle[0], done: make(chan struct{})}
		n := 0
		for ; n < len(s.batches) && j.memory < part; n++ {
			j.memory += batchMemory(s.batches[n : n+1])
		}
		j.batches, s.batches, s.idle = s.batches[:n:n], s.batches[n:], s.idle[1:]
		s.jobs = append(s.jobs, j)
		go s.work(j, s.nextRunID())
	}
}

// work is a job's goroutine. It takes no lock.
func (s *Sorter) work(j *job, id string) {
	defer close(j.done)
	for i := range j.batches {
		if j.err = s.life.Err(); j.err != nil {
			return
		}
		j.workspace.sort(&j.batches[i])
	}
	m := s.newMerger(appendCursors(nil, j.batches))
	j.run, j.err = writeRun(s.life, s.store, id, m, j.workspace.scratch.Bytes(), j.workspace.spare.Bytes())
	j.run.keys = rangeOf(j.batches)
}

func (s *Sorter) newMerger(cursors []cursor) *merger {
	if s.combine == nil {
		return newMerger(cursors, nil, 0)
	}
	return newMerger(cursors, s.combine, recordLimit(s.store))
}

func (s *Sorter) awaitOldest(ctx context.Context) error {
	select {
	case <-s.jobs[0].done:
		s.retire()
		return s.failure
	case <-ctx.Done():
		return ctx.Err()
	}
}

// retire takes the oldest job, which is done, off the list.
func (s *Sorter) retire() {
	j := s.jobs[0]
	if s.workspaces() > s.lanes() {
		j.workspace.free()
	} else {
		s.idle = append(s.idle, j.workspace)
	}
	s.jobs = slices.Delete(s.jobs, 0, 1)
	freeBatches(j.batches)
	if j.err == nil {
		s.runs = appendRun(s.runs, j.run)
	} else if s.failure == nil {
		s.failure = fmt.Errorf("spill: %w", j.err)
	}
}

// sortAll waits for the jobs, and sorts the batches that remain.
func (s *Sorter) sortAll(ctx context.Context) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	var next atomic.Int64
	batches := s.batches
	start := func(w *workspace) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(batches)) && ctx.Err() == nil; i = next.Add(1) - 1 {
				w.sort(&batches[i])
			}
		})
	}
	for started := 0; ; {
		for ; started < len(s.idle); started++ {
			start(s.idle[started])
		}
		if len(s.jobs) == 0 {
			break
		}
		if err := s.awaitOldest(ctx); err != nil {
			return err
		}
	}
	workers.Wait()
	return errors.Join(s.failure, ctx.Err())
}
