package blockd_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/faultfs"
	"github.com/blockd/blockd/internal/verdict"
)

// changes are the calls that a frozen filesystem holds up, and an immutable file refuses.
var changes = []faultfs.Op{faultfs.Create, faultfs.Remove, faultfs.Rename, faultfs.Write, faultfs.Allocate, faultfs.Truncate}

// hang holds up the calls on a directory until thaw is called: all, or only the changes.
func (r *rig) hang(dir string, readsToo bool) (thaw func()) {
	return r.hangCalls(dir, func(op faultfs.Op) bool { return readsToo || slices.Contains(changes, op) })
}

func (r *rig) hangSyncs(dir string) (thaw func()) {
	return r.hangCalls(dir, func(op faultfs.Op) bool { return op == faultfs.Sync || op == faultfs.SyncDir })
}

func (r *rig) hangCalls(dir string, hangs func(faultfs.Op) bool) (thaw func()) {
	thawed := make(chan struct{})
	r.fs.SetHook(func(call faultfs.Call, do func() error) error {
		if strings.HasPrefix(call.Path, dir) && hangs(call.Op) {
			<-thawed
		}
		return do()
	})
	thaw = sync.OnceFunc(func() { close(thawed) })
	r.t.Cleanup(thaw)
	return thaw
}

// refuse fails every change to the segments that exist now.
func (r *rig) refuse(cause error) {
	paths := r.segmentFiles(r.dir)
	r.fs.SetHook(func(call faultfs.Call, do func() error) error {
		if slices.Contains(paths, call.Path) && slices.Contains(changes, call.Op) {
			return cause
		}
		return do()
	})
}

func (r *rig) segmentFiles(dir string) []string {
	paths, err := filepath.Glob(filepath.Join(dir, "*.seg"))
	r.must(err)
	return paths
}

// syncPastLoss lets one Sync tell of writes that are in doubt.
func (r *rig) syncPastLoss() {
	r.t.Helper()
	if err := r.Sync(r.t.Context()); !errors.Is(err, verdict.ErrLost) {
		r.must(err)
	}
	r.sync()
}

// A logBuffer keeps what a store logs.
type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) has(part string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Contains(b.text.String(), part)
}

func (b *logBuffer) logger() *slog.Logger { return slog.New(slog.NewTextHandler(b, nil)) }

func TestAHungDiskIsSetAsideAndTakenBack(t *testing.T) {
	for _, c := range []struct {
		name     string
		options  blockd.Options
		readsToo bool
	}{
		{name: "frozen"},
		{name: "dead", readsToo: true},
		{name: "frozen cache with a key", options: blockd.Options{Key: key(1), Disk: 8 << 20, EvictWhenFull: true, SyncEvery: time.Second}},
	} {
		t.Run(c.name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T) {
				var log logBuffer
				bad := t.TempDir()
				c.options.ExtraDirs, c.options.Logger, c.options.Memory = []string{bad}, log.logger(), 256<<10
				r := newRig(t, c.options, segmentsOf(64<<10), volatileFiles)
				r.putMany("old", 200, 3000)
				r.sync()

				thaw, start := r.hang(bad, c.readsToo), time.Now()
				for i := range 150 { // spills, large blocks and durable ones
					r.put(fmt.Sprint("new", i), []int{3000, 3000, 20_000}[i%3], []blockd.PutOption{blockd.WithLevel(blockd.MemoryAndDisk), blockd.Durable()}[i%7/6])
				}
				for i := range 50 {
					r.delete(fmt.Sprint("old", i))
					r.put(fmt.Sprint("old", 50+i), 1000, blockd.Durable())
				}
				if took := time.Since(start); took > 30*time.Second {
					t.Errorf("the puts took %v", took)
				}
				r.wantSetAside(bad)
				r.syncPastLoss()
				synctest.Wait()
				if !log.has("setting a directory aside") {
					t.Error("nothing was logged")
				}
				if !c.readsToo {
					r.wantAll()
				}

				thaw()
				time.Sleep(5 * time.Second)
				r.wantSetAside()
				r.wantAll()
				files := r.segmentFiles(bad)
				r.putMany("later", 200, 3000)
				if slices.Equal(files, r.segmentFiles(bad)) || !log.has("answers again") {
					t.Error("the directory was not taken back")
				}
				r.sync()
				r.cutPower()
				r.open()
				r.wantAll()
			})
		})
	}
}

func TestDeletesOnAHungDiskOutlastAKill(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		bad := t.TempDir()
		r := newRig(t, blockd.Options{ExtraDirs: []string{bad}}, segmentsOf(64<<10))
		r.putMany("block", 100, 3000)
		r.sync()
		thaw := r.hang(bad, false)
		for i := range 60 {
			r.delete(fmt.Sprint("block", i))
		}
		r.fs.Halt()
		thaw()
		synctest.Wait()
		r.kill()
		r.open()
		r.wantAll()
	})
}

func TestCloseSavesToTheDisksThatAnswer(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		bad := t.TempDir()
		r := newRig(t, blockd.Options{ExtraDirs: []string{bad}}, segmentsOf(64<<10))
		for i := range 100 {
			r.put(fmt.Sprint(i), 3000)
		}
		thaw := r.hang(bad, false)
		r.must(r.Close())

		_, err := blockd.Open(r.dir, r.options)
		r.wantError(err, blockd.ErrLocked) // A write of the old store may yet land there.
		thaw()
		synctest.Wait()
		r.open()
		r.wantAll()
	})
}

func TestOpenLeavesOutADiskThatHangs(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		bad := t.TempDir()
		r := newRig(t, blockd.Options{ExtraDirs: []string{bad}}, segmentsOf(64<<10))
		r.putMany("block", 100, 3000)
		r.must(r.Close())
		r.hang(bad, false)
		r.open()
		r.wantSetAside(bad)
		r.put("new", 100, blockd.Durable())
		r.wantAll()
	})
}

func TestWaitsForTheOnlyDiskEndWithTheirContexts(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		var log logBuffer
		r := newRig(t, blockd.Options{Logger: log.logger()}, segmentsOf(64<<10), volatileFiles)
		r.putMany("block", 20, 3000)
		r.put("unsaved", 100)
		thaw := r.hang(r.dir, false)
		for name, call := range map[string]func(context.Context) error{
			"durable put": func(ctx context.Context) error { return r.Put(ctx, "late", []byte("x"), blockd.Durable()) },
			"large put":   func(ctx context.Context) error { return r.Put(ctx, "late", make([]byte, 2<<20)) },
			"sync":        r.Sync,
			"delete":      func(ctx context.Context) error { return r.Delete(ctx, "block0") },
		} {
			ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
			start := time.Now()
			if err := call(ctx); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) > 9*time.Second {
				t.Errorf("%s, after %v: %v", name, time.Since(start), err)
			}
			cancel()
		}
		delete(r.held, "block0")
		r.wantSetAside(r.dir)
		r.wantAll()
		if !log.has("hangs") {
			t.Error("nothing was logged")
		}

		thaw()
		r.sync()
		time.Sleep(2 * time.Second)
		r.wantSetAside()
		r.cutPower()
		r.open()
		r.wantAll() // The puts that failed have left nothing, though their writes went on.
	})
}

func TestAReadDoesNotWaitForAnothersWrite(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{})
		for i := range 300 {
			r.put(fmt.Sprint(i), 10_000)
		}
		r.hang(r.dir, false)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go func() {
			for i := 0; ctx.Err() == nil; i++ {
				_ = r.Put(ctx, fmt.Sprint("stuck", i), make([]byte, 10_000))
			}
		}()
		synctest.Wait()

		start := time.Now()
		for range 5 { // often enough for the policy to want them back
			for i := range 300 {
				r.must(r.read(fmt.Sprint(i)))
			}
		}
		if took := time.Since(start); took > 0 || r.Stats().DiskHits == 0 {
			t.Errorf("%d reads from disk took %v", r.Stats().DiskHits, took)
		}
	})
}

func TestFilesThatRefuseWritesAreLeftBehind(t *testing.T) {
	for _, cause := range []error{syscall.EPERM, syscall.EIO} {
		for _, options := range []blockd.Options{{}, {Key: key(1), Disk: 2 << 20, EvictWhenFull: true}} {
			inFakeTime(t, func(t *testing.T) {
				r := newRig(t, options, segmentsOf(64<<10), volatileFiles)
				r.putMany("old", 50, 3000)
				r.put("large", 20_000, straightToDisk)
				r.sync()
				r.refuse(cause)

				r.delete("old0")
				r.delete("large")
				r.put("old1", 500, blockd.Durable())
				for i := range 50 {
					r.put(fmt.Sprint("new", i), 3000, blockd.Durable())
				}
				time.Sleep(time.Minute) // They are emptied, and cannot be removed.
				for i := 1; i < 50; i += 2 {
					r.delete(fmt.Sprint("old", i))
				}
				r.sync()
				r.cutPower()
				r.open()
				r.wantAll()
				r.delete("old2")
				r.put("after", 100, blockd.Durable())
				r.reopen()
				r.wantAll()

				r.fs.SetHook(nil)
				time.Sleep(10 * time.Second)
				if lists, _ := filepath.Glob(filepath.Join(r.dir, "*.dead")); len(lists) > 0 {
					t.Errorf("left over: %v", lists)
				}
				r.reopen()
				r.wantAll()
			})
		}
	}
}

func TestNoDurablePutGoesToAFileThatWasRemoved(t *testing.T) {
	for _, options := range []blockd.Options{{}, {Key: key(1)}} {
		inFakeTime(t, func(t *testing.T) {
			r := newRig(t, options, segmentsOf(64<<10))
			r.put("first", 100, blockd.Durable())
			synctest.Wait()
			for _, path := range r.segmentFiles(r.dir) {
				r.must(os.Remove(path))
			}
			for i := range 10 {
				r.put(fmt.Sprint(i), 3000, blockd.Durable())
				if i%3 == 0 {
					r.kill()
					r.open()
				}
			}
			r.wantAll()
		})
	}
}

func TestAStoreThatLostItsKeyFilesTakesNoDurablePut(t *testing.T) {
	r := newRig(t, blockd.Options{Key: key(1)})
	r.put("first", 100, blockd.Durable())
	r.must(errors.Join(os.RemoveAll(r.dir), os.Mkdir(r.dir, 0o700)))
	for range 5 {
		if err := r.tryPut("second", 100, blockd.Durable()); err == nil {
			t.Fatal("a block was accepted that no Open could read")
		}
	}
}

func TestASyncLooksForTheFilesThatTheBackgroundSynced(t *testing.T) {
	for _, stillOpen := range []bool{true, false} {
		inFakeTime(t, func(t *testing.T) {
			r := newRig(t, blockd.Options{SyncEvery: 100 * time.Millisecond}, segmentsOf(64<<10), func(r *rig) {
				if !stillOpen {
					r.env.MaxFiles, r.env.MaxMappings = 4, 1
				}
			})
			r.putMany("block", 200, 3000)
			time.Sleep(time.Second)
			for _, path := range r.segmentFiles(r.dir) {
				r.must(os.Remove(path))
			}
			err := r.Sync(t.Context())
			r.sync()
			r.kill()
			r.open()
			if lost := r.survey(); len(lost) > 0 == stillOpen || len(lost) > 0 != errors.Is(err, verdict.ErrLost) {
				t.Errorf("%d blocks are lost, and Sync said: %v", len(lost), err)
			}
		})
	}
}

// removeWithoutRoom puts a block too large to be copied, and removes its file.
func removeWithoutRoom(t *testing.T, options ...blockd.PutOption) *rig {
	r := newRig(t, blockd.Options{Disk: 4 << 20})
	r.put("other", 100, straightToDisk)
	r.put("large", 2200<<10, append(options, straightToDisk)...)
	r.must(r.read("large"))
	path, _ := r.locate("large", 0)
	r.must(os.Remove(path))
	return r
}

func TestARemovedFileThatFindsNoRoomFailsOneSync(t *testing.T) {
	for _, options := range [][]blockd.PutOption{nil, {blockd.Durable()}} {
		inFakeTime(t, func(t *testing.T) {
			r := removeWithoutRoom(t, options...)
			err := r.Sync(t.Context())
			if !errors.Is(err, verdict.ErrLost) || !strings.Contains(err.Error(), "disk full") {
				t.Fatalf("Sync gives %v", err)
			}
			r.sync()
			r.wantAll()

			r.reopen()
			r.wantLost("large")
		})
	}
}

func TestARemovedFileIsStillRescuedAfterItsLossWasTold(t *testing.T) {
	for _, end := range []func(*rig){
		func(r *rig) { time.Sleep(time.Minute); r.kill() },
		func(r *rig) { r.must(r.Close()) },
	} {
		inFakeTime(t, func(t *testing.T) {
			r := newRig(t, blockd.Options{Disk: 4 << 20})
			r.putMany("block", 2, 1400<<10)
			path, _ := r.locate("block1", 0)
			r.must(errors.Join(r.read("block1"), os.Remove(path)))
			r.wantError(r.Sync(t.Context()), verdict.ErrLost)
			synctest.Wait()
			r.delete("block0")
			end(r)
			r.open()
			r.wantAll()
		})
	}
}

func TestPlainCallersHearOfARemovedFileThatCloseCouldNotRescue(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := removeWithoutRoom(t, forPlain, blockd.Durable())
		r.wantError(r.Close(), verdict.ErrLost)
		r.open()
		r.wantError(r.syncPlain(), verdict.ErrLost)
		r.must(r.syncPlain())
	})
}

func TestASyncTellsOfARemovedDiskAfterTheBackgroundHasSynced(t *testing.T) {
	for _, pause := range []time.Duration{0, 7 * time.Second} {
		inFakeTime(t, func(t *testing.T) {
			gone := t.TempDir()
			r := newRig(t, blockd.Options{ExtraDirs: []string{gone}, SyncEvery: 6 * time.Second}, segmentsOf(64<<10))
			r.putMany("block", 40, 3000)
			time.Sleep(pause)
			r.must(os.RemoveAll(gone))
			time.Sleep(7*time.Second - pause)
			r.wantError(r.Sync(t.Context()), verdict.ErrLost)
			r.sync()
		})
	}
}

// A handler runs a function for each record that is logged.
type handler struct {
	slog.Handler
	handle func(slog.Record)
}

func (handler) Enabled(context.Context, slog.Level) bool { return true }

func (h handler) Handle(_ context.Context, record slog.Record) error {
	h.handle(record)
	return nil
}

func TestALoggerMayUseTheStoreOrBeStuck(t *testing.T) {
	for _, stuck := range []bool{false, true} {
		inFakeTime(t, func(t *testing.T) {
			var store atomic.Pointer[blockd.Store]
			var logged atomic.Int64
			logger := slog.New(handler{slog.DiscardHandler, func(slog.Record) {
				logged.Add(1)
				if stuck {
					<-t.Context().Done()
				}
				_ = store.Load().Stats()
				_ = store.Load().Delete(t.Context(), "damaged")
			}})
			r := newRig(t, blockd.Options{Logger: logger}, segmentsOf(64<<10))
			store.Store(r.Store)
			r.put("damaged", 3000, straightToDisk)
			r.flip("damaged", 100)
			r.wantError(r.read("damaged"), blockd.ErrCorrupt)
			r.refuse(syscall.EPERM)
			r.put("durable", 100, blockd.Durable())
			r.must(r.Close())
			if logged.Load() == 0 {
				t.Error("nothing was logged")
			}
		})
	}
}

func TestAReaderThatFoundDamageSparesALaterVersion(t *testing.T) {
	reads := map[string]func(*rig) error{
		"get":  func(r *rig) error { return r.read("a") },
		"view": func(r *rig) error { return r.View(r.t.Context(), "a", func([]byte) error { return nil }) },
	}
	for name, read := range reads {
		for _, options := range []blockd.Options{{}, {Key: key(1)}} {
			inFakeTime(t, func(t *testing.T) {
				var r *rig
				// The reader waits for the logger, which meanwhile has the record's file
				// replaced by others, until one would get its place.
				var replace sync.Once
				options.Logger = slog.New(handler{slog.DiscardHandler, func(slog.Record) {
					replace.Do(func() {
						for range 2 {
							r.put("a", 20_000, straightToDisk, blockd.Durable())
							time.Sleep(time.Millisecond)
						}
					})
				}})
				r = newRig(t, options, segmentsOf(64<<10))
				r.put("a", 20_000, straightToDisk, blockd.Durable())
				for _, path := range r.segmentFiles(r.dir) {
					content, err := os.ReadFile(path)
					r.must(err)
					content[10_000]++
					r.must(os.WriteFile(path, content, 0o600))
				}
				r.wantError(read(r), blockd.ErrCorrupt)
				if err := r.read("a"); err != nil {
					t.Errorf("%s: %v", name, err)
				}
			})
		}
	}
}

// putInAFileOfItsOwn saves a block in one of two directories, and returns its file.
func (r *rig) putInAFileOfItsOwn(id string) string {
	r.put(id, 40_000, straightToDisk)
	r.sync()
	return r.fileWith(id)
}

func (r *rig) fileWith(id string) string {
	for _, dir := range r.Stats().Dirs {
		for _, path := range r.segmentFiles(dir.Path) {
			if content, _ := os.ReadFile(path); bytes.Contains(content, r.held[id].bytes()[:100]) {
				return path
			}
		}
	}
	r.t.Fatalf("no file has %s", id)
	return ""
}

func TestASyncTellsIfAMemoryOnlyPutMayNotHaveEndedTheSavedVersion(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{ExtraDirs: []string{t.TempDir()}}, segmentsOf(64<<10))
		r.hangSyncs(filepath.Dir(r.putInAFileOfItsOwn("id")))
		r.put("id", 100, blockd.WithLevel(blockd.MemoryOnly))
		r.wantError(r.Sync(t.Context()), verdict.ErrLost)
		r.sync()
	})
}

func TestADurablePutThatExpiresWhileItWaitsStillEndsTheEarlierVersion(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{ExtraDirs: []string{t.TempDir()}}, segmentsOf(64<<10))
		path := r.putInAFileOfItsOwn("id")
		content, err := os.ReadFile(path)
		r.must(err)

		thaw := r.hangSyncs(filepath.Dir(path))
		r.put("id", 40_000, blockd.Durable(), blockd.WithTTL(2*time.Second))
		r.fs.Halt()
		thaw()
		time.Sleep(time.Millisecond)
		r.kill()
		r.must(os.WriteFile(path, content, 0o600)) // as a power cut leaves a directory that was not synced
		r.open()
		r.wantError(r.read("id"), blockd.ErrNotFound)
	})
}

func TestADeleteMakesRoomForItsTombstone(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{ExtraDirs: []string{t.TempDir()}}, segmentsOf(64<<10))
		for i := range 40 {
			r.put(fmt.Sprint(i), 100_000, straightToDisk, blockd.WithTTL(time.Minute))
		}
		r.must(r.Close())
		r.must(os.RemoveAll(r.options.ExtraDirs[0]))
		time.Sleep(time.Hour)

		r.fs.SetHook(func(call faultfs.Call, do func() error) error {
			if call.Op == faultfs.Remove { // The background is slow to make room.
				time.Sleep(100 * time.Millisecond)
			}
			return do()
		})
		r.options.Disk = 1 << 20
		r.open()
		_, err := r.DeletePrefix(t.Context(), "1")
		r.must(err)
		r.sync()
	})
}

// loseRoom makes the files that hold a full cache's room immutable: the newest few, and the
// first large one to have a header. The background is slow to make more.
func (r *rig) loseRoom() {
	paths := r.segmentFiles(r.dir)
	immutable := paths[len(paths)-4:]
	var mu sync.Mutex
	var large string
	r.fs.SetHook(func(call faultfs.Call, do func() error) error {
		mu.Lock()
		if content, _ := os.ReadFile(call.Path); large == "" && len(content) > 200_000 && content[0] != 0 {
			large = call.Path
		}
		refused := call.Path == large || slices.Contains(immutable, call.Path)
		mu.Unlock()
		if refused && slices.Contains(changes, call.Op) {
			return syscall.EPERM
		}
		if call.Op == faultfs.Remove {
			time.Sleep(100 * time.Millisecond)
		}
		return do()
	})
}

func TestRoomThatIsLostWithItsFileIsMadeAgain(t *testing.T) {
	for _, size := range []int{3000, 200_000} {
		put := func(options ...blockd.PutOption) func(*rig) {
			return func(r *rig) { r.put("new", size, options...) }
		}
		for name, c := range map[string]struct{ before, after func(*rig) }{
			"a put":         {after: put(straightToDisk)},
			"a durable put": {after: put(blockd.Durable())},
			"the journal":   {after: put(forPlain)},
			"a sync":        {put(), (*rig).sync},
			"a close":       {put(), (*rig).reopen},
			"the last page": {put(forPlain, straightToDisk), (*rig).reopen},
		} {
			t.Run(fmt.Sprintf("%s of %d bytes", name, size), func(t *testing.T) {
				inFakeTime(t, func(t *testing.T) {
					r := newRig(t, blockd.Options{Memory: 16 << 20, Disk: 2 << 20, EvictWhenFull: true}, segmentsOf(64<<10))
					r.putMany("old", 400, 7000)
					r.sync()
					if c.before != nil {
						c.before(r)
					}
					synctest.Wait()
					r.loseRoom()
					c.after(r)
					r.reopen()
					r.must(r.read("new"))
					r.must(r.syncPlain())
				})
			})
		}
	}
}

func TestABusyCacheNeedsNoTombstonesForItsNewBlocks(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		bad := t.TempDir()
		r := newRig(t, blockd.Options{ExtraDirs: []string{bad}}, segmentsOf(64<<10))
		r.putMany("old", 40, 3000)
		r.sync()
		thaw := r.hang(bad, false)
		r.putMany("first", 40, 3000)
		r.wantSetAside(bad)

		r.syncPastLoss()
		used := r.Stats().DiskUsed
		for i := range 500 {
			id := fmt.Sprint("brief", i)
			r.wantError(r.Delete(t.Context(), id), blockd.ErrNotFound)
			r.put(id, 100, blockd.WithLevel(blockd.Level(i%3)))
			r.put(id, 100, blockd.WithLevel(blockd.Level(i%2)))
			r.delete(id)
		}
		r.sync()
		if grown := r.Stats().DiskUsed - used; grown > 1000 {
			t.Errorf("the disk holds %d bytes more", grown)
		}
		thaw()
		time.Sleep(5 * time.Second)
		r.reopen()
		r.wantAll()
	})
}

func TestMemoryOnlyCallsDoNotWaitForTheDeletesOfOtherIDs(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{})
		r.putMany("saved", 2, 100)
		thaw := r.hang(r.dir, false)
		defer thaw()
		go func() { _ = r.Delete(t.Context(), "saved0") }()
		synctest.Wait()

		var waited int // An id may share its place in a small table with the deleted one.
		for i := range 20 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			id := fmt.Sprint("new", i)
			err := errors.Join(
				r.Put(ctx, id, nil, blockd.WithLevel(blockd.MemoryOnly)),
				r.Delete(ctx, id),
				r.Put(ctx, id, nil, blockd.WithTTL(time.Hour)))
			if err != nil {
				waited++
			}
			cancel()
		}
		if waited > 2 {
			t.Errorf("%d of 20 waited", waited)
		}
	})
}
