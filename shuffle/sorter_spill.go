package shuffle

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/blockd/blockd/internal/panics"
)

// unitsPerLane is the least memory that is worth a goroutine of its own:
// more lanes make shorter runs.
const unitsPerLane = 16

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

func (j *job) finish(err error) {
	j.err = err
	close(j.done)
}

// spill is the sorter's callback. It may come from any goroutine.
func (s *sorter) spill(ctx context.Context, need int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.batches)+len(s.jobs) == 0 && s.folding.table.memory() == 0 {
		return nil
	}
	if s.growing {
		s.grant = s.memory.consumer.Held()
	}
	if s.stream != nil {
		s.halt()
	}
	err := s.free(ctx, need)
	if s.failure != nil { // The records are lost, and nobody should have to wait for Close.
		s.dropBatches()
	}
	return err
}

// The methods below need s.mu.

func (s *sorter) workspaces() int { return len(s.idle) + len(s.jobs) }

// lanes returns how many jobs should be able to run at once.
func (s *sorter) lanes() int {
	return max(1, min(int(s.grant/int64(unitsPerLane*unitFor(s.grant))), runtime.GOMAXPROCS(0)))
}

// free spills until need bytes are freed or only the open batch is left. The table goes last.
func (s *sorter) free(ctx context.Context, need int64) error {
	for need > 0 && s.failure == nil {
		if len(s.batches)+len(s.jobs) == 0 {
			if drained := s.drainTable(); !drained {
				break
			}
			continue
		}
		s.launch()
		need -= s.jobs[0].memory
		if err := s.awaitOldest(ctx); err != nil {
			return err
		}
	}
	return s.failure
}

// dropBatches frees the records in memory, but for those of the open batch.
func (s *sorter) dropBatches() {
	for len(s.jobs) > 0 {
		<-s.jobs[0].done
		s.retire()
	}
	s.drainTable()
	freeBatches(s.batches)
	s.batches = nil
}

// spillAll leaves the sorter with runs and no memory.
func (s *sorter) spillAll(ctx context.Context) error {
	if err := s.free(ctx, s.memory.consumer.Held()); err != nil {
		return err
	}
	s.freeWorkspaces()
	return nil
}

// launch gives each idle workspace an equal part of the records in memory.
func (s *sorter) launch() {
	total := batchMemory(s.batches)
	for _, j := range s.jobs {
		total += j.memory
	}
	part := total/int64(s.workspaces()) + 1
	for len(s.idle) > 0 && len(s.batches) > 0 {
		j := &job{workspace: s.idle[0], done: make(chan struct{})}
		n := 0
		for ; n < len(s.batches) && j.memory < part; n++ {
			j.memory += s.batches[n].memory()
		}
		j.batches, s.batches, s.idle = s.batches[:n:n], s.batches[n:], s.idle[1:]
		s.jobs = append(s.jobs, j)
		s.started++
		go panics.Run(func() error { return s.work(j) }, j.finish)
	}
}

// work is a job's goroutine. It takes no lock.
func (s *sorter) work(j *job) (err error) {
	for i := range j.batches {
		if err := s.life.Err(); err != nil {
			return err
		}
		j.workspace.sort(&j.batches[i])
	}
	j.run, err = s.writeRun(s.newMerger(appendCursors(nil, j.batches)), j.workspace.scratch.Bytes(), j.workspace.spare.Bytes())
	j.run.keys = rangeOf(j.batches)
	return err
}

func (s *sorter) newMerger(cursors []cursor) *merger {
	if s.combine == nil {
		return newMerger(cursors, nil, 0)
	}
	return newMerger(cursors, s.combine, recordLimit(s.store))
}

func (s *sorter) awaitOldest(ctx context.Context) error {
	select {
	case <-s.jobs[0].done:
		s.retire()
		return s.failure
	case <-ctx.Done():
		return ctx.Err()
	}
}

// retire takes the oldest job, which is done, off the list.
func (s *sorter) retire() {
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
	} else {
		s.fail(fmt.Errorf("spill: %w", j.err))
	}
}

// sortAll waits for the jobs, and sorts the batches that remain.
func (s *sorter) sortAll(ctx context.Context) error {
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
