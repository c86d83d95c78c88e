package blockd_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/faultfs"
	"github.com/blockd/blockd/internal/vfs"
)

func (e engine) temp(task *blockd.Task, data []byte) *blockd.Temp {
	e.t.Helper()
	f, err := task.CreateTemp(e.t.Context())
	blocktest.Must(e.t, err)
	_, err = f.Write(data)
	blocktest.Must(e.t, err)
	return f
}

func (e engine) holds(f *blockd.Temp, want []byte) {
	e.t.Helper()
	if got, err := io.ReadAll(io.NewSectionReader(f, 0, 1<<40)); err != nil || !bytes.Equal(got, want) || f.Size() != int64(len(want)) {
		e.t.Fatalf("read %d bytes of %d, and %v; want %d others", len(got), f.Size(), err, len(want))
	}
}

func withAndWithoutAKey(t *testing.T, test func(t *testing.T, key []byte)) {
	t.Run("plain", func(t *testing.T) { test(t, nil) })
	t.Run("encrypted", func(t *testing.T) { test(t, blocktest.Data(1, 32)) })
}

func TestTempsAgreeWithSlices(t *testing.T) {
	withAndWithoutAKey(t, func(t *testing.T, key []byte) {
		e := engine{blocktest.Open(t, t.TempDir(), blockd.Options{Memory: 16 * unit, Key: key}), t}
		task, r, source := e.task("t"), rand.New(rand.NewPCG(1, 2)), blocktest.Data(1, 4<<20)
		// Sizes and offsets are of all magnitudes, and often at the ends of chunks.
		number := func(bits int) int {
			if r.IntN(3) == 0 {
				return r.IntN(1<<bits) &^ (16<<10 - 1)
			}
			return r.IntN(1 << r.IntN(bits+1))
		}
		files, models := make([]*blockd.Temp, 5), make([][]byte, 5)
		for range 6000 {
			i := r.IntN(len(files))
			if files[i] == nil || len(models[i]) > 3<<20 || r.IntN(100) == 0 {
				if files[i] != nil {
					e.holds(files[i], models[i])
					blocktest.Must(t, files[i].Close())
				}
				files[i], models[i] = e.temp(task, nil), nil
			}
			switch op := r.IntN(100); {
			case op == 0:
				e.alloc(e.task("other"), r.IntN(8*unit)).Free()
			case op < 40:
				p := source[r.IntN(1000):][:number([]int{17, 17, 17, 17, 12, 12, 12, 12, 12, 12, 12, 12, 12, 12, 12, 22}[r.IntN(16)])*2/3]
				_, err := files[i].Write(p)
				blocktest.Must(t, err)
				models[i] = append(models[i], p...)
			default:
				off := max(len(models[i])+10-number(20), 0) &^ []int{0, 16<<10 - 1}[r.IntN(2)]
				for range 3 {
					p := make([]byte, number(17))
					n, err := files[i].ReadAt(p, int64(off))
					want := models[i][min(off, len(models[i])):min(off+len(p), len(models[i]))]
					if !bytes.Equal(p[:n], want) || n == len(p) && err != nil || n < len(p) && !errors.Is(err, io.EOF) {
						t.Fatalf("%d bytes at %d of %d: got %d and %v", len(p), off, len(models[i]), n, err)
					}
					off += n
				}
			}
		}
		blocktest.Must(t, task.Close())
		e.isEmpty()
		if s := e.Stats(); s.DiskUsed != 0 || s.DiskWritten == 0 {
			t.Errorf("%d bytes were written, and %d are left", s.DiskWritten, s.DiskUsed)
		}
	})
}

func TestATempStaysInMemoryUntilThatIsNeeded(t *testing.T) {
	for name, need := range map[string]func(e engine, owner *blockd.Task){
		"its task":     func(e engine, owner *blockd.Task) { e.alloc(owner, 16*unit) },
		"another task": func(e engine, _ *blockd.Task) { e.alloc(e.task("other"), 16*unit) },
		"a block":      func(e engine, _ *blockd.Task) { blocktest.Must(e.t, e.cache("a", 12)) },
		"a new limit":  func(e engine, _ *blockd.Task) { blocktest.Must(e.t, e.SetMemory(e.t.Context(), 4*unit)) },
	} {
		t.Run(name, func(t *testing.T) {
			e, data := newEngine(t, 16*unit), blocktest.Data(1, 8*unit)
			task := e.task("t")
			f := e.temp(task, data)
			blocktest.Must(t, e.Sync(t.Context()))
			if s := e.Stats(); s.DiskUsed != 0 || s.Arena.Execution != 8*unit {
				t.Errorf("the file takes %d bytes of disk and %d of memory", s.DiskUsed, s.Arena.Execution)
			}
			need(e, task)
			if s := e.Stats(); s.DiskUsed != 8*unit {
				t.Errorf("the file takes %d bytes of disk", s.DiskUsed)
			}
			e.holds(f, data)
		})
	}
}

func TestATempIsReadWhileItGrowsAndMoves(t *testing.T) {
	e, data := newEngine(t, 16*unit), blocktest.Data(1, 48*unit)
	f := e.temp(e.task("t"), nil)
	var readers sync.WaitGroup
	for _, size := range []int{1000, 50_000} {
		readers.Go(func() {
			p := make([]byte, size)
			for off := 0; off < len(data); {
				n, err := f.ReadAt(p, int64(off))
				if err != nil && !errors.Is(err, io.EOF) || !bytes.Equal(p[:n], data[off:off+n]) {
					t.Errorf("the bytes at %d are wrong: %v", off, err)
					return
				}
				off += n
			}
		})
	}
	_, err := io.CopyBuffer(f, struct{ io.Reader }{bytes.NewReader(data)}, make([]byte, 777))
	blocktest.Must(t, err)
	readers.Wait()
}

// inFiles reports whether a file in dir has these bytes.
func inFiles(t *testing.T, dir string, part []byte) (found bool) {
	names, err := filepath.Glob(filepath.Join(dir, "*"))
	blocktest.Must(t, err)
	for _, name := range names {
		contents, _ := os.ReadFile(name) // The store may have removed it.
		found = found || bytes.Contains(contents, part)
	}
	return found
}

func TestATempEnds(t *testing.T) {
	for _, end := range []string{"close", "task", "store", "crash", "context"} {
		t.Run(end, func(t *testing.T) {
			dir, data := t.TempDir(), blocktest.Data(1, 32*unit)
			e := engine{blocktest.Open(t, dir, blockd.Options{Memory: 16 * unit}), t}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			task := e.task("t")
			f, err := task.CreateTemp(ctx)
			blocktest.Must(t, err)
			_, err = f.Write(data)
			blocktest.Must(t, errors.Join(err, e.Sync(ctx)))
			for info := range e.List(ctx, "") {
				t.Errorf("listed %q", info.ID)
			}
			if !inFiles(t, dir, data[:100]) {
				t.Fatal("the file is not on disk")
			}

			want := blockd.ErrClosed
			switch end {
			case "close":
				blocktest.Must(t, errors.Join(f.Close(), f.Close()))
			case "task":
				blocktest.Must(t, task.Close())
				_, err := task.CreateTemp(ctx)
				e.fails(err, want)
			case "store":
				blocktest.Must(t, e.Close())
			case "crash":
				crashed := t.TempDir()
				blocktest.Snapshot(t, crashed, dir)
				blocktest.Must(t, f.Close())
				dir = crashed
				if report, err := blockd.Check(ctx, dir, blockd.Options{}); err != nil || report.Blocks > 0 || len(report.Damage) > 0 {
					t.Errorf("a check gave %+v and %v", report, err)
				}
				blocktest.Open(t, dir, blockd.Options{})
			case "context":
				cancel()
				want = context.Canceled
			}
			_, err = f.Write([]byte("a"))
			e.fails(err, want, `"t"`)
			_, err = f.ReadAt(make([]byte, 1), 0)
			e.fails(err, want)
			if end != "context" {
				blocktest.Eventually(t, "the file is gone", func() bool { return !inFiles(t, dir, data[:100]) })
			}
		})
	}
}

func TestATempIsEncryptedAndVerified(t *testing.T) {
	withAndWithoutAKey(t, func(t *testing.T, key []byte) {
		dir, data := t.TempDir(), blocktest.Data(1, 32*unit)
		e := engine{blocktest.Open(t, dir, blockd.Options{Memory: 16 * unit, Key: key}), t}
		f := e.temp(e.task("t"), data)
		if inFiles(t, dir, data[:100]) != (key == nil) {
			t.Errorf("with a key of %d bytes, finding the data in the files gave %t", len(key), key != nil)
		}
		names, err := filepath.Glob(filepath.Join(dir, "*"))
		blocktest.Must(t, err)
		for _, name := range names {
			if info, err := os.Stat(name); err == nil && info.Size() > 32*unit && info.Size() < 40*unit {
				file, err := os.OpenFile(name, os.O_WRONLY, 0)
				blocktest.Must(t, err)
				_, err = file.WriteAt([]byte("damage"), 10*unit+8000)
				blocktest.Must(t, errors.Join(err, file.Truncate(30*unit), file.Close()))
			}
		}
		for off, want := range map[int64]error{0: nil, 10 * unit: blockd.ErrCorrupt, 31 * unit: blockd.ErrCorrupt} {
			_, err := f.ReadAt(make([]byte, 10), off)
			e.fails(err, want)
		}
	})
}

func TestATempEvictsBlocksAndIsNotEvicted(t *testing.T) {
	const limit = 16 << 20
	e := engine{blocktest.Open(t, t.TempDir(), blockd.Options{Memory: 16 * unit, Disk: limit, EvictWhenFull: true}), t}
	data := blocktest.Data(1, limit/2)
	f := e.temp(e.task("t"), nil)
	for i := range 512 {
		blocktest.Must(t, e.Put(t.Context(), fmt.Sprint(i), data[:unit]))
		if i >= 256 && i < 384 {
			_, err := f.Write(data[f.Size():][:unit])
			blocktest.Must(t, err)
		}
	}
	_, err := f.Write(append(data, data...))
	e.fails(err, blockd.ErrDiskFull)
	if s := e.Stats(); s.DiskAllocated > limit || s.Blocks < 16 {
		t.Errorf("%d bytes are allocated, with %d blocks", s.DiskAllocated, s.Blocks)
	}
	_, err = f.Write([]byte("more"))
	blocktest.Must(t, err)
	e.holds(f, append(data, "more"...))
}

func TestATempThatCannotBeWrittenKeepsItsBytes(t *testing.T) {
	files := faultfs.New()
	store, err := blockd.OpenWithEnv(t.TempDir(), blockd.Options{Memory: 16 * unit}, vfs.Env{OpenDir: files.OpenDir})
	blocktest.Must(t, err)
	defer store.Close()
	e, data := engine{store, t}, blocktest.Data(1, 20*unit)
	task := e.task("t")
	onDisk, inMemory := e.temp(task, data), e.temp(task, data[:8*unit])
	files.SetHook(func(call faultfs.Call, do func() error) error {
		if call.Op == faultfs.Write {
			return syscall.EIO
		}
		return do()
	})
	_, err = task.Alloc(t.Context(), 12*unit)
	e.fails(err, blockd.ErrNoMemory, "temporary file", syscall.EIO.Error())
	_, err = onDisk.Write(data)
	e.fails(err, syscall.EIO)
	files.SetHook(nil)
	e.holds(onDisk, data)
	e.holds(inMemory, data[:8*unit])
}

func TestATempCanLeaveAHungDisk(t *testing.T) {
	withAndWithoutAKey(t, func(t *testing.T, key []byte) {
		for end, want := range map[string]error{"context": context.Canceled, "close": blockd.ErrClosed, "task": blockd.ErrClosed} {
			t.Run(end, func(t *testing.T) {
				t.Parallel() // Close waits on a mutex, under which fake time would stand still.
				r := newRig(t, blockd.Options{Memory: 16 * unit, Key: key})
				e, data := engine{r.Store, t}, blocktest.Data(1, 20*unit)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				task := e.task("t")
				f, err := task.CreateTemp(ctx)
				r.must(err)
				_, err = f.Write(data)
				r.must(err)
				inMemory := e.temp(e.task("idle"), data[:12*unit])

				thaw := r.hang(r.dir, true)
				brief, stop := context.WithTimeout(ctx, 50*time.Millisecond)
				defer stop()
				_, err = task.Alloc(brief, 8*unit)
				e.fails(err, context.DeadlineExceeded, `by "idle"`)
				time.AfterFunc(50*time.Millisecond, map[string]func(){
					"context": cancel, "close": func() { f.Close() }, "task": func() { task.Close() },
				}[end])
				var reader sync.WaitGroup
				reader.Go(func() {
					if _, err := f.ReadAt(make([]byte, unit), 0); !errors.Is(err, want) {
						t.Errorf("the read gave %v, want %v", err, want)
					}
				})
				_, err = f.Write(data)
				reader.Wait()
				e.fails(err, want)
				thaw()
				e.holds(inMemory, data[:12*unit])
			})
		}
	})
}

func TestATempIsClosedUnderItsReaders(t *testing.T) {
	e, data := newEngine(t, 4*unit), blocktest.Data(1, 6*unit)
	task := e.task("t")
	for round := range 100 {
		f := e.temp(task, data[:(1+round%6)*unit])
		var readers, reading sync.WaitGroup
		for off := range 3 {
			reading.Add(1)
			readers.Go(func() {
				p := make([]byte, unit/2)
				_, err := f.ReadAt(p, int64(off))
				for reading.Done(); err == nil && bytes.Equal(p, data[off:][:len(p)]); {
					_, err = f.ReadAt(p, int64(off))
				}
				if !errors.Is(err, blockd.ErrClosed) {
					t.Errorf("got wrong bytes, or %v", err)
				}
			})
		}
		reading.Wait()
		blocktest.Must(t, f.Close())
		readers.Wait()
	}
	e.isEmpty()
}
