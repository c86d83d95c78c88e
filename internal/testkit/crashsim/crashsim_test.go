package crashsim

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/faultfs"
	"github.com/blockd/blockd/internal/testkit/replay"
)

const usualCrashes = 2400

var (
	crashes     = flag.Int("crashes", usualCrashes, "how many crashes to simulate")
	firstSeed   = flag.Uint64("seed", 1, "the first seed")
	maxFailures = flag.Int("failures", 1, "how many failing seeds end the run")
	printEvents = flag.Bool("events", false, "print every call and file call")
)

// build builds the program that simulates one seed, with edits to the store.
func build(t *testing.T, edits ...replay.Edit) replay.Program {
	const testdata = "internal/testkit/crashsim/testdata/"
	program, err := replay.Recipe{
		Package: "./" + testdata + "program",
		Files:   map[string]string{"probe.go": testdata + "probe_store.go", "mmapdisk/probe.go": testdata + "probe_disk.go"},
		// A flush yields until a millisecond has passed, which takes long when the clock stands still.
		Edits: append(edits, replay.Edit{File: "mmapdisk/sync_flusher.go", Old: "maxYields = 4096", New: "maxYields = 16"}),
	}.Build(t.TempDir())
	blocktest.Must(t, err)
	return program
}

// simulate runs one seed. A panic, a deadlock and an endless loop are failures like any other.
func simulate(ctx context.Context, program replay.Program, seed uint64, events io.Writer, flags ...string) Outcome {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := program.Command(ctx, seed, append(flags, fmt.Sprint("-events=", events != nil))...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if events != nil {
		cmd.Stderr = events
	}
	runErr := cmd.Run()
	var outcome Outcome
	decodeErr := json.NewDecoder(bytes.NewReader(stdout.Bytes())).Decode(&outcome)
	if outcome.Failure == "" && (runErr != nil || decodeErr != nil) {
		outcome.Failure = fmt.Sprintf("the process ended with %v\n%s%s", runErr, &stdout, &stderr)
	}
	return outcome
}

// survey runs the seeds for a number of crashes, a process on each core, until it has
// seen enough failures. It returns those by seed, and the sums of all counts.
func survey(ctx context.Context, program replay.Program, crashes, enough int, flags ...string) (failures map[uint64]string, counts map[string]int) {
	failures, counts = map[uint64]string{}, map[string]int{}
	var events io.Writer
	if *printEvents {
		events = os.Stderr
	}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for seed := *firstSeed; int(seed-*firstSeed)*CrashesPerSeed < crashes; seed++ {
		mu.Lock()
		done := len(failures) >= enough
		mu.Unlock()
		if done {
			break
		}
		group.Go(func() error {
			outcome := simulate(ctx, program, seed, events, flags...)
			mu.Lock()
			defer mu.Unlock()
			for what, count := range outcome.Counts {
				counts[what] += count
			}
			if outcome.Failure != "" {
				failures[seed] = outcome.Failure
			}
			return nil
		})
	}
	_ = group.Wait()
	return failures, counts
}

func TestCrashesBreakNoPromise(t *testing.T) {
	failures, counts := survey(t.Context(), build(t), *crashes, *maxFailures)
	t.Log(counts)
	for seed, failure := range failures {
		t.Errorf("-seed %d: %s", seed, failure)
	}
	if len(failures) > 0 || *crashes < usualCrashes {
		return
	}
	for _, event := range []string{
		"calls fail", "a file refuses writes", "a file is removed", "a directory is removed", "a directory hangs", "a directory is frozen",
		"a caller gives up", "a reader stalls", "an upload stalls", "an upload sends nothing", "expired blocks fill the disk",
		"a block is too large", "memory is short", "the disk is full", "a loss is told", "an outage takes a put that was made over HTTP",
	} {
		if counts[event] == 0 {
			t.Errorf("it never happened that %s", event)
		}
	}
}

func TestAMissingSyncIsNoticed(t *testing.T) {
	program := build(t)
	for _, op := range []faultfs.Op{faultfs.Sync, faultfs.SyncDir} {
		wantFailure(t, program, `(?s)should be one of.*power cut`, "-omit", string(op))
	}
}

// wantFailure ends the test unless some seed fails in a way that matches a pattern. It returns that seed.
func wantFailure(t *testing.T, program replay.Program, pattern string, flags ...string) (seed uint64, outcome Outcome) {
	t.Helper()
	const seeds = 200
	for seed := range uint64(seeds) {
		outcome = simulate(t.Context(), program, seed, nil, flags...)
		if regexp.MustCompile(pattern).MatchString(outcome.Failure) {
			return seed, outcome
		}
	}
	t.Fatalf("with the flags %q, none of %d seeds failed with %q", flags, seeds, pattern)
	return 0, outcome
}

// The runs of a seed compete with each other for the cores, and one prints its events.
func TestASeedReplays(t *testing.T) {
	program := build(t)
	var outcomes [5][3]Outcome
	var runs sync.WaitGroup
	for i := range outcomes {
		for run, events := range []io.Writer{nil, nil, io.Discard} {
			runs.Go(func() { outcomes[i][run] = simulate(t.Context(), program, *firstSeed+uint64(i), events) })
		}
	}
	runs.Wait()

	digests := map[uint64]bool{}
	for i, runs := range outcomes {
		for _, run := range runs {
			if run.Digest != runs[0].Digest {
				t.Errorf("-seed %d gave the digests %x and %x", *firstSeed+uint64(i), runs[0].Digest, run.Digest)
			}
		}
		digests[runs[0].Digest] = true
	}
	if len(digests) != len(outcomes) {
		t.Errorf("%d seeds gave only %d digests", len(outcomes), len(digests))
	}
}
