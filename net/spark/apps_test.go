package spark

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/sparktest"
)

func (f *fixture) wantApps(want string) {
	f.t.Helper()
	apps, err := f.Apps(f.t.Context())
	must(f.t, err)
	var got []string
	for _, a := range apps {
		got = append(got, fmt.Sprintf("%s:%d:%d:%d%s", a.ID, a.Executors, a.Files, a.Bytes, a.Error))
	}
	if strings.Join(got, " ") != want {
		f.t.Fatalf("got the applications %q, want %q", got, want)
	}
}

func sweepOften(s *setup) { s.sweep = 5 * time.Millisecond }

// awaitSweep returns when a sweep has been through every application. It registers
// one more, which comes last and has no directory, and waits for that to be forgotten.
func (f *fixture) awaitSweep(root string) {
	f.t.Helper()
	last := sparktest.Executor{App: "~last", ID: "1", Dirs: []string{filepath.Join(root, "missing")}}
	wantReply(f.t, f.dial(), last.Register())
	blocktest.Eventually(f.t, "a sweep has run", func() bool { return !slices.Contains(f.registry.appIDs(), last.App) })
}

func TestRegistrationsLastAndAreHidden(t *testing.T) {
	f := start(t)
	odd := strings.Repeat("/\n é", 51)
	f.executor("app", "1")
	replacing, strange := f.executor("app", "1"), f.executor(odd, odd)
	for info := range f.store.List(t.Context(), "") {
		t.Errorf("users see %+v", info)
	}
	if s := f.store.Stats(); s.Blocks != 0 || s.Unsaved != 0 {
		t.Errorf("the store has %d blocks, and %d bytes unsaved", s.Blocks, s.Unsaved)
	}

	otherRoot := t.TempDir()
	f = f.restart(sweepOften, func(s *setup) { s.Dirs = []string{otherRoot} })
	wantFailure(t, errorOf(f.dial().Blocks(strange.Open("rdd_2_0"), toMemory)), "not under the directories")
	f.awaitSweep(otherRoot) // which must leave them alone

	f = f.restart()
	wantReply(t, f.dial(), replacing.GetDirs(), byte(11), []string{"1"}, []int{2}, replacing.Dirs)
	wantBlocks(t, f.dial(), strange.Open("rdd_2_0"), "hello")
}

func TestRacingRegistrationsAgreeWithTheStore(t *testing.T) {
	f := start(t)
	var racers sync.WaitGroup
	for i := range 8 {
		e, c := sparktest.Executor{App: "app", ID: "1", Dirs: []string{fmt.Sprint(f.root, "/", i)}}, f.dial()
		racers.Go(func() {
			for range 5 {
				_, err := f.RemoveApp(t.Context(), "app")
				if err := errors.Join(err, errorOf(c.Call(e.Register()))); err != nil && err.Error() != `remove "app": `+(noSuchApp{}).Error() {
					t.Error(err)
				}
			}
		})
	}
	racers.Wait()
	ask := sparktest.Executor{App: "app", ID: "1"}.GetDirs()
	dirs, err := f.dial().Call(ask)
	must(t, err)
	cost := f.registry.cost
	f = f.restart()
	wantReply(t, f.dial(), ask, dirs)
	if f.registry.cost != cost {
		t.Errorf("the registry cost %d, and %d when loaded", cost, f.registry.cost)
	}
}

func TestBadStarts(t *testing.T) {
	store, dirs := blocktest.Open(t, t.TempDir(), blockd.Options{Memory: testLimit}), []string{t.TempDir()}
	must(t, store.Put(backend.Inside(t.Context()), recordID("a", "1"), []byte(`{"version":2}`)))
	for want, options := range map[string]Options{
		"negative":  {Dirs: dirs, RemoveIdle: -1},
		"version 2": {Dirs: dirs},
	} {
		if _, err := New(t.Context(), store, options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestRemoveApp(t *testing.T) {
	f := start(t)
	one, two, kept := f.executor("a", "1"), f.executor("a", "2"), f.executor("b", "1")
	sharing := sparktest.Executor{App: "a", ID: "3", Dirs: two.Dirs}
	wantReply(t, f.dial(), sharing.Register())
	must(t, errors.Join(one.Write("shuffle_0_5_0.checksum.CRC32", make([]byte, 24)), one.Write("broadcast_0", []byte("other"))))
	f.wantApps("a:3:11:188 b:1:5:82")

	removed, err := f.RemoveApp(t.Context(), "a")
	if err != nil || removed.Executors != 3 || removed.Files != 11 || removed.Bytes != 188 {
		t.Fatalf("removed %+v, error %v", removed, err)
	}
	if exists(one.Path("rdd_2_0")) || exists(two.Path("shuffle_0_6_0.data")) || !exists(one.Path("broadcast_0")) {
		t.Error("the wrong files are left")
	}
	if _, err := f.RemoveApp(t.Context(), "a"); !errors.Is(err, blockd.ErrNotFound) {
		t.Errorf("a second removal gave %v", err)
	}
	f = f.restart()
	f.wantApps("b:1:5:82")
	wantBlocks(t, f.dial(), kept.Open("rdd_2_0"), "hello")
}

func TestExecutorsWhoseDirectoriesAreGoneAreForgotten(t *testing.T) {
	f := start(t, sweepOften)
	gone, half := f.executor("a", "1"), f.executor("a", "2")
	wantBlocks(t, f.dial(), gone.Open("rdd_2_0"), "hello")
	must(t, errors.Join(os.RemoveAll(half.Dirs[1]), os.RemoveAll(filepath.Dir(gone.Dirs[0]))))
	f.await("it is forgotten", func(s Stats) bool { return s.Executors == 1 && s.OpenFiles == 0 && s.MemoryUsed == 0 })
	f = f.restart()
	wantFailure(t, errorOf(f.dial().Call(gone.GetDirs())), "not registered")
	must(t, errorOf(f.dial().Call(half.GetDirs())))
}

func TestIdleApplicationsAreRemoved(t *testing.T) {
	f := start(t, func(s *setup) { s.RemoveIdle = time.Hour })
	long := time.Now().Add(-2 * time.Hour)
	executors := map[string]sparktest.Executor{}
	for _, id := range []string{"asks", "idle", "writes"} {
		executors[id] = f.executor(id, "1")
		f.registry.apps[id].used.Store(long.UnixNano())
	}
	files, err := filepath.Glob(f.root + "/*/*/*/*")
	must(t, err)
	for _, path := range files {
		must(t, os.Chtimes(path, long, long))
	}
	wantBlocks(t, f.dial(), executors["asks"].Open("rdd_2_0"), "hello")
	must(t, executors["writes"].Write("rdd_2_1", nil))
	for id := range executors {
		must(t, f.removeIfIdle(t.Context(), id))
	}
	f.wantApps("asks:1:5:82 writes:1:6:82")

	f = f.restart(sweepOften)
	f.awaitSweep(f.root) // which removes nothing by default
	f.wantApps("asks:1:5:82 writes:1:6:82")

	f = f.restart(sweepOften, func(s *setup) { s.RemoveIdle = time.Millisecond })
	f.await("all are removed", func(s Stats) bool { return s.Apps == 0 && s.FilesRemoved == 11 })
}

func TestAFullStoreTakesRegistrationsAndSavesThemLater(t *testing.T) {
	small := func(s *setup) { s.store.Disk = 4 * mebibyte }
	f := start(t, small, sweepOften)
	for size, i := 256<<10, 0; size > 0; i++ {
		if err := f.store.Put(t.Context(), fmt.Sprint("fill/", i), make([]byte, size), blockd.Durable()); err != nil {
			blocktest.WantError(t, err, blockd.ErrDiskFull)
			size /= 8
		}
	}
	e := f.executor("app", "1")
	f.wantLog("cannot save the registration")
	wantBlocks(t, f.dial(), e.Open("rdd_2_0"), "hello")

	must(t, errorOf(f.store.DeletePrefix(t.Context(), "fill/")))
	registered := f.registry.find(record{App: "app", Executor: "1"})
	blocktest.Eventually(t, "it is saved", func() bool { return !registered.unsaved.Load() })
	f = f.restart(small)
	wantBlocks(t, f.dial(), e.Open("rdd_2_0"), "hello")
}

func TestAMissingDirectoryIsReportedAndServedOnceItIsThere(t *testing.T) {
	disks, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(disks, link))
	f := start(t, sweepOften, func(s *setup) {
		s.dir = t.TempDir()
		s.Dirs = []string{link + "/late", filepath.Join(s.dir, rootName)}
	})
	f.wantLog(link + "/late")
	if missing := f.MissingDirs(); !slices.Equal(missing, []string{link + "/late"}) || f.Stats().MissingDirs != 1 {
		t.Errorf("missing are %q: %+v", missing, f.Stats())
	}
	wantBlocks(t, f.dial(), f.executor("app", "1").Open("rdd_2_0"), "hello")

	late := sparktest.Executor{App: "app", ID: "2", Dirs: []string{disks + "/late/blockmgr"}}
	must(t, late.Write("rdd_2_0", []byte("late")))
	wantReply(t, f.dial(), late.Register())
	wantBlocks(t, f.dial(), late.Open("rdd_2_0"), "late")
	f.await("it is no longer counted", func(s Stats) bool { return s.MissingDirs == 0 })
}

func TestTheFormerDirectoriesOfAnExecutorAreCleanedUp(t *testing.T) {
	f := start(t)
	first, gone := f.executor("app", "1"), f.executor("app", "1")
	must(t, os.RemoveAll(filepath.Dir(gone.Dirs[0])))
	third, last := f.executor("app", "1"), f.executor("app", "1")
	wantReply(t, f.dial(), last.Register())
	if former := f.registry.find(record{App: "app", Executor: "1"}).record.Former; !slices.Equal(former, slices.Concat(first.Dirs, third.Dirs)) {
		t.Errorf("the former directories are %q", former)
	}
	must(t, os.RemoveAll(filepath.Dir(last.Dirs[0])))

	f = f.restart(sweepOften)
	f.awaitSweep(f.root) // which must not forget it
	wantFailure(t, errorOf(f.dial().Blocks(last.Open("rdd_2_0"), toMemory)), "no such file")
	f.wantApps("app:1:10:164")
	must(t, errorOf(f.RemoveApp(t.Context(), "app")))
	if exists(first.Path("rdd_2_0")) || exists(third.Path("rdd_2_0")) {
		t.Error("files are left")
	}
}
