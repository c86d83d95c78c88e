package main

import (
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/bench/harness"
)

func init() {
	var cases []harness.Case
	for _, size := range []int{4 * kib, 64 * kib, mib} {
		for _, order := range []string{"random", "sequential"} { // neighbours, which share their stores
			cases = append(cases, harness.Case{
				Name:    harness.SizeName(size) + "-" + order,
				Targets: []harness.Target{{Bound: 1}, {Unit: "worst-stall-ms", As: harness.Absolute, Lower: true, Bound: 50}},
				Setup:   func(env *harness.Env) (contenders, error) { return coldReads(env, size, order == "random") },
			})
		}
	}
	for _, size := range []int{4 * kib, 64 * kib, mib} {
		cases = append(cases, harness.Case{
			Name: harness.SizeName(size) + "-prefetch", Targets: []harness.Target{{Bound: 2}},
			Setup: func(env *harness.Env) (contenders, error) { return prefetchedReads(env, size) },
		})
	}
	harness.Register(harness.Suite{
		Name: "cold", About: "reads of 4 times a memory cgroup's cap, and how late a bystander wakes; needs root", Cases: cases,
	})
}

// coldEngines take part in the suite. The last is the bare loop that suits the order.
func coldEngines(random bool) []engine {
	if random {
		return append(slices.Clone(engines[:3]), bareColdReader)
	}
	return append(slices.Clone(engines[:3]), bareScanner)
}

type coldRun struct {
	Engine       int
	Options      storeOptions
	Blocks, Size int
	Random       bool
}

func coldReads(env *harness.Env, size int, random bool) (cs contenders, _ error) {
	data := env.Scaled(1024*mib, 8*mib)
	limit := max(data/4, 256*mib) // Badger needs that much
	join, err := memoryCgroup(env, limit)
	if err != nil {
		return nil, err
	}
	ids := blockIDs(data / size)
	stores, err := harness.Shared(env, "cold-"+harness.SizeName(size), func(env *harness.Env) ([]storeOptions, error) {
		return loadEach(env, coldEngines(random), limit/8, ids, size) // The bare loops have the same file.
	})
	if err != nil {
		return nil, err
	}
	for i, e := range coldEngines(random) {
		o := stores[i]
		cs = append(cs, harness.Contender{Name: e.name, Reference: e.name == bareReader.name, Run: func(env *harness.Env) (harness.Sample, error) {
			if err := uncache(o.Dir); err != nil {
				return nil, err
			}
			return coldJob.Run(env, coldRun{i, o, len(ids), size, random}, join...)
		}})
	}
	return cs, nil
}

var coldJob = harness.NewJob("cold", func(env *harness.Env, r coldRun) (harness.Sample, error) {
	s, err := coldEngines(r.Random)[r.Engine].openIn(env, r.Options)
	if err != nil {
		return nil, err
	}
	ids := blockIDs(r.Blocks)
	// The untimed pass reads as much as the cgroup holds, from the end, so that
	// the timed one has to reclaim for every page that it brings in.
	loop := harness.Loop{Workers: 1, Ops: r.Blocks / 4, Size: r.Size}
	if _, err := read(s, loop, ids[r.Blocks-loop.Ops:], sequential, nil); err != nil {
		return nil, err
	}
	order := sequential
	loop.Ops, loop.Limit = r.Blocks, env.Duration(time.Second)
	if r.Random {
		order, loop.Workers = scatter, 2
	}

	watching, stop := context.WithCancel(env.Ctx)
	lateness := make(chan time.Duration)
	go func() { lateness <- bystander(watching) }()
	sample, err := env.Measure(func() (harness.Work, error) { return read(s, loop, ids, order, nil) })
	stop()
	if late := <-lateness; err == nil {
		sample["worst-stall-ms"] = milliseconds(late)
	}
	return sample, err
})

// prefetchedReads reads 800 cold blocks, drawn from at least as many again, with and without Prefetch.
func prefetchedReads(env *harness.Env, size int) (contenders, error) {
	wanted := env.Scaled(800, 8)
	ids := blockIDs(max(2*wanted, env.Scaled(256*mib, mib)/size))
	o, err := engines[0].load(env, budget(env), ids, size)
	if err != nil {
		return nil, err
	}
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	ids = ids[:wanted]
	after := func(prefetched []string) func(*harness.Env) (harness.Sample, error) {
		return func(env *harness.Env) (harness.Sample, error) {
			s, err := engines[0].openIn(env, o)
			if err = errors.Join(err, uncache(o.Dir), prime(env)); err != nil {
				return nil, err
			}
			return env.Measure(func() (harness.Work, error) {
				if err := s.(*blockdStore).Prefetch(env.Ctx, prefetched...); err != nil {
					return harness.Work{}, err
				}
				return read(s, harness.Loop{Workers: 1, Ops: wanted, Size: size}, ids, sequential, nil)
			})
		}
	}
	return contenders{{Name: "prefetch", Run: after(ids)}, {Name: "one-by-one", Run: after(nil)}}, nil
}

// bystander sleeps a millisecond at a time, and returns the most that it overslept.
func bystander(ctx context.Context) (worst time.Duration) {
	for ctx.Err() == nil {
		start := time.Now()
		time.Sleep(time.Millisecond)
		worst = max(worst, time.Since(start)-time.Millisecond)
	}
	return worst
}

// uncache drops the files below dir from the page cache.
func uncache(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED), f.Close())
	})
}

// memoryCgroup makes a cgroup of limit bytes, and returns a command that runs
// its further arguments in there.
func memoryCgroup(env *harness.Env, limit int) (join []string, err error) {
	group, err := newCgroup(env, "memory")
	if err != nil {
		return nil, err
	}
	file := "memory.max"
	if group.v1 {
		file = "memory.limit_in_bytes"
	}
	return group.join(), group.set(file, strconv.Itoa(limit))
}
