package main

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blockd/blockd/bench/harness"
)

func init() {
	harness.Register(harness.Suite{
		Name: "tails", About: "memory hits while 2 writers overwrite 4 times the budget, and while nothing else runs",
		Cases: []harness.Case{{
			Name: "4KiB",
			Targets: []harness.Target{
				{Unit: "p99-ns", Lower: true, Bound: 3},
				{Unit: "spills", As: harness.Absolute, Bound: 1},
				{Unit: "compactions", As: harness.Absolute, Bound: 1},
			},
			Setup: func(*harness.Env) (contenders, error) {
				return contenders{
					{Name: "busy", Run: func(env *harness.Env) (harness.Sample, error) { return tails(env, 2) }},
					{Name: "idle", Run: func(env *harness.Env) (harness.Sample, error) { return tails(env, 0) }},
				}, nil
			},
		}},
	})
}

func tails(env *harness.Env, writers int) (harness.Sample, error) {
	const hotSize, coldSize = 4 * kib, 64 * kib
	s, err := tempBlockd(env, budget(env))
	if err != nil {
		return nil, err
	}
	nHot, nCold := budget(env)/32/hotSize, 4*budget(env)/coldSize
	ids := blockIDs(nHot + nCold)
	hot, cold := ids[:nHot], ids[nHot:]
	if err := errors.Join(fill(s, cold, coldSize), fill(s, hot, hotSize), s.Sync(), warmUp(s, hot, hotSize)); err != nil {
		return nil, err
	}

	before := s.Stats()
	writing, stop := context.WithCancel(env.Ctx)
	var group errgroup.Group
	for writer := range writers {
		group.Go(func() (err error) {
			for i := writer; err == nil && writing.Err() == nil; i += writers {
				err = s.Put(cold[scatter(i, nCold)], payload(i, coldSize))
			}
			return err
		})
	}
	timed := &timedCache{cache: s, took: make([]time.Duration, 0, 4<<20)}
	loop := harness.Loop{Workers: 1, Limit: env.Duration(2 * time.Second), Size: hotSize}
	sample, err := env.Measure(func() (harness.Work, error) { return read(timed, loop, hot, scatter, nil) })
	stop()
	if err = errors.Join(err, group.Wait()); err != nil {
		return nil, err
	}
	after := s.Stats()
	return harness.Sample{
		harness.Rate:  sample[harness.Rate],
		"p50-ns":      float64(harness.Percentile(timed.took, 0.5)),
		"p99-ns":      float64(harness.Percentile(timed.took, 0.99)),
		"p99.9-ns":    float64(harness.Percentile(timed.took, 0.999)),
		"disk-hits":   float64(after.DiskHits - before.DiskHits),
		"spills":      float64(after.Spills - before.Spills),
		"compactions": float64(after.Compactions - before.Compactions),
	}, nil
}

// A timedCache times one in 7 of a single goroutine's reads.
type timedCache struct {
	cache
	calls int
	took  []time.Duration
}

func (c *timedCache) View(id string, scratch []byte, f func([]byte) error) error {
	if c.calls++; c.calls%7 != 1 {
		return c.cache.View(id, scratch, f)
	}
	start := time.Now()
	err := c.cache.View(id, scratch, f)
	c.took = append(c.took, time.Since(start))
	return err
}
