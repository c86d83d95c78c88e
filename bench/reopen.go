package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/blockd/blockd/bench/harness"
)

func init() {
	harness.Register(harness.Suite{
		Name: "reopen", About: "open a store of a million 1 KiB blocks, after its process was killed or had closed it",
		Cases: []harness.Case{{
			Name: "1KiB",
			Targets: []harness.Target{
				{Unit: "open-s", As: harness.Absolute, Lower: true, Bound: 2},
				{Unit: "open-s", Of: "closed", As: harness.Absolute, Lower: true, Bound: 2},
			},
			Setup: func(*harness.Env) (contenders, error) {
				return contenders{{Name: "killed", Run: reopen(true)}, {Name: "closed", Run: reopen(false)}}, nil
			},
		}},
	})
}

type loadOrder struct {
	Dir    string
	Blocks int
	Killed bool
}

var loadJob = harness.NewJob("load", func(_ *harness.Env, o loadOrder) (harness.Sample, error) {
	s, err := newBlockd(o.Dir, 64*mib)
	if err == nil {
		err = errors.Join(fill(s, blockIDs(o.Blocks), kib), s.Sync())
	}
	if err != nil {
		return nil, err
	} else if o.Killed {
		fmt.Print("{}")
		os.Exit(0) // to the store, the same as SIGKILL
	}
	return nil, s.Close()
})

func reopen(killed bool) func(*harness.Env) (harness.Sample, error) {
	return func(env *harness.Env) (_ harness.Sample, err error) {
		o := loadOrder{Blocks: env.Scaled(1_000_000, 1000), Killed: killed}
		if o.Dir, err = env.TempDir(); err == nil {
			_, err = loadJob.Run(env, o)
		}
		if err != nil {
			return nil, err
		}
		var s *blockdStore
		sample, err := env.Measure(func() (_ harness.Work, err error) {
			s, err = newBlockd(o.Dir, 64*mib)
			return harness.Work{Ops: 1, Bytes: int64(o.Blocks) * kib}, err
		})
		if err != nil {
			return nil, err
		}
		if found := s.Stats().Blocks; found != int64(o.Blocks) {
			err = fmt.Errorf("found %d blocks of %d", found, o.Blocks)
		}
		return harness.Sample{"open-s": 1 / sample[harness.Rate]}, errors.Join(err, s.Close())
	}
}
