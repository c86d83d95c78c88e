package blockd_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

// These tests are of a cache of 256 MiB, with every size a sixteenth.
const (
	cacheSize  = 16 << 20
	cacheUnit  = cacheSize / 256
	cacheBlock = 16 << 10
)

func fullCache(t *testing.T, options blockd.Options, blocks int) *rig {
	options.Disk, options.EvictWhenFull = cacheSize, true
	r := newRig(t, options)
	r.putMany("block", blocks, cacheBlock)
	r.sync()
	time.Sleep(2 * time.Second)
	return r
}

func (r *rig) create(id string, options ...blockd.PutOption) *blockd.Writer {
	r.t.Helper()
	w, err := r.Create(r.t.Context(), id, options...)
	r.must(err)
	r.t.Cleanup(func() { w.Close() })
	return w
}

func (r *rig) write(w *blockd.Writer, n int) {
	r.t.Helper()
	_, err := w.ReadFrom(bytes.NewReader(blocktest.Data(1, n)))
	r.must(err)
}

func (r *rig) wantEvicted(most int64) {
	r.t.Helper()
	time.Sleep(2 * time.Second)
	if evicted := r.Stats().Evicted; evicted > most {
		r.t.Fatalf("%d blocks were evicted, want at most %d", evicted, most)
	}
}

func TestAnUploadEvictsOnlyForBytesThatHaveArrived(t *testing.T) {
	for _, options := range []blockd.Options{{}, {Memory: 64 << 20}, {Key: key(1), Compression: blockd.CompressionS2}} {
		inFakeTime(t, func(t *testing.T) {
			r := fullCache(t, options, 900)
			w := r.create("large", blockd.WithSize(240*cacheUnit))
			for i := range 100 {
				r.create(fmt.Sprint("small", i), blockd.WithSize(cacheBlock))
			}
			r.wantEvicted(0)
			r.write(w, 60*cacheUnit)
			r.wantEvicted(60 * cacheUnit / cacheBlock)
			r.write(w, 180*cacheUnit)
			r.must(w.Commit())
			r.sync()
		})
	}
}

func TestAStalledUploadTakesNoRoomFromOthers(t *testing.T) {
	r := newRig(t, blockd.Options{Disk: cacheSize})
	r.write(r.create("large", blockd.WithSize(240*cacheUnit)), 10)
	r.putMany("block", 800, cacheBlock)
	_, err := r.Create(t.Context(), "second", blockd.WithSize(240*cacheUnit))
	r.wantError(err, blockd.ErrDiskFull)
}

func TestAnUploadDropsMemoryOnlyBlocksOnlyOnceItsBytesArrive(t *testing.T) {
	for _, level := range []blockd.Level{blockd.MemoryOnly, blockd.MemoryAndDisk} {
		inFakeTime(t, func(t *testing.T) {
			r := newRig(t, blockd.Options{Memory: 4 << 20})
			for i := range 220 {
				r.put(fmt.Sprint(i), cacheBlock, blockd.WithLevel(blockd.MemoryOnly))
			}
			w := r.create("large", blockd.WithSize(1500<<10), blockd.WithLevel(level))
			r.write(w, 100<<10)
			r.wantError(r.tryPut("too large", 4<<20, blockd.WithLevel(blockd.MemoryOnly)), blockd.ErrNoMemory)
			r.wantEvicted(0)
			r.write(w, 1400<<10)
			r.must(w.Commit())
			r.wantEvicted(1500 << 10 / cacheBlock)
			r.must(r.View(t.Context(), "large", func(b []byte) error {
				if !bytes.Equal(b, append(blocktest.Data(1, 100<<10), blocktest.Data(1, 1400<<10)...)) {
					t.Error("the block has other bytes")
				}
				return nil
			}))
		})
	}
}

func TestWhatCanNeverFitIsRefusedBeforeAnythingIsEvicted(t *testing.T) {
	for units := 240; units <= 258; units += 3 {
		for _, streamed := range []bool{false, true} {
			inFakeTime(t, func(t *testing.T) {
				r := fullCache(t, blockd.Options{}, 900)
				data := make([]byte, units*cacheUnit)
				var err error
				if streamed {
					err = r.upload("large", data, blockd.WithSize(int64(len(data))))
				} else {
					err = r.Put(t.Context(), "large", data)
				}
				if err == nil {
					return
				}
				r.wantError(err, blockd.ErrDiskFull)
				r.wantEvicted(0)
				if units <= 240 {
					t.Errorf("%d parts in 256 are refused: %v", units, err)
				}
			})
		}
	}
}

func (r *rig) upload(id string, data []byte, options ...blockd.PutOption) error {
	w, err := r.Create(r.t.Context(), id, options...)
	if err != nil {
		return err
	}
	defer w.Close()
	if _, err := w.ReadFrom(bytes.NewReader(data)); err != nil {
		return err
	}
	return w.Commit()
}

func TestASlowReadersBlockIsNotCountedOnForRoom(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := fullCache(t, blockd.Options{}, 0)
		r.put("held", 150*cacheUnit)
		r.putMany("block", 300, cacheBlock)
		block, err := r.Get(t.Context(), "held")
		r.must(err)
		r.wantError(r.tryPut("large", 110*cacheUnit), blockd.ErrDiskFull)
		r.wantEvicted(0)

		r.put("smaller", 60*cacheUnit)
		r.must(r.read("held"))
		time.AfterFunc(300*time.Millisecond, func() { block.Close() })
		r.put("large", 110*cacheUnit) // A quick reader is waited for.
	})
}

func TestMaxBlockSizeBoundsWhatAnUploadEvicts(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		const most = 20 * cacheUnit
		r := fullCache(t, blockd.Options{MaxBlockSize: most}, 900)
		r.wantError(r.tryPut("large", most+1), blockd.ErrDiskFull)
		_, err := r.Create(t.Context(), "large", blockd.WithSize(most+1))
		r.wantError(err, blockd.ErrDiskFull)
		r.wantEvicted(0)
		r.wantError(r.upload("large", make([]byte, 2*cacheSize)), blockd.ErrDiskFull)
		r.wantEvicted(most / cacheBlock)
		r.must(r.upload("large", make([]byte, most)))
	})
	r := newRig(t, blockd.Options{MaxBlockSize: 10})
	for _, level := range []blockd.Level{blockd.MemoryOnly, blockd.MemoryAndDisk, blockd.DiskOnly} {
		r.wantError(r.upload("a", make([]byte, 11), blockd.WithLevel(level)), blockd.ErrDiskFull)
		r.must(r.upload("a", make([]byte, 10), blockd.WithLevel(level)))
	}
}

func TestSmallUploadsShareFilesBesideSlowOnes(t *testing.T) {
	for _, slowSize := range []int64{3 << 20, 100 << 10} {
		r := newRig(t, blockd.Options{Memory: 24 << 20})
		for i := range 24 << 20 / slowSize {
			r.write(r.create(fmt.Sprint("slow", i), blockd.WithSize(slowSize)), 1)
		}
		before, _ := filepath.Glob(filepath.Join(r.dir, "*.seg"))
		for i := range 2000 {
			var options []blockd.PutOption
			if i%2 == 0 {
				options = append(options, blockd.WithSize(1))
			}
			r.must(r.upload(fmt.Sprint(i), []byte{1}, options...))
		}
		r.sync()
		if after, _ := filepath.Glob(filepath.Join(r.dir, "*.seg")); len(after) > len(before)+2 {
			t.Errorf("2,000 bytes made %d files", len(after)-len(before))
		}
	}
}

func TestReadFromGivesBackItsPartOfTheAllowance(t *testing.T) {
	r := newRig(t, blockd.Options{Memory: 16 << 20})
	w := r.create("large", straightToDisk)
	r.write(w, 3<<20)
	for range 100 {
		_, err := io.Copy(w, io.LimitReader(strings.NewReader("more"), 4))
		r.must(err)
	}
	r.must(r.upload("other", make([]byte, 6<<20), blockd.WithSize(6<<20)))
	if info, err := r.Stat(t.Context(), "other"); err != nil || info.Tier != blockd.TierMemory {
		t.Errorf("%+v, %v", info, err)
	}
}

func TestExpiredBlocksMakeRoomBeforeAnyOther(t *testing.T) {
	for _, c := range []struct {
		options blockd.Options
		level   blockd.Level
	}{
		{blockd.Options{Disk: 8 << 20}, blockd.DiskOnly},
		{blockd.Options{Disk: 8 << 20, EvictWhenFull: true}, blockd.DiskOnly},
		{blockd.Options{Disk: 8 << 20, Memory: 64 << 20}, blockd.MemoryAndDisk},
		{blockd.Options{Disk: 8 << 20, Memory: 64 << 20, EvictWhenFull: true}, blockd.MemoryAndDisk},
		{blockd.Options{Memory: 8 << 20}, blockd.MemoryOnly},
	} {
		for _, size := range []int{64 << 10, 8 << 10} { // in files of their own, and in shared ones
			inFakeTime(t, func(t *testing.T) {
				r := newRig(t, c.options)
				for i := range 2 << 20 / size {
					r.put(fmt.Sprint("lasting", i), size, blockd.WithLevel(c.level))
				}
				for i := range 20 << 20 / size {
					r.must(r.Put(t.Context(), fmt.Sprint("brief", i), make([]byte, size), blockd.WithLevel(c.level), blockd.WithTTL(20*time.Millisecond)))
					time.Sleep(time.Duration(size) * 16) // 1 MiB lives at a time, and all is over within a tick.
				}
				time.Sleep(time.Second)
				r.wantAll()
			})
		}
	}
}

func TestAnUploadOfNearlyAllMemoryDropsBlocksOnlyForWhatHasArrived(t *testing.T) {
	const memory, size = 16 << 20, 15 << 20
	for _, options := range [][]blockd.PutOption{{blockd.WithSize(size)}, nil} {
		inFakeTime(t, func(t *testing.T) {
			r := newRig(t, blockd.Options{Memory: memory})
			for i := range 200 {
				r.put(fmt.Sprint(i), 64<<10, blockd.WithLevel(blockd.MemoryOnly))
			}
			data := blocktest.Data(7, size)
			w := r.create("large", append(options, blockd.WithLevel(blockd.MemoryOnly))...)
			_, err := w.Write(data[:1<<20])
			r.must(err)
			r.put("other", 256<<10, blockd.WithLevel(blockd.MemoryOnly))
			r.wantEvicted(0)

			_, err = w.Write(data[1<<20:])
			r.must(errors.Join(err, w.Commit()))
			r.held["large"] = recipe{7, size}
			r.must(r.read("large"))
			if used, arena := r.Stats().MemoryUsed, r.ArenaStats(); used > memory || arena.Resident > memory*5/4 || arena.Allocated != used {
				t.Errorf("%d bytes are used, and the arena has %+v", used, arena)
			}
		})
	}
}
