package harness

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Main runs the suites that the command line picks, and exits. A target that is
// missed is reported; only a case that cannot be run is a failure.
func Main() {
	ServeJob()
	exit(runCommand())
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runCommand() (err error) {
	var config Config
	config.Flags()
	names := flag.String("suite", "", "run only these suites: `names` separated by commas")
	cases := flag.String("case", "", "run only the cases that match this `regexp`")
	runs := flag.Int("runs", 5, "take the median of this many runs")
	chart := flag.String("chart", "chart.svg", "draw the ratios to this `file`, unless empty")
	list := flag.Bool("list", false, "list the suites")
	flag.Parse()
	all, err := registered()
	if err != nil {
		return err
	}
	if *list {
		for _, s := range all {
			fmt.Printf("%-10s %s\n", s.Name, s.About)
		}
		return nil
	}
	if *runs < 1 || !(config.Scale > 0) || flag.NArg() > 0 {
		return errors.New("-runs and -scale must be positive, and there are no arguments but flags")
	}
	picked, err := pick(all, *names, *cases)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	root := newEnv(ctx, config)
	defer func() { err = errors.Join(err, root.close()) }()

	fmt.Printf("%s, %s/%s, %d cores, congestion control %s, scale %g; medians of %d runs ± half their range\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), Congestion(), config.Scale, *runs)
	var verdicts []verdict
	for _, suite := range picked {
		vs, suiteErr := runSuite(root, suite, *runs)
		verdicts, err = append(verdicts, vs...), errors.Join(err, suiteErr)
		if ctx.Err() != nil {
			break
		}
	}
	printVerdicts(os.Stdout, verdicts)
	if *chart != "" {
		err = errors.Join(err, drawChart(*chart, verdicts))
	}
	return err
}

// pick returns the suites named, with only the cases that match pattern.
func pick(all []Suite, names, pattern string) (picked []Suite, err error) {
	match, err := regexp.Compile("(?i)" + pattern)
	if err != nil {
		return nil, fmt.Errorf("-case: %w", err)
	}
	named := all
	if names != "" {
		named = nil
		for name := range strings.SplitSeq(names, ",") {
			i := slices.IndexFunc(all, func(s Suite) bool { return strings.EqualFold(s.Name, strings.TrimSpace(name)) })
			if i < 0 {
				return nil, fmt.Errorf("no suite %q: see -list", name)
			}
			named = append(named, all[i])
		}
	}
	for _, s := range named {
		if len(s.Cases) == 0 {
			fmt.Printf("left out %s: %s\n", s.Name, s.About)
		}
		cases := slices.DeleteFunc(slices.Clone(s.Cases), func(c Case) bool { return !match.MatchString(c.Name) })
		if len(cases) < len(s.Cases) {
			s.Cases, s.Mean = cases, nil // the mean's targets are for all cases
		}
		if len(cases) > 0 {
			picked = append(picked, s)
		}
	}
	if len(picked) == 0 {
		return nil, errors.New("no case to run: see -case, and in -list what the suite needs")
	}
	return picked, nil
}

func runSuite(root *Env, suite Suite, runs int) (verdicts []verdict, err error) {
	fmt.Printf("\n== %s: %s\n", suite.Name, suite.About)
	start, stolen := time.Now(), stolenTime()
	report := func(r result) {
		r.print(os.Stdout)
		for _, target := range r.targets {
			v, judgeErr := r.judge(suite.Name, target)
			if err = errors.Join(err, judgeErr); judgeErr == nil {
				verdicts = append(verdicts, v)
			}
		}
	}
	var results []result
	for _, c := range suite.Cases {
		r, caseErr := runCase(root, suite, c, runs)
		if caseErr != nil {
			return verdicts, errors.Join(err, fmt.Errorf("%s/%s: %w", suite.Name, c.Name, caseErr))
		}
		results = append(results, r)
		report(r)
	}
	err = errors.Join(err, root.endShare())
	if suite.Mean != nil {
		report(mean(results, suite.Mean))
	}
	took := time.Since(start).Seconds()
	fmt.Printf("\n(%s took %.0f s, and the hypervisor %.0f%% of the CPU)\n",
		suite.Name, took, 100*(stolenTime()-stolen)/took/float64(runtime.NumCPU()))
	return verdicts, err
}

// Benchmark runs every suite under "go test -bench", as suite/case/impl=contender.
// An iteration is one run, and the last one is reported.
func Benchmark(b *testing.B, config Config) {
	check := func(b *testing.B, err error) {
		if b.Helper(); err != nil {
			b.Fatal(err)
		}
	}
	root := newEnv(b.Context(), config)
	b.Cleanup(func() { check(b, root.close()) })
	all, err := registered()
	check(b, err)
	for _, suite := range all {
		for _, c := range suite.Cases {
			b.Run(suite.Name+"/"+c.Name, func(b *testing.B) {
				env := root.sub(suite.Name + "-" + c.Name)
				b.Cleanup(func() { check(b, env.close()) })
				contenders, err := c.Setup(env)
				check(b, err)
				for _, contender := range contenders {
					b.Run("impl="+contender.Name, func(b *testing.B) {
						var sample Sample
						for b.Loop() {
							sample, err = env.run(contender, 0)
							check(b, err)
						}
						b.ReportMetric(0, "ns/op") // it would count the untimed parts
						for unit, v := range sample {
							b.ReportMetric(v, unit)
						}
					})
				}
			})
		}
	}
}
