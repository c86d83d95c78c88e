package blockd_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/invariants"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func TestTheZeroOptionsWriteNothingUntilAsked(t *testing.T) {
	s := limited{blocktest.Open(t, t.TempDir(), blockd.Options{}), t}
	s.fill("a", 100, 4096)
	if stats := s.Stats(); stats.MemoryLimit < 16<<20 || stats.Heap.Limit == 0 || stats.DiskWritten != 0 || stats.Unsaved == 0 {
		t.Errorf("before Sync: %+v", stats)
	}
	blocktest.Must(t, s.Sync(t.Context()))
	if stats := s.Stats(); stats.DiskWritten < 100*4096 || stats.Unsaved != 0 || stats.MemoryBlocks != 100 {
		t.Errorf("after Sync: %+v", stats)
	}
}

func TestASavedBlockLeavesMemoryWithoutAWrite(t *testing.T) {
	s := limited{blocktest.Open(t, t.TempDir(), blockd.Options{Memory: 4 << 20}), t}
	s.fill("a", 30, 64<<10)
	blocktest.Must(t, s.Sync(t.Context()))
	before := s.Stats().DiskWritten
	blocktest.Must(t, s.SetMemory(t.Context(), 1<<10))
	if stats := s.Stats(); stats.Spills != 30 || stats.DiskWritten != before {
		t.Errorf("%d bytes were written before, and now: %+v", before, stats)
	}
	s.check("a", 30, 64<<10)
}

func TestOpenRefuses(t *testing.T) {
	for name, options := range map[string]blockd.Options{
		"negative memory": {Memory: -1}, "negative heap": {HeapMemory: -1}, "tiny disk": {Disk: 100},
		"unknown codec": {Compression: "lz4"}, "negative interval": {SyncEvery: -1}, "nameless directory": {ExtraDirs: []string{""}},
	} {
		if _, err := blockd.Open(t.TempDir(), options); !errors.Is(err, blockd.ErrInvalidOption) {
			t.Errorf("%s: %v", name, err)
		}
	}
	dir := t.TempDir()
	blocktest.Open(t, dir, blockd.Options{})
	if _, err := blockd.Open(dir, blockd.Options{}); !errors.Is(err, blockd.ErrLocked) {
		t.Errorf("a second Open: %v", err)
	}
	file := filepath.Join(t.TempDir(), "file")
	blocktest.Must(t, os.WriteFile(file, nil, 0o600))
	if _, err := blockd.Open(file, blockd.Options{}); !errors.Is(err, syscall.ENOTDIR) {
		t.Errorf("a file: %v", err)
	}
}

func TestAViewOutlastsClose(t *testing.T) {
	for _, level := range []blockd.Level{blockd.MemoryAndDisk, blockd.DiskOnly} {
		s, data := blocktest.Open(t, t.TempDir(), blockd.Options{Memory: 4 << 20}), blocktest.Data(1, 100_000)
		blocktest.Must(t, s.Put(t.Context(), "a", data, blockd.WithLevel(level)))
		blocktest.Must(t, s.View(t.Context(), "a", func(b []byte) error {
			if err := s.Close(); err != nil || !bytes.Equal(b, data) {
				return fmt.Errorf("the bytes have changed, or Close failed: %w", err)
			}
			return nil
		}))
		if stats := s.ArenaStats(); stats.Resident != 0 {
			t.Errorf("the arena is left with %+v", stats)
		}
	}
}

func TestCloseUnderLoadSavesEveryAcceptedBlock(t *testing.T) {
	dir, data := t.TempDir(), blocktest.Data(1, 50_000)
	s := blocktest.Open(t, dir, blockd.Options{Memory: 1 << 20})
	var accepted [8]int
	var writers sync.WaitGroup
	for i := range accepted {
		writers.Go(func() {
			var err error
			for err == nil {
				id := fmt.Sprint(i, "/", accepted[i])
				if err = s.Put(t.Context(), id, data); err == nil {
					accepted[i]++
					err = s.View(t.Context(), id, func([]byte) error { return nil })
				}
			}
			if !errors.Is(err, blockd.ErrClosed) {
				t.Error(err)
			}
		})
	}
	blocktest.Eventually(t, "blocks spill", func() bool { return s.Stats().Spills > 100 })
	blocktest.Must(t, s.Close())
	writers.Wait()

	var want int64
	for _, n := range accepted {
		want += int64(n)
	}
	if got := blocktest.Open(t, dir, blockd.Options{}).Stats().Blocks; got != want {
		t.Errorf("%d blocks were accepted, and %d are there", want, got)
	}
}

func TestACallbacksErrorSaysNothingAboutTheBlock(t *testing.T) {
	s := blocktest.Open(t, t.TempDir(), blockd.Options{})
	blocktest.Must(t, s.Put(t.Context(), "a", []byte("sound"), blockd.WithLevel(blockd.DiskOnly)))
	if err := s.View(t.Context(), "a", func([]byte) error { return blockd.ErrCorrupt }); !errors.Is(err, blockd.ErrCorrupt) {
		t.Errorf("View returned %v", err)
	}
	_, err := s.Stat(t.Context(), "a")
	blocktest.Must(t, err)
}

func TestHiddenBlocks(t *testing.T) {
	dir, inside := t.TempDir(), backend.Inside(t.Context())
	s := blocktest.Open(t, dir, blockd.Options{})
	listed := func(ctx context.Context, prefix string) (n int) {
		for _, err := range s.List(ctx, prefix) {
			blocktest.Must(t, err)
			n++
		}
		return n
	}
	for _, id := range []string{backend.Kept + "a", backend.Scratch + "a"} {
		blocktest.Must(t, s.Put(inside, id, []byte("x"), blockd.Durable()))
		_, getErr := s.Get(t.Context(), id)
		_, prefixErr := s.DeletePrefix(t.Context(), id[:1])
		for _, err := range []error{getErr, prefixErr, s.Put(t.Context(), id, nil), s.Delete(t.Context(), id)} {
			if !errors.Is(err, blockd.ErrInvalidID) {
				t.Errorf("a user named %q: %v", id, err)
			}
		}
		if listed(t.Context(), "")+listed(t.Context(), id)+listed(inside, "") != 0 || listed(inside, id) != 1 || s.Stats().Blocks != 0 {
			t.Errorf("%q is listed or counted wrongly", id)
		}
	}
	blocktest.Must(t, s.Close())
	s = blocktest.Open(t, dir, blockd.Options{})
	if listed(inside, backend.Kept) != 1 || listed(inside, backend.Scratch) != 0 || s.Stats().Blocks != 0 {
		t.Error("after a restart, only the kept block should be there")
	}
}

func TestHotPathsAllocateNothing(t *testing.T) {
	s, ctx, data := blocktest.Open(t, t.TempDir(), blockd.Options{Memory: 64 << 20}), t.Context(), make([]byte, 4096)
	blocktest.Must(t, s.Put(ctx, "disk", data, blockd.WithLevel(blockd.DiskOnly)))
	blocktest.Must(t, s.Put(ctx, "memory", data))
	var seen int
	view := func(id string) error {
		return s.View(ctx, id, func(b []byte) error {
			seen += len(b)
			return nil
		})
	}
	for name, call := range map[string]func() error{
		"a put":                  func() error { return s.Put(ctx, "memory", data) },
		"a view of a resident":   func() error { return view("memory") },
		"a view of a disk block": func() error { return view("disk") },
	} {
		// The race detector's own bookkeeping allocates.
		if n := testing.AllocsPerRun(200, func() { blocktest.Must(t, call()) }); n > 0 && !invariants.Enabled {
			t.Errorf("%s allocates %v times", name, n)
		}
	}
}
