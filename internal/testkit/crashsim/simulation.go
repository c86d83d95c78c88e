package crashsim

import (
	"context"
	"errors"
	"hash/maphash"
	"io"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing/synctest"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/arena"
	"github.com/blockd/blockd/internal/testkit/faultfs"
	"github.com/blockd/blockd/internal/verdict"
	"github.com/blockd/blockd/internal/vfs"
)

// CrashesPerSeed is how often one store's process dies.
const CrashesPerSeed = 40

// A Probe reaches what the store does not export.
type Probe struct {
	Open  func(dir string, options blockd.Options, env vfs.Env) (*blockd.Store, error)
	Check func(ctx context.Context, dir string, options blockd.Options, env vfs.Env) (blockd.CheckReport, error)
	// Record returns an id's version and the file that has its record, if one does. A stale
	// record is that of an earlier version.
	Record func(store *blockd.Store, id string) (version uint64, stale bool, dir, name string)
	Arena  func(store *blockd.Store) arena.Stats
}

// An Outcome is what became of a seed.
type Outcome struct {
	// Digest is a hash of every call, file call and result, with their times.
	Digest uint64
	// Counts says how often each thing of note happened.
	Counts map[string]int
	// Failure describes the first broken promise, if there was one.
	Failure string
}

// Run simulates one store. It must be called in a bubble of a program from package replay.
// All events are written to events, unless that is nil. File calls of the kind omit, if it
// is not empty, only pretend to succeed.
func Run(probe Probe, events io.Writer, omit faultfs.Op) Outcome {
	s := &simulation{probe: probe, events: events, counts: map[string]int{}}
	s.settings, s.supply = drawSettings(), newSupply()
	s.disks = newDisks(s, omit)
	for n := range 1 + rand.N(3) {
		s.actors = append(s.actors, newActor(s, n))
	}
	for lives := 1; s.counts["crashes"] < CrashesPerSeed && s.failure == ""; lives++ {
		s.live()
		if lives%8 == 0 {
			synctest.Wait()
			runtime.GC()
		}
	}
	if s.failure == "" {
		s.finish()
	}
	return Outcome{s.digest.Sum64(), s.counts, s.failure}
}

type simulation struct {
	probe    Probe
	settings settings
	supply   supply
	disks    *disks
	actors   []*actor
	fates    []*fate // of all actors

	store                  *blockd.Store // nil unless it is open
	opened                 moment
	closing                bool
	verdicts               verdicts
	memory                 memoryBound
	diskShort, memoryShort shortage

	clock   moment
	digest  maphash.Hash
	diary   []entry
	events  io.Writer
	counts  map[string]int
	failure string
}

// over reports whether the actors should stop.
func (s *simulation) over() bool { return s.disks.dead || s.failure != "" }

// live runs the store from Open to its end.
func (s *simulation) live() {
	s.settings.drawForLife(s.disks.removedDir != "")
	early := rand.N(6) == 0 // the trouble starts before Open
	if early {
		s.disks.arm(true)
	}
	if s.open() {
		if !early {
			s.disks.arm(false)
		}
		var actors sync.WaitGroup
		for _, a := range s.actors {
			actors.Go(a.act)
		}
		actors.Wait()
		s.close()
	}
	if s.disks.dead {
		s.counts["crashes"]++
		s.verdicts.harm = s.now()
	}
	if s.disks.removed && s.disks.removedDir == "" {
		s.forgive()
	}
	outage := s.disks.endLife()
	s.note("", outage.String())
	for _, f := range s.fates {
		f.suffer(outage)
	}
}

// open opens the store, and checks what it has found.
func (s *simulation) open() bool {
	options := s.settings.options
	options.Logger = slog.New(storeLog{slog.NewTextHandler(storeLog{simulation: s}, nil), s})
	s.memory = memoryBound{limit: options.Memory, allowed: options.Memory}
	if s.opened = s.now(); !s.settings.overHTTP() {
		s.verdicts = verdicts{last: s.opened}
	}
	if options.ForgetAbsentDirs {
		s.forgive()
	}
	s.disks.startLife()
	c := s.begin("", "open")
	store, err := s.probe.Open(s.settings.dirs[0], options, s.disks.env())
	if s.judge(c, err); err != nil {
		return false
	}
	s.store = store
	s.disks.opened(c)
	for _, a := range s.actors {
		a.recover()
	}
	return true
}

func (s *simulation) close() {
	s.disks.locate()
	c := s.begin("", "close")
	s.closing = true
	err := s.store.Close()
	s.store, s.closing = nil, false
	// Close speaks for the writes of this life, and tells callers over HTTP nothing.
	since, told := s.verdicts.last, s.verdicts.told
	if s.settings.overHTTP() {
		since, told = s.opened, s.opened
	}
	if errors.Is(err, verdict.ErrLost) {
		s.checkCause(c, err, told)
	} else if s.judge(c, err) {
		s.secureAll(c.start, since, true)
		return
	}
	s.verdicts.harm = s.now()
}

// finish checks what the last crash left, and that no damage remains of any.
func (s *simulation) finish() {
	s.disks.refusing = nil
	s.settings.options.ForgetAbsentDirs = s.disks.removedDir != ""
	if !s.open() {
		return
	}
	s.close()
	report, err := s.probe.Check(context.Background(), s.settings.dirs[0], s.settings.options, s.disks.env())
	if err != nil || len(report.Damage) > 0 {
		s.fail("", "after a clean close, Check reports %+v and the error %v", report.Damage, err)
	}
}
