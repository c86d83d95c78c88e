// Package harness runs contenders side by side and reports ratios.
//
// A machine's speed drifts, so one figure alone says little. The contenders of a
// case take turns, each round starting with a different one, and what is judged
// is the ratio of their medians. It runs on Linux only.
package harness

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"time"
)

// A Suite is one kind of work, and one table of the report.
type Suite struct {
	Name  string // for -suite
	About string // one line
	Cases []Case
	// Find, if set, returns the cases instead, once flags have been parsed.
	Find func() ([]Case, error)
	// Mean, if set, adds a case that averages all others, with these targets.
	Mean []Target
}

// A Case is a suite's work at one size or setting.
type Case struct {
	Name    string
	Targets []Target
	// Setup prepares what all runs share. The first contender is the one judged.
	Setup func(*Env) ([]Contender, error)
}

// A Contender does a case's work once for each call of Run.
type Contender struct {
	Name string
	// Reference keeps a contender from counting as a peer: it is a physical
	// limit, say, or blockd with other settings.
	Reference bool
	// Run gets an Env of its own, which is cleaned up when it returns.
	Run func(*Env) (Sample, error)
}

// A Sample holds the figures of one run by unit. As in Go's benchmark format, a
// unit has no spaces.
type Sample map[string]float64

// The units of [Env.Measure].
const (
	Throughput = "MB/s"
	Rate       = "ops/s"
	CPU        = "cpu-s/GiB"
)

// A Target compares two medians. The zero value shows the first contender's
// throughput over that of the best peer.
type Target struct {
	Unit    string // empty means Throughput
	Of      string // empty means the first contender
	Against string // empty means the best peer
	As      Comparison
	Lower   bool    // less is better
	Bound   float64 // the worst result that meets the target; zero only reports
}

// A Comparison says how a target's result follows from the two medians.
type Comparison int

// The comparisons. Absolute takes the judged median as it is.
const (
	Ratio Comparison = iota
	Difference
	Absolute
)

var suites []Suite

// Register adds a suite. Call it from an init function.
func Register(s Suite) { suites = append(suites, s) }

// registered returns the suites in the order of their names.
func registered() (all []Suite, err error) {
	all = slices.SortedFunc(slices.Values(suites), func(a, b Suite) int { return cmp.Compare(a.Name, b.Name) })
	for i, s := range all {
		if s.Find != nil {
			if all[i].Cases, err = s.Find(); err != nil {
				return nil, fmt.Errorf("%s: %w", s.Name, err)
			}
		}
	}
	return all, nil
}

// Config holds the settings that all suites share.
type Config struct {
	Scale    float64
	Dir      string
	Profiles string
	// Contenders, unless empty, names the only ones to run, with commas between them.
	Contenders string
}

// Flags binds c to the command line.
func (c *Config) Flags() {
	flag.Float64Var(&c.Scale, "scale", 1, "multiply data sizes and durations by this `factor`")
	flag.StringVar(&c.Dir, "dir", os.TempDir(), "keep data below this `directory`, which should be on the disk to measure")
	flag.StringVar(&c.Contenders, "only", "", "run only these contenders: `names` separated by commas")
	flag.StringVar(&c.Profiles, "profiles", "", "write a CPU profile of each timed part to this `directory`")
}

// A result holds the samples of a case, by contender and then by run.
type result struct {
	name       string
	targets    []Target
	contenders []Contender
	samples    [][]Sample
}

func runCase(root *Env, suite Suite, c Case, runs int) (r result, err error) {
	env := root.sub(suite.Name + "-" + c.Name)
	defer func() { err = errors.Join(err, env.close()) }()
	r = result{name: c.Name, targets: c.Targets}
	if r.contenders, err = c.Setup(env); err != nil {
		return r, err
	}
	r.contenders = slices.DeleteFunc(r.contenders, func(c Contender) bool { return !root.Runs(c.Name) })
	n := len(r.contenders)
	r.samples = make([][]Sample, n)
	for round := range runs {
		for turn := range n {
			i := (round + turn) % n
			sample, err := env.run(r.contenders[i], round)
			if err != nil {
				return r, err
			}
			r.samples[i] = append(r.samples[i], sample)
		}
	}
	return r, nil
}

// mean averages results that have the same contenders, run by run.
func mean(results []result, targets []Target) result {
	m := result{name: "mean", targets: targets, contenders: results[0].contenders}
	for i, runs := range results[0].samples {
		sums := make([]Sample, len(runs))
		for run := range runs {
			sums[run] = Sample{}
			for _, r := range results {
				for unit, v := range r.samples[i][run] {
					sums[run][unit] += v / float64(len(results))
				}
			}
		}
		m.samples = append(m.samples, sums)
	}
	return m
}

// SizeName names a size for a case: "4KiB", "16MiB".
func SizeName(size int) string {
	if size >= 1<<20 {
		return fmt.Sprintf("%dMiB", size>>20)
	}
	return fmt.Sprintf("%dKiB", size>>10)
}

// Percentile returns the duration below which the share p of ds lies. It sorts ds.
func Percentile(ds []time.Duration, p float64) time.Duration {
	slices.Sort(ds)
	return ds[int(p*float64(len(ds)-1))]
}
