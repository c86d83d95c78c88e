package main

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/bench/harness"
)

const durableWriters = 32

func init() {
	loaders := append(slices.Clone(engines), engine{"badger-batch", openBadgerBatch})
	spill := bySize(among(loaders, spillingPuts), goal{4 * kib, 2}, goal{64 * kib, 1.3}, goal{mib, 1.2})
	durable := bySize(durablePuts, goal{4 * kib, 1.3}, goal{64 * kib, 1.4}, goal{mib, 1})
	for i, bound := range []float64{0.8, 0.9, 0.9} {
		spill[i].Targets = append(spill[i].Targets, harness.Target{Against: "bare", Bound: bound})
		durable[i].Targets = append(durable[i].Targets, harness.Target{Against: "bare"})
	}
	harness.Register(harness.Suite{
		Name: "spill", About: "2 writers put 4 times the memory budget, then sync; a slower peer syncs after a second", Cases: spill,
	})
	harness.Register(harness.Suite{Name: "durable", About: "32 writers put, each put synced", Cases: durable})
}

func spillingPuts(env *harness.Env, size int, engines []engine) (cs contenders, _ error) {
	ids := blockIDs(4 * budget(env) / size)
	for _, e := range engines {
		loop := harness.Loop{Workers: 2, Ops: len(ids), Size: size}
		if e.name != "blockd" && e.name != "encrypted" { // which always have to spill
			loop.Limit = env.Duration(time.Second)
		}
		cs = append(cs, putter(e, storeOptions{Memory: budget(env)}, loop, ids))
	}
	return append(cs, harness.Contender{Name: "bare", Reference: true, Run: bareSpill(size)}), nil
}

func durablePuts(env *harness.Env, size int) (cs contenders, _ error) {
	ids := blockIDs(max(4*budget(env)/size, durableWriters))
	loop := harness.Loop{Workers: durableWriters, Ops: len(ids), Limit: env.Duration(500 * time.Millisecond), Size: size}
	for _, e := range engines {
		cs = append(cs, putter(e, storeOptions{Memory: budget(env), Durable: true}, loop, ids))
	}
	return append(cs, harness.Contender{Name: "bare", Reference: true, Run: bareDurable(loop)}), nil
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

// prime readies the machine for a run that writes.
func prime(env *harness.Env) error {
	noise()
	unix.Sync() // The device may still be discarding what the last run has removed.
	return touchMemory(8 * budget(env))
}

// touchMemory touches and frees the memory that a run is about to use. A virtual
// machine may have given its free pages to the host, and getting them back costs
// several times what writing them does.
func touchMemory(n int) error {
	b, err := unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return err
	}
	_ = unix.Madvise(b, unix.MADV_HUGEPAGE) // only makes this quicker
	var touchers sync.WaitGroup
	for part := range slices.Chunk(b, n/runtime.NumCPU()) {
		touchers.Go(func() {
			for i := 0; i < len(part); i += os.Getpagesize() {
				part[i] = 1
			}
		})
	}
	touchers.Wait()
	return unix.Munmap(b)
}
