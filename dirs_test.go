package blockd_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/faultfs"
)

func threeDisks(t *testing.T) *rig {
	r := newRig(t, blockd.Options{ExtraDirs: []string{filepath.Join(t.TempDir(), "b"), t.TempDir()}}, segmentsOf(64<<10))
	r.putMany("block", 600, 3000)
	r.sync()
	return r
}

func (r *rig) wantSetAside(dirs ...string) {
	r.t.Helper()
	var aside []string
	for _, dir := range r.Stats().Dirs {
		if dir.Error != "" {
			aside = append(aside, dir.Path)
		}
	}
	if !slices.Equal(aside, dirs) {
		r.t.Fatalf("got %+v, want errors for %q", r.Stats().Dirs, dirs)
	}
}

func TestBlocksSpreadOverDirectories(t *testing.T) {
	r := threeDisks(t)
	for _, dir := range r.Stats().Dirs {
		if dir.Allocated < r.Stats().DiskAllocated/4 {
			t.Errorf("uneven: %+v", r.Stats().Dirs)
		}
	}
	r.must(r.Close())
	r.dir, r.options.ExtraDirs = r.options.ExtraDirs[1], []string{r.dir, t.TempDir(), r.options.ExtraDirs[0]}
	r.open() // in another order, and with one more
	r.wantAll()
	r.wantSetAside()
}

func TestADiskThatFailsIsSetAside(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := threeDisks(t)
		bad := r.options.ExtraDirs[0]
		r.fs.SetHook(func(call faultfs.Call, do func() error) error {
			if strings.HasPrefix(call.Path, bad) && call.Op != faultfs.Read && call.Op != faultfs.Map && call.Op != faultfs.Open {
				return syscall.EIO
			}
			return do()
		})
		for i := range 300 {
			r.put(fmt.Sprint("later", i), 3000, straightToDisk)
			time.Sleep(50 * time.Millisecond)
		}
		r.wantSetAside(bad)
		_ = r.Sync(t.Context()) // it may have to tell of writes that the disk took along
		r.sync()
		r.wantAll()
	})
}

func TestARemovedDiskTakesOnlyItsBlocksAndRevivesNone(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := threeDisks(t)
		gone := r.options.ExtraDirs[0]
		r.must(os.Rename(gone, gone+".away"))
		time.Sleep(3 * time.Second)
		r.wantSetAside(gone)
		for i := range 100 {
			r.delete(fmt.Sprint("block", i))
			r.put(fmt.Sprint("block", 100+i), 3000, straightToDisk)
		}
		r.must(r.Close())

		extra := r.options.ExtraDirs
		r.options.ExtraDirs = extra[1:]
		r.open()
		r.wantSetAside(gone)
		if n := r.Stats().Blocks; n < 300 || n >= 500 {
			t.Errorf("%d of 500 blocks are there without one disk of three", n)
		}
		_, err := r.DeletePrefix(t.Context(), "block5")
		r.must(err)
		for i := range 100 {
			delete(r.held, fmt.Sprint("block", 500+i))
		}
		r.must(r.Close())

		r.must(os.Rename(gone+".away", gone))
		r.options.ExtraDirs = extra
		for range 2 {
			r.open()
			r.wantSetAside()
			r.wantAll()
			r.must(r.Close())
		}
	})
}

func TestAnUnmountedDiskIsNotWrittenToUntilItIsForgotten(t *testing.T) {
	r := threeDisks(t)
	mount := r.options.ExtraDirs[0]
	r.must(errors.Join(r.Close(), os.Rename(mount, mount+".away")))
	r.open()
	r.wantSetAside(mount)
	r.putMany("block", 600, 2000)
	r.must(errors.Join(r.Close(), os.Remove(mount), os.Rename(mount+".away", mount))) // it is empty
	r.open()
	r.wantSetAside()
	r.wantAll()

	r.must(errors.Join(r.Close(), os.RemoveAll(mount)))
	for _, r.options.ForgetAbsentDirs = range []bool{true, false} {
		r.open()
		if r.wantSetAside(); len(r.Stats().Dirs) != 3 {
			t.Errorf("%+v", r.Stats().Dirs)
		}
		r.putMany("block", 600, 1000)
		r.wantAll()
		r.must(r.Close())
	}
}

func TestADeleteThatIsCutOffRevivesNothingFromAnAbsentDisk(t *testing.T) {
	for calls := range int64(8) {
		inFakeTime(t, func(t *testing.T) {
			away := t.TempDir()
			r := newRig(t, blockd.Options{ExtraDirs: []string{away}}, segmentsOf(64<<10), volatileFiles)
			r.putMany("block", 40, 3000)
			r.must(r.Close())
			r.options.ExtraDirs = nil
			r.open()
			r.putMany("block", 40, 2000)
			r.sync()

			var made atomic.Int64
			r.fs.SetHook(func(_ faultfs.Call, do func() error) error {
				if made.Add(1) > calls*6 {
					return faultfs.ErrHalted
				}
				return do()
			})
			_, _ = r.DeletePrefix(t.Context(), "block")
			r.cutPower()
			r.fs.SetHook(nil)
			r.options.ExtraDirs = []string{away}
			r.open()
			r.survey() // A block may be gone, but it may not have its older bytes.
		})
	}
}

func TestCloseTellsOfUnsyncedBlocksThatADiskTookAlong(t *testing.T) {
	gone := t.TempDir()
	r := newRig(t, blockd.Options{ExtraDirs: []string{gone}}, segmentsOf(1<<20))
	r.putMany("block", 40, 3000)
	r.must(os.RemoveAll(gone))
	if err := r.Close(); err == nil || !strings.Contains(err.Error(), gone) {
		t.Errorf("got %v", err)
	}
}

func TestTombstonesOfPutsLeaveRoomForThoseOfDeletes(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{ExtraDirs: []string{t.TempDir()}, Disk: 2 << 20, Memory: 16 << 20})
		r.must(r.Close())
		r.options.ExtraDirs = nil
		r.open()
		r.putMany("block", 100, 3000)
		var err error
		var id string
		for i := 0; err == nil; i++ {
			id = fmt.Sprint(i, strings.Repeat("x", 900))
			err = r.tryPut(id, 1, blockd.WithLevel(blockd.MemoryOnly))
		}
		r.wantError(err, blockd.ErrDiskFull)
		r.wantError(r.read(id), blockd.ErrNotFound)
		for i := range 100 {
			r.delete(fmt.Sprint("block", i))
		}
		r.sync()
	})
}

// The process dies at each write in turn that follows the setting aside of a hung directory.
func TestAnExpiredBlockHidesItsPredecessorInAHungDirectory(t *testing.T) {
	for fatal := range int64(4) {
		inFakeTime(t, func(t *testing.T) {
			hung := t.TempDir()
			r := newRig(t, blockd.Options{ExtraDirs: []string{hung}}, segmentsOf(64<<10))
			r.putMany("block", 80, 3000)
			r.sync()
			for i := range 80 {
				r.put(fmt.Sprint("block", i*37%80), 10, straightToDisk, blockd.WithTTL(time.Millisecond))
			}
			clear(r.held)

			var writes atomic.Int64
			start, died := time.Now(), make(chan struct{})
			r.fs.SetHook(func(call faultfs.Call, do func() error) error {
				switch {
				case call.Op != faultfs.Write:
					return do()
				case strings.HasPrefix(call.Path, hung):
					<-died
				case time.Since(start) < 10*time.Second:
					return do()
				case writes.Add(1) <= fatal:
					return do()
				}
				return faultfs.ErrHalted
			})
			time.Sleep(25 * time.Second)
			close(died)
			synctest.Wait() // or the hung write could end the next process
			r.kill()
			r.fs.SetHook(nil)
			r.open()
			r.wantAll()
		})
	}
}
