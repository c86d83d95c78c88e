package mmapdisk

import (
	"cmp"
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/internal/lockorder"
)

// maxYields ends a leader's wait even if the clock stands still.
const maxYields = 4096

// A flusher lets concurrent callers share one costly call, such as an fsync.
type flusher struct {
	rank lockorder.Rank // of its lead, if that is not lockorder.Flush

	noted, flushed atomic.Uint64
	arrived        atomic.Int64 // callers since the last call began

	// These belong to the caller that leads.
	crowd int64 // callers that the last call served, or kept waiting
	took  time.Duration

	mu      lockorder.Mutex
	running chan struct{} // closed when the call in progress returns
}

func (f *flusher) leadRank() lockorder.Rank { return cmp.Or(f.rank, lockorder.Flush) }

// note records a change that has been made and needs flushing.
func (f *flusher) note() { f.noted.Add(1) }

func (f *flusher) clean() bool { return f.flushed.Load() == f.noted.Load() }

// flush returns nil once a call of run that began after every change noted so
// far has succeeded. Calls of run never overlap.
func (f *flusher) flush(ctx context.Context, run func() error) error {
	lockorder.MayWait(f.leadRank())
	want := f.noted.Load()
	if f.flushed.Load() < want {
		f.arrived.Add(1)
	}
	for f.flushed.Load() < want {
		f.mu.Lock()
		running := f.running
		if running == nil && f.flushed.Load() < want {
			f.running = make(chan struct{})
			f.mu.Unlock()
			return f.lead(run)
		}
		f.mu.Unlock()
		if running != nil {
			select {
			case <-running:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return nil
}

// lead makes the call for all who wait.
func (f *flusher) lead(run func() error) error {
	lockorder.Acquired(f.leadRank())
	defer lockorder.Released(f.leadRank())
	f.gather()
	served, covers, start := f.arrived.Swap(0), f.noted.Load(), time.Now()
	err := run()
	f.crowd, f.took = served+f.arrived.Load(), time.Since(start)
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil {
		f.flushed.Store(covers)
	}
	close(f.running)
	f.running = nil
	return err
}

// gather gives the callers that have just been served a moment to come back.
// Otherwise they split into two groups that take turns, and each waits for two
// calls. The moment is shorter than a timer can be.
func (f *flusher) gather() {
	patience, start := min(f.took, time.Millisecond), time.Now()
	for i := 0; i < maxYields && f.arrived.Load() < f.crowd && time.Since(start) < patience; i++ {
		runtime.Gosched()
	}
}
