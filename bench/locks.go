package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/google/pprof/profile"

	"github.com/blockd/blockd/bench/harness"
)

const (
	lockedShare = "locked-%"
	cpuPerPut   = "cpu-ns/put"
)

// narrowLocks are those that puts to other ids or directories need only by chance, and those
// that several hold at once. Any other counts as store-wide, so one that is new or
// renamed can only raise the share.
var narrowLocks = []string{
	"index.shard.mu", "index.zone.mu", "index.tree.mu.shared", "mmapdisk.dir.appendTurn", "blockd.spiller.slots",
}

func init() {
	targets := []harness.Target{{Unit: lockedShare, As: harness.Absolute, Lower: true, Bound: 10}}
	harness.Register(harness.Suite{
		Name: "locks", About: "2 writers put a million blocks of 1 KiB: the share of CPU inside store-wide locks and turns",
		Cases: []harness.Case{
			{Name: "fit", Targets: targets, Setup: profiledPuts(2)},
			{Name: "spill", Targets: targets, Setup: profiledPuts(0.125)},
		},
	})
}

// profiledPuts gives the store so many bytes of memory for each byte that is put.
func profiledPuts(memory float64) func(*harness.Env) (contenders, error) {
	return func(env *harness.Env) (contenders, error) {
		sections, err := findSections("..")
		if err != nil {
			return nil, err
		}
		ids := blockIDs(env.Scaled(1_000_000, 200_000))
		loop := harness.Loop{Workers: 2, Ops: len(ids), Size: kib}
		return contenders{{Name: "blockd", Run: func(env *harness.Env) (harness.Sample, error) {
			s, err := tempBlockd(env, int(memory*float64(len(ids)*loop.Size)))
			if err = errors.Join(err, prime(env)); err != nil {
				return nil, err
			}
			sample, path, err := env.Profile(func() (harness.Work, error) {
				return loop.Run(func(_, i int) error { return s.Put(ids[i], payload(i, loop.Size)) })
			})
			if err != nil {
				return nil, err
			}
			shares, err := lockShares(path, sections)
			if err != nil {
				return nil, err
			}
			shares[cpuPerPut] = sample[harness.CPU] * 1e9 * float64(loop.Size) / (1 << 30)
			return shares, nil
		}}}, nil
	}
}

// lockShares returns the percentage of a profile's samples inside each lock, and inside
// any that is store-wide. Locks nest, so the parts can add up to more than the whole.
func lockShares(path string, sections sections) (harness.Sample, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	p, err := profile.ParseData(data)
	if err != nil {
		return nil, err
	}
	var total float64
	shares := harness.Sample{lockedShare: 0}
	for _, sample := range p.Sample {
		count, storeWide := float64(sample.Value[0]), false
		total += count
		for _, lock := range sections.held(stackOf(sample)) {
			shares[lock+"-%"] += count
			storeWide = storeWide || !slices.Contains(narrowLocks, lock)
		}
		if storeWide {
			shares[lockedShare] += count
		}
	}
	if len(shares) == 1 {
		return nil, fmt.Errorf("none of %.0f samples is inside a lock: is this program built from the source in ..?", total)
	}
	for unit := range shares {
		shares[unit] *= 100 / total
	}
	return shares, nil
}

// stackOf returns a sample's lines in blockd, innermost first. A file is named after
// its function's package, because its own path depends on how the program was built.
func stackOf(sample *profile.Sample) (stack []place) {
	for _, location := range sample.Location {
		for _, line := range location.Line {
			name, ours := strings.CutPrefix(line.Function.Name, "github.com/blockd/blockd")
			if !ours {
				continue
			}
			dir, _, _ := strings.Cut(name, ".")
			stack = append(stack, placeOf(dir, line.Function.Filename, int(line.Line)))
		}
	}
	return stack
}
