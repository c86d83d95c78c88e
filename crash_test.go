package blockd_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/faultfs"
	"github.com/blockd/blockd/internal/vfs"
)

var (
	crashCount = flag.Int("crashes", 400, "how many crashes to simulate")
	crashSeed  = flag.Uint64("crash-seed", 1, "seed of the first simulated store")
)

const crashesPerStore = 25

// A simulation takes one store through many lives. In each, actors make random
// calls until the process dies in the middle of a file call, after which the
// power may fail too. The seed fixes the settings and the calls, but not how the
// goroutines interleave, so a failure may take a few runs to repeat.
type simulation struct {
	seed    uint64
	dir     string
	options blockd.Options
	env     vfs.Env
	fs      *faultfs.FS
	actors  []*actor
	// omit picks calls that only pretend to succeed.
	omit func(faultfs.Call) bool

	faults     atomic.Int64 // calls that were failed in this life
	syncFailed atomic.Bool  // since the last recovery
	opening    atomic.Bool

	mu        sync.Mutex
	random    *rand.Rand
	fuse      int     // calls left to live, if positive
	faultRate float64 // in this life
}

// newSimulation adds settings that depend on the seed to the given ones.
func newSimulation(t *testing.T, seed uint64, options blockd.Options) *simulation {
	s := &simulation{seed: seed, dir: t.TempDir(), options: options, fs: faultfs.NewVolatile(seed), random: rand.New(rand.NewPCG(seed, 0))}
	s.env = vfs.Env{OpenDir: s.fs.OpenDir, SegmentSize: 64 << 10}
	s.options.Memory = 32 << 10 << s.random.IntN(5)
	if s.random.IntN(2) == 0 {
		s.options.Disk, s.options.EvictWhenFull = 1<<20, s.random.IntN(3) == 0
	}
	if s.random.IntN(4) == 0 {
		s.options.ExtraDirs = []string{t.TempDir()}
	}
	if s.random.IntN(4) == 0 {
		s.env.MaxFiles, s.env.MaxMappings = 4, 2
	}
	for n := range 1 + s.random.IntN(3) {
		s.actors = append(s.actors, newActor(s, n))
	}
	s.fs.SetHook(s.meddle)
	return s
}

func (s *simulation) intN(n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.random.IntN(n)
}

// arm decides when this life ends, and whether calls fail until then. With
// several directories none do, since one that is set aside takes its blocks along.
func (s *simulation) arm() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fuse = 1 + s.random.IntN(32<<s.random.IntN(5)); s.options.ExtraDirs == nil {
		s.faultRate = []float64{0, 0, 0.01, 0.1}[s.random.IntN(4)]
	}
}

func (s *simulation) disarm() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fuse, s.faultRate = 0, 0
}

// meddle is the [faultfs.Hook]. Calls that only read seldom burn the fuse,
// because dying in one is like dying in the next write.
func (s *simulation) meddle(call faultfs.Call, do func() error) error {
	s.mu.Lock()
	reads := slices.Contains([]faultfs.Op{faultfs.Read, faultfs.Size, faultfs.Space, faultfs.Open}, call.Op)
	if !reads || s.fuse == 1 || s.random.IntN(8) == 0 {
		s.fuse--
	}
	dies, fails, dice := s.fuse == 0, s.random.Float64() < s.faultRate, s.random.IntN(60)
	s.mu.Unlock()

	switch {
	case dies:
		return faultfs.ErrHalted
	case fails && s.opening.Load(): // Open gets by without room, on lesser promises
		dice = 0
		fallthrough
	case fails:
		if s.faults.Add(1); call.Op == faultfs.Sync {
			s.syncFailed.Store(true)
		}
		return []error{syscall.EIO, syscall.ENOSPC}[dice%2]
	case s.omit != nil && s.omit(call):
		return nil
	case dice < 3:
		dawdle()
	case dice < 6:
		defer dawdle()
	case dice < 12:
		defer runtime.Gosched()
	}
	return do()
}

// dawdle lets other goroutines overtake a call. It cannot sleep: whoever waits for
// a mutex that the caller holds would stop the fake clock.
func dawdle() {
	for range 50 {
		runtime.Gosched()
	}
}

// live runs the store from Open to its end, and reports whether that was a crash.
func (s *simulation) live(ctx context.Context) (crashed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	s.options.Compression = []blockd.Compression{"", "", "s2", "zstd"}[s.intN(4)]
	s.options.SyncEvery = []time.Duration{0, 0, 5 * time.Millisecond, time.Second}[s.intN(4)]
	s.faults.Store(0)
	s.disarm()
	early := s.intN(6) == 0
	if early {
		s.arm()
	}

	s.opening.Store(true)
	store, err := blockd.OpenWithEnv(s.dir, s.options, s.env)
	if s.opening.Store(false); err != nil {
		err = s.actors[0].excuse(err)
	} else {
		err = s.use(ctx, store, early)
		closeErr := store.Close()
		for _, a := range s.actors {
			err = errors.Join(err, a.save("close", func() error { return closeErr }))
		}
	}
	if open, _ := s.fs.OpenFiles(); open > 0 {
		err = errors.Join(err, fmt.Errorf("%d files are still open", open))
	}

	crashed = s.fs.Halted()
	o := kill
	if s.fs.Restart(); s.intN(3) > 0 {
		o, err = powerCut, errors.Join(err, s.fs.CutPower())
	} else if s.syncFailed.Load() {
		o = killAfterFailedSync
	}
	for _, a := range s.actors {
		a.suffer(o)
	}
	return crashed, err
}

func (s *simulation) use(ctx context.Context, store *blockd.Store, armed bool) error {
	for _, a := range s.actors {
		if s.fs.Halted() {
			return nil
		} else if err := a.recover(ctx, store); err != nil {
			return err
		}
	}
	if !armed {
		s.syncFailed.Store(false)
		s.arm()
	}
	var group errgroup.Group
	for _, a := range s.actors {
		group.Go(func() (err error) {
			for steps := a.IntN(300); steps > 0 && err == nil && !s.fs.Halted(); steps-- {
				err = a.step(ctx, store)
			}
			return err
		})
	}
	return group.Wait()
}

// finish checks what the last crash left, and that no damage remains of any.
func (s *simulation) finish(ctx context.Context) error {
	s.fs.SetHook(nil)
	s.faults.Store(0)
	store, err := blockd.OpenWithEnv(s.dir, s.options, s.env)
	if err != nil {
		return err
	}
	for _, a := range s.actors {
		err = errors.Join(err, a.recover(ctx, store))
	}
	if err = errors.Join(err, store.Close()); err != nil {
		return err
	}
	report, err := blockd.Check(ctx, s.dir, s.options)
	if len(report.Damage) > 0 {
		err = fmt.Errorf("after a clean close, Check reports %+v", report.Damage)
	}
	return err
}

// simulateCrashes returns the first failure in at least count crashes.
func simulateCrashes(t *testing.T, count int, options blockd.Options, omit func(faultfs.Call) bool) (err error) {
	crashes, lives := 0, 0
	for seed := *crashSeed; crashes < count && err == nil; seed++ {
		inFakeTime(t, func(t *testing.T) {
			s := newSimulation(t, seed, options)
			s.omit = omit
			for end := crashes + crashesPerStore; crashes < end && err == nil; lives++ {
				var crashed bool
				if crashed, err = s.live(t.Context()); crashed {
					crashes++
				}
			}
			if err == nil {
				err = s.finish(t.Context())
			}
			if err != nil {
				err = fmt.Errorf("-crash-seed %d, %+v: %w", seed, s.options, err)
			}
		})
	}
	t.Logf("%d crashes in %d lives", crashes, lives)
	return err
}

func TestCrashesBreakNoPromise(t *testing.T) {
	if err := simulateCrashes(t, *crashCount, blockd.Options{}, nil); err != nil {
		t.Fatal(err)
	}
}

func TestCrashesBreakNoPromiseWithEncryption(t *testing.T) {
	if err := simulateCrashes(t, *crashCount, blockd.Options{Key: key(1)}, nil); err != nil {
		t.Fatal(err)
	}
}

func TestTheCrashSimulatorNoticesAMissingSync(t *testing.T) {
	for name, omit := range map[string]func(faultfs.Call) bool{
		"segments":    func(c faultfs.Call) bool { return c.Op == faultfs.Sync && filepath.Ext(c.Path) == ".seg" },
		"directories": func(c faultfs.Call) bool { return c.Op == faultfs.SyncDir },
	} {
		err := simulateCrashes(t, 1000, blockd.Options{}, omit)
		if !errors.Is(err, errBrokenPromise) || !strings.Contains(err.Error(), "power cut") {
			t.Errorf("without syncs of %s: %v", name, err)
		}
	}
}

func TestOpenMakesDurableWhatAKilledProcessDeleted(t *testing.T) {
	r := newRig(t, blockd.Options{}, segmentsOf(64<<10), volatileFiles)
	r.putMany("block", 100, 3000)
	r.reopen()
	for i := range 20 {
		r.delete(fmt.Sprint("block", i*5))
		r.kill()
		r.open()
		r.cutPower()
		r.open()
		r.wantError(r.read(fmt.Sprint("block", i*5)), blockd.ErrNotFound)
	}
}

func TestATableKeepsARecordWhoseDeleteMayBeLost(t *testing.T) {
	r := newRig(t, blockd.Options{}, segmentsOf(64<<10))
	r.put("first", 3000, straightToDisk)
	path, _ := r.locate("first", 0)
	var deleted atomic.Bool
	r.fs.SetHook(func(call faultfs.Call, do func() error) error {
		err := do()
		if call.Op == faultfs.Sync && call.Path == path && deleted.CompareAndSwap(false, true) { // it is being sealed
			done := make(chan error) // The sealer's goroutine holds locks, so another one deletes.
			go func() { done <- r.Delete(t.Context(), "first") }()
			err = <-done
		}
		return err
	})
	for i := range 25 {
		r.put(fmt.Sprint(i), 3000, straightToDisk)
	}
	blocktest.Eventually(t, "the segment is synced", deleted.Load)
	r.must(r.Close())

	content, err := os.ReadFile(path)
	r.must(err)
	content[32] = 0x5a // the first mark, as if its write had never reached the disk
	r.must(os.WriteFile(path, content, 0o600))
	r.open()
	r.must(r.read("first"))
}
