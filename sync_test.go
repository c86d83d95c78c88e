package blockd_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"testing"
	"testing/iotest"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/faultfs"
	"github.com/blockd/blockd/internal/verdict"
)

func forPlain(o *backend.PutOptions) { o.Caller = verdict.Plain }

func (r *rig) syncPlain() error {
	return r.Sync(verdict.For(r.t.Context(), &verdict.Call{Caller: verdict.Plain}))
}

func TestTheBackgroundsSyncLeavesALossToBeTold(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{SyncEvery: time.Second})
		r.put("earlier", 1000, straightToDisk)
		r.sync()
		r.put("a", 1000, straightToDisk)
		blocktest.Flip(t, r.dir, r.held["a"].bytes(), 10)
		r.wantError(r.read("a"), blockd.ErrCorrupt)
		time.Sleep(3 * time.Second)
		r.must(r.syncPlain())
		r.wantError(r.Sync(t.Context()), verdict.ErrLost)
		r.put("b", 1000)
		r.sync()
	})
}

func TestPlainCallersHearOfAPowerCutUnlessAllWasSaved(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{SyncEvery: time.Second}, volatileFiles)
		r.put("first", 100, forPlain)
		syncs, written := r.fs.Count(faultfs.Sync), r.Stats().DiskWritten
		for i := range 100 {
			r.put(fmt.Sprint(i), 100, forPlain)
		}
		if r.fs.Count(faultfs.Sync) != syncs || r.Stats().DiskWritten != written {
			t.Error("puts after the first have touched the disk")
		}
		r.cutPower()
		r.open()
		r.wantError(r.syncPlain(), verdict.ErrLost)
		r.must(r.syncPlain())

		r.put("saved", 100, forPlain)
		time.Sleep(3 * time.Second)
		written = r.Stats().DiskWritten
		time.Sleep(10 * time.Second)
		if r.Stats().DiskWritten != written {
			t.Error("an idle store goes on writing")
		}
		r.cutPower()
		r.open()
		r.must(r.syncPlain())
	})
}

func TestPlainCallersHearOfADurablePutWhoseFileIsRemovedAfterACrash(t *testing.T) {
	begin := func(r *rig) {
		r.put("earlier", 100, forPlain)
		r.must(r.syncPlain())
	}
	for name, before := range map[string]func(*rig){
		"without a journal": func(*rig) {},
		"with a journal":    begin,
		"with a journal that is lost": func(r *rig) {
			begin(r)
			r.must(r.Delete(backend.Inside(r.t.Context()), backend.Kept+"journal")) // as the finding of damage does
		},
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T) {
				r := newRig(t, blockd.Options{}, segmentsOf(64<<10))
				before(r)
				r.put("lost", 40_000, forPlain, straightToDisk, blockd.Durable())
				r.kill()
				r.open()
				r.reopen()
				path := r.fileWith("lost")
				r.must(errors.Join(os.Truncate(path, 0), os.Remove(path))) // An open file would let the block be rescued.
				r.wantError(r.syncPlain(), verdict.ErrLost)
				r.kill()
				r.open()
				r.must(r.syncPlain())
			})
		})
	}
}

func TestTheMarkIsSetAgainWhenItsFileHasBeenLost(t *testing.T) {
	r := newRig(t, blockd.Options{}, volatileFiles)
	r.put("first", 100, forPlain)
	r.must(r.Delete(backend.Inside(t.Context()), backend.Kept+"journal")) // as the finding of damage does
	r.put("other", 100, blockd.Durable())
	r.put("second", 100, forPlain)
	r.cutPower()
	r.open()
	r.wantError(r.syncPlain(), verdict.ErrLost)
}

// What Open finds here is also what it would find after a run with all disks, which set the
// mark on the one that is absent, and lost its other writes to a power cut.
func TestTheMarkMayBeInAnAbsentDirectoryThoughAnotherHasAPage(t *testing.T) {
	r := threeDisks(t)
	mount := r.options.ExtraDirs[0]
	r.must(errors.Join(r.Close(), os.Rename(mount, mount+".away")))
	r.open()
	r.wantError(r.syncPlain(), verdict.ErrLost)
	r.put("a", 100, forPlain)
	r.must(errors.Join(r.syncPlain(), r.Close()))
	r.open()
	r.must(errors.Join(r.syncPlain(), r.Close()))

	for _, dir := range []string{r.dir, r.options.ExtraDirs[1]} {
		r.must(os.Remove(dir + "/CLOSED"))
	}
	r.open()
	r.wantError(r.syncPlain(), verdict.ErrLost)
	r.must(r.syncPlain())
}

func TestAFileThatWasAboutToGoIsNotMissed(t *testing.T) {
	r := newRig(t, blockd.Options{}, segmentsOf(64<<10))
	r.put("large", 20_000, straightToDisk)
	r.reopen()
	path, _ := r.locate("large", 0)
	block, err := r.Get(t.Context(), "large")
	r.must(err)
	defer block.Close()
	r.delete("large")
	r.must(os.Remove(path))
	r.put("next", 100, forPlain)
}

func TestTheJournalWorksOnAFullDisk(t *testing.T) {
	r := newRig(t, blockd.Options{Disk: 4 << 20})
	for i := 0; ; i++ {
		err := r.tryPut(fmt.Sprint(i), 16<<10, straightToDisk)
		if errors.Is(err, blockd.ErrDiskFull) {
			break
		}
		r.must(err)
	}
	r.must(r.Delete(verdict.For(t.Context(), &verdict.Call{Caller: verdict.Plain}), "0"))
	r.kill()
	r.open()
	r.wantError(r.syncPlain(), verdict.ErrLost)
	r.reopen()
	r.must(r.syncPlain())
}

func TestScratchDataIsNeitherSyncedNorReadByOpen(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{})
		r.put("kept", 1000)
		r.sync()
		time.Sleep(time.Minute)
		syncs, allocated := r.fs.Count(faultfs.Sync), r.allocated()
		const size = 8 << 20
		ctx, data := backend.Inside(t.Context()), blocktest.Data(1, size)
		w, err := r.Create(ctx, backend.Scratch+"run", straightToDisk)
		r.must(err)
		_, err = io.Copy(w, iotest.HalfReader(bytes.NewReader(data)))
		r.must(errors.Join(err, w.Commit()))
		time.Sleep(time.Minute)
		if n, grown := r.fs.Count(faultfs.Sync)-syncs, r.allocated()-allocated; n != 0 || grown > size*101/100 {
			t.Errorf("%d bytes took %d syncs and %d bytes of disk", size, n, grown)
		}
		r.kill()
		maps := r.fs.Count(faultfs.Map)
		r.open()
		if n := r.fs.Count(faultfs.Map) - maps; n > 1 { // the segment of the kept block has no table yet
			t.Errorf("Open verified %d files", n)
		}
		time.Sleep(time.Minute)
		if left := r.allocated() - allocated; left > size/2 {
			t.Errorf("%d bytes are left", left)
		}
		r.wantAll()
	})
}

func TestCloseTellsOfALossThatNobodyHasHeardOf(t *testing.T) {
	removeDirectory := func(r *rig) { r.must(os.RemoveAll(r.options.ExtraDirs[0])) }
	removeFiles := func(r *rig) {
		for _, path := range r.segmentFiles(r.dir) {
			r.must(os.Remove(path))
		}
	}
	for _, c := range []struct {
		name          string
		harm          func(*rig)
		before, after time.Duration // The background syncs meanwhile.
	}{
		{"a directory, before a sync", removeDirectory, 0, 5 * time.Second},
		{"a directory, after a sync", removeDirectory, 5 * time.Second, 0},
		{"files, after a sync", removeFiles, 5 * time.Second, 0},
	} {
		for _, heard := range []bool{false, true} {
			t.Run(fmt.Sprint(c.name, ", heard ", heard), func(t *testing.T) {
				inFakeTime(t, func(t *testing.T) {
					options := blockd.Options{SyncEvery: time.Second, ExtraDirs: []string{t.TempDir()}}
					r := newRig(t, options, segmentsOf(64<<10), func(r *rig) { r.env.MaxFiles, r.env.MaxMappings = 1, 1 })
					r.putMany("block", 200, 3000)
					time.Sleep(c.before)
					c.harm(r)
					time.Sleep(c.after)
					if heard {
						r.wantError(r.Sync(t.Context()), verdict.ErrLost)
						r.must(r.Close())
					} else {
						r.wantError(r.Close(), verdict.ErrLost)
					}
				})
			})
		}
	}
}
