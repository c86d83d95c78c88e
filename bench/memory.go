package main

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/bench/harness"
)

func init() {
	var hits []harness.Case
	for _, cores := range []int{1, 2} {
		setup := func(env *harness.Env, size int) (contenders, error) { return memoryHits(env, size, cores), nil }
		for _, c := range bySize(setup, goal{4 * kib, 1}, goal{64 * kib, 1.1}, goal{mib, 1}) {
			c.Name += fmt.Sprintf("-%dcore", cores)
			hits = append(hits, c)
		}
	}
	harness.Register(harness.Suite{Name: "memory", About: "random reads that all hit memory", Cases: hits})
	harness.Register(harness.Suite{
		Name: "collector", About: "a million blocks in memory, each overwritten 3 times",
		Cases: []harness.Case{{
			Name: "1KiB",
			Targets: []harness.Target{
				{Unit: "gc-cpu-ms", Against: "otter", Lower: true, Bound: 0.1},
				{Unit: "rss/payload", As: harness.Absolute, Lower: true, Bound: 1.3},
				{Unit: "kept-%", As: harness.Absolute, Bound: 99},
				{Unit: "allocs/view", As: harness.Absolute, Lower: true, Bound: 0.5}, // a whole number, so none
			},
			Setup: func(*harness.Env) (cs contenders, _ error) {
				for i, kind := range cacheKinds[:3] {
					cs = append(cs, harness.Contender{Name: kind.name, Run: func(env *harness.Env) (harness.Sample, error) {
						return churnJob.Run(env, i)
					}})
				}
				return cs, nil
			},
		}},
	})
}

// memoryHits fills a new cache for each run, so that bigcache, which allocates
// for every read, does not pay for collecting the heaps of the others.
func memoryHits(env *harness.Env, size, cores int) (cs contenders) {
	ids := blockIDs(budget(env) / size)
	loop := harness.Loop{Workers: cores, Limit: env.Duration(200 * time.Millisecond), Size: size}
	for _, kind := range append(slices.Clone(cacheKinds), cacheKind{"bare", openBareMap}) {
		cs = append(cs, harness.Contender{Name: kind.name, Reference: kind.name == "bare", Run: func(env *harness.Env) (harness.Sample, error) {
			// fastcache splits its memory 512 ways, and no part may overflow.
			c, err := kind.open(env, max(1024*mib, 8*budget(env)), size)
			if err != nil {
				return nil, err
			}
			if err := fill(c, ids, size); err != nil {
				return nil, err
			}
			runtime.GC()
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(cores))
			if err := warmUp(c, ids, size); err != nil {
				return nil, err
			}
			return timeReads(env, c, loop, ids)
		}})
	}
	return cs
}

// A bareMap is the machine's limit for hits: a map that is read without a lock, over
// huge pages. It pins nothing and counts no use.
type bareMap struct {
	mu     sync.Mutex // for puts, which all come before the first read
	unused []byte
	blocks map[string][]byte
}

func openBareMap(env *harness.Env, memory, _ int) (cache, error) {
	b, err := unix.Mmap(-1, 0, memory, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, err
	}
	env.Cleanup(func() error { return unix.Munmap(b) })
	_ = unix.Madvise(b, unix.MADV_HUGEPAGE) // A kernel without them gives blockd none either.
	return &bareMap{unused: b, blocks: map[string][]byte{}}, nil
}

func (m *bareMap) Put(id string, data []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	n := copy(m.unused, data)
	m.blocks[id], m.unused = m.unused[:n], m.unused[n:]
	return nil
}

func (m *bareMap) View(id string, _ []byte, f func([]byte) error) error { return f(m.blocks[id]) }

var churnJob = harness.NewJob("churn", churn)

func churn(env *harness.Env, kind int) (harness.Sample, error) {
	const size = kib
	n := env.Scaled(1_000_000, 10_000)
	noise()
	before, err := peakResident()
	if err != nil {
		return nil, err
	}
	c, err := cacheKinds[kind].open(env, n*size*5/4, size)
	if err != nil {
		return nil, err
	}
	sample, err := env.Measure(func() (harness.Work, error) {
		return harness.Loop{Workers: 2, Ops: 4 * n, Size: size}.Run(func(_, i int) error {
			return c.Put(blockID(i%n), payload(i, size))
		})
	})
	peak, peakErr := peakResident()
	if err = errors.Join(err, peakErr); err != nil {
		return nil, err
	}
	sample["rss/payload"] = float64(peak-before) / float64(n*size)

	runtime.GC() // the garbage of the churn is not what is measured
	cpu := harness.CPUTime()
	runtime.GC()
	sample["gc-cpu-ms"] = milliseconds(harness.CPUTime() - cpu)

	// A cache could look small by dropping blocks.
	var kept int
	var hit string
	scratch := make([]byte, size)
	count := func(b []byte) error { kept += len(b) / size; return nil } //nolint:unparam // as View wants it
	for i := range n {
		id, was := blockID(i), kept
		if c.View(id, scratch, count) == nil && kept > was {
			hit = id
		}
	}
	sample["kept-%"] = 100 * float64(kept) / float64(n)
	sample["allocs/view"] = testing.AllocsPerRun(1000, func() { err = c.View(hit, scratch, count) })
	return sample, err
}

func peakResident() (uint64, error) {
	self, err := procfs.Self()
	if err != nil {
		return 0, err
	}
	status, err := self.NewStatus()
	return status.VmHWM, err
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
