package main

import (
	"errors"
	"slices"
	"time"

	"github.com/blockd/blockd/bench/harness"
)

type contenders = []harness.Contender

func init() {
	harness.Register(harness.Suite{
		Name: "read", About: "2 readers view random blocks of 4 times the budget, from the page cache",
		Cases: bySize(among(append(slices.Clone(engines), bareReader), randomReads), goal{4 * kib, 1.5}, goal{64 * kib, 1.05}, goal{mib, 1}),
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

// randomReads opens a store for each run, so that no contender's background
// work or heap weighs on another.
func randomReads(env *harness.Env, size int, engines []engine) (cs contenders, _ error) {
	ids := blockIDs(4 * budget(env) / size)
	loop := harness.Loop{Workers: 2, Limit: env.Duration(time.Second), Size: size}
	stores, err := loadEach(env, engines, budget(env), ids, size)
	if err != nil {
		return nil, err
	}
	for i, e := range engines {
		cs = append(cs, harness.Contender{Name: e.name, Reference: e.name == bareReader.name, Run: func(env *harness.Env) (harness.Sample, error) {
			s, err := e.openIn(env, stores[i])
			if err != nil {
				return nil, err
			}
			if err := errors.Join(warmUp(s, ids, size), touchMemory(2*budget(env))); err != nil {
				return nil, err
			}
			return timeReads(env, s, loop, ids)
		}})
	}
	return cs, nil
}

func timeReads(env *harness.Env, c cache, loop harness.Loop, ids []string) (harness.Sample, error) {
	return env.Measure(func() (harness.Work, error) { return read(c, loop, ids, scatter, nil) })
}
