package harness

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Work is what a timed part got done.
type Work struct{ Ops, Bytes int64 }

// Measure times f, and profiles it if asked to. The CPU figure is that of this
// process and of the children that it waited for meanwhile.
func (e *Env) Measure(f func() (Work, error)) (Sample, error) {
	if e.Profiles != "" {
		file, err := e.createProfile("")
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return nil, err
		}
		defer pprof.StopCPUProfile()
	}
	cpu, start := CPUTime(), time.Now()
	work, err := f()
	wall, cpu := time.Since(start), CPUTime()-cpu
	if err != nil {
		return nil, err
	}
	if work.Ops == 0 || work.Bytes == 0 {
		return nil, errors.New("no work was done")
	}
	return Sample{
		Throughput: float64(work.Bytes) / 1e6 / wall.Seconds(),
		Rate:       float64(work.Ops) / wall.Seconds(),
		CPU:        perGiB(cpu, work),
	}, nil
}

// Profile is [Env.Measure] that always profiles f, and also returns the profile's path.
func (e *Env) Profile(f func() (Work, error)) (_ Sample, path string, err error) {
	if e.Profiles == "" {
		if e.Profiles, err = e.TempDir(); err != nil {
			return nil, "", err
		}
	}
	sample, err := e.Measure(f)
	return sample, e.profilePath(""), err
}

func perGiB(cpu time.Duration, w Work) float64 { return cpu.Seconds() * (1 << 30) / float64(w.Bytes) }

func (e *Env) createProfile(suffix string) (*os.File, error) {
	if err := os.MkdirAll(e.Profiles, 0o755); err != nil {
		return nil, err
	}
	return os.Create(e.profilePath(suffix))
}

func (e *Env) profilePath(suffix string) string {
	return filepath.Join(e.Profiles, strings.ReplaceAll(e.name, "/", "-")+suffix+".pprof")
}

// CPUTime returns the user and system time of this process and of the children
// that it has waited for.
func CPUTime() (total time.Duration) {
	for _, who := range []int{unix.RUSAGE_SELF, unix.RUSAGE_CHILDREN} {
		var usage unix.Rusage
		_ = unix.Getrusage(who, &usage) // fails only on bad arguments
		total += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return total
}

// stolenTime returns the seconds that all cores have lost to other virtual machines.
func stolenTime() float64 {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return math.NaN()
	}
	stat, err := fs.Stat()
	if err != nil {
		return math.NaN()
	}
	return stat.CPUTotal.Steal
}

// A Loop repeats an operation on several goroutines until Ops are done or Limit
// has passed. A zero bound does not apply.
type Loop struct {
	Workers int
	Ops     int
	Limit   time.Duration
	Size    int // bytes moved by one operation
}

// Run calls op with the numbers from 0 up, of which each worker takes every
// Workers-th, so that the workers share no counter.
func (l Loop) Run(op func(worker, i int) error) (Work, error) {
	var stop atomic.Bool
	if l.Limit > 0 {
		defer time.AfterFunc(l.Limit, func() { stop.Store(true) }).Stop()
	}
	var total atomic.Int64
	var group errgroup.Group
	for worker := range l.Workers {
		group.Go(func() error {
			var done int64
			for i := worker; (l.Ops == 0 || i < l.Ops) && (done == 0 || !stop.Load()); i += l.Workers {
				if err := op(worker, i); err != nil {
					stop.Store(true)
					return err
				}
				done++
			}
			total.Add(done)
			return nil
		})
	}
	err := group.Wait()
	return Work{Ops: total.Load(), Bytes: total.Load() * int64(l.Size)}, err
}
