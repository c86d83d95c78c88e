package main

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/bench/harness"
)

const durableWriters = 32

type contenders = []harness.Contender

func init() {
	loaders := append(slices.Clone(engines), engine{"badger-batch", openBadgerBatch})
	spill := bySize(among(loaders, spillingPuts), goal{4 * kib, 4}, goal{64 * kib, 2}, goal{mib, 1.3})
	spill[2].Targets = append(spill[2].Targets, harness.Target{Against: "bare", Bound: 0.7})
	harness.Register(harness.Suite{
		Name: "spill", About: "2 writers put 4 times the memory budget, then sync; a slower peer syncs after a second", Cases: spill,
	})
	harness.Register(harness.Suite{
		Name: "read", About: "2 readers view random blocks of 4 times the budget, from the page cache",
		Cases: bySize(among(append(slices.Clone(engines), bareReader), randomReads), goal{4 * kib, 1.5}, goal{64 * kib, 1.05}, goal{mib, 1}),
	})
	harness.Register(harness.Suite{
		Name: "durable", About: "32 writers put, each put synced",
		Cases: bySize(durablePuts, goal{4 * kib, 1.5}, goal{64 * kib, 1.5}, goal{mib, 1}),
	})
}

// A goal is the least throughput, over that of the best peer, at a block size.
type goal struct {
	size  int
	ratio float64
}

func bySize(setup func(env *harness.Env, size int) (contenders, error), goals ...goal) (cases []harness.Case) {
	for _, g := range goals {
		cases = append(cases, harness.Case{
			Name:    harness.SizeName(g.size),
			Targets: []harness.Target{{Bound: g.ratio}},
			Setup:   func(env *harness.Env) (contenders, error) { return setup(env, g.size) },
		})
	}
	return cases
}

func among(engines []engine, work func(*harness.Env, int, []engine) (contenders, error)) func(*harness.Env, int) (contenders, error) {
	return func(env *harness.Env, size int) (contenders, error) { return work(env, size, engines) }
}

func budget(env *harness.Env) int { return env.Scaled(128*mib, 4*mib) }

func spillingPuts(env *harness.Env, size int, engines []engine) (cs contenders, _ error) {
	ids := blockIDs(4 * budget(env) / size)
	for _, e := range engines {
		loop := harness.Loop{Workers: 2, Ops: len(ids), Size: size}
		if e.name != "blockd" && e.name != "encrypted" { // which always have to spill
			loop.Limit = env.Duration(time.Second)
		}
		cs = append(cs, putter(e, storeOptions{Memory: budget(env)}, loop, ids))
	}
	return append(cs, harness.Contender{Name: "bare", Reference: true, Run: bareWrites}), nil
}

func durablePuts(env *harness.Env, size int) (cs contenders, _ error) {
	ids := blockIDs(max(4*budget(env)/size, durableWriters))
	loop := harness.Loop{Workers: durableWriters, Ops: len(ids), Limit: env.Duration(500 * time.Millisecond), Size: size}
	for _, e := range engines {
		cs = append(cs, putter(e, storeOptions{Memory: budget(env), Durable: true}, loop, ids))
	}
	return cs, nil
}

// putter times puts into an empty store, until they are all durable.
func putter(e engine, o storeOptions, loop harness.Loop, ids []string) harness.Contender {
	return harness.Contender{Name: e.name, Run: func(env *harness.Env) (harness.Sample, error) {
		s, err := e.openIn(env, o)
		if err = errors.Join(err, prime(env)); err != nil {
			return nil, err
		}
		return env.Measure(func() (harness.Work, error) {
			work, err := loop.Run(func(_, i int) error { return s.Put(ids[i], payload(i, loop.Size)) })
			if err == nil && !o.Durable {
				err = s.Sync()
			}
			return work, err
		})
	}}
}

// prime touches and frees the memory that a run is about to use. A virtual
// machine may have given its free pages to the host, and getting them back costs
// several times what writing them does.
func prime(env *harness.Env) error {
	noise()
	b, err := unix.Mmap(-1, 0, 8*budget(env), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return err
	}
	_ = unix.Madvise(b, unix.MADV_HUGEPAGE) // only makes this quicker
	for i := 0; i < len(b); i += os.Getpagesize() {
		b[i] = 1
	}
	return unix.Munmap(b)
}

// bareWrites is the machine's limit: one file, written in pieces of 1 MiB.
func bareWrites(env *harness.Env) (harness.Sample, error) {
	dir, err := env.TempDir()
	if err = errors.Join(err, prime(env)); err != nil {
		return nil, err
	}
	f, err := os.Create(filepath.Join(dir, "bare"))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	loop := harness.Loop{Workers: 1, Ops: 4 * budget(env) / mib, Size: mib}
	return env.Measure(func() (harness.Work, error) {
		if err := unix.Fallocate(int(f.Fd()), 0, 0, int64(loop.Ops)*mib); err != nil {
			return harness.Work{}, err
		}
		work, err := loop.Run(func(_, i int) error {
			_, err := f.WriteAt(payload(i, mib), int64(i)*mib)
			return err
		})
		return work, errors.Join(err, unix.Fdatasync(int(f.Fd())))
	})
}

// randomReads opens a store for each run, so that no contender's background
// work or heap weighs on another.
func randomReads(env *harness.Env, size int, engines []engine) (cs contenders, _ error) {
	ids := blockIDs(4 * budget(env) / size)
	loop := harness.Loop{Workers: 2, Limit: env.Duration(time.Second), Size: size}
	for _, e := range engines {
		o, err := e.load(env, budget(env), ids, size)
		if err != nil {
			return nil, err
		}
		cs = append(cs, harness.Contender{Name: e.name, Reference: e.name == bareReader.name, Run: func(env *harness.Env) (harness.Sample, error) {
			s, err := e.openIn(env, o)
			if err != nil {
				return nil, err
			}
			return timeReads(env, s, loop, ids)
		}})
	}
	return cs, nil
}

func timeReads(env *harness.Env, c cache, loop harness.Loop, ids []string) (harness.Sample, error) {
	if err := warmUp(c, ids, loop.Size); err != nil {
		return nil, err
	}
	return env.Measure(func() (harness.Work, error) { return read(c, loop, ids, scatter, nil) })
}
