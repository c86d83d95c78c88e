package blockd_test

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/faultfs"
)

// fill puts blocks until the disk is full, and returns their number.
func (r *rig) fill(prefix string, size int) int {
	r.t.Helper()
	for n := range 1 << 20 {
		if err := r.tryPut(fmt.Sprint(prefix, n), size); err != nil {
			r.wantError(err, blockd.ErrDiskFull)
			return n
		}
	}
	r.t.Fatal("the disk never filled")
	return 0
}

// putWithin tries a put until it succeeds.
func (r *rig) putWithin(limit time.Duration, id string, size int) {
	r.t.Helper()
	for start := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		if err := r.tryPut(id, size); !errors.Is(err, blockd.ErrDiskFull) || time.Since(start) > limit {
			r.must(err)
			return
		}
	}
}

// useFullDisk does all that has to work on a full disk of the given size.
func (r *rig) useFullDisk(capacity int64, size int) {
	r.t.Helper()
	n := r.fill("block", size)
	if usable := int64(n * size); usable < capacity*2/3 {
		r.t.Errorf("only %d bytes of %d are usable", usable, capacity)
	}
	r.wantAll()
	r.reopen()
	r.wantAll()
	r.fill("more", size)
	for i := 0; i < n; i += 3 { // no segment is emptied, so it takes compaction
		r.delete(fmt.Sprint("block", i))
	}
	for i := range n / 5 {
		r.putWithin(10*time.Second, fmt.Sprint("again", i), size)
	}
	r.reopen()
	r.wantAll()
}

func TestAFullDiskRefusesPutsAndGoesOn(t *testing.T) {
	const capacity = 16 << 20
	for _, size := range []int{2000, 30_000, 500_000} {
		t.Run(fmt.Sprint("limit/", size), func(t *testing.T) {
			newRig(t, blockd.Options{Disk: capacity}).useFullDisk(capacity, size)
		})
		t.Run(fmt.Sprint("filesystem/", size), func(t *testing.T) {
			newRig(t, blockd.Options{}, func(r *rig) { r.fs.SetCapacity(capacity) }).useFullDisk(capacity, size)
		})
	}
}

func TestAnotherProgramFillsTheDisk(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{Memory: 8 << 20}, func(r *rig) { r.fs.SetCapacity(64 << 20) })
		for i := range 300 {
			r.put(fmt.Sprint("early", i), []int{1000, 30_000, 300_000}[i%3])
		}
		r.fs.SetCapacity(1)
		r.fill("late", 20_000)
		if r.Stats().Unsaved == 0 {
			r.put("last", 0) // so that Close has something to save
		}
		r.wantAll()
		r.reopen()
		r.wantAll()
		r.delete("early1")
		r.sync()
		r.fs.SetCapacity(64 << 20)
		r.putWithin(10*time.Second, "resumed", 300_000)
		r.reopen()
		r.wantAll()
	})
}

func TestCloseSavesAllOnADiskThatHasFilledSince(t *testing.T) {
	r := newRig(t, blockd.Options{Memory: 64 << 20}, segmentsOf(1<<20))
	for i := range 150 {
		r.put(fmt.Sprint(i), []int{1000, 30_000, 500_000}[i%3])
	}
	if written := r.Stats().DiskWritten; written != 0 {
		t.Fatalf("%d bytes have been written already", written)
	}
	r.fs.SetCapacity(1)
	r.reopen()
	r.wantAll()
}

func TestTheDiskLimitCoversEveryFile(t *testing.T) {
	const limit = 24 << 20
	r := newRig(t, blockd.Options{Disk: limit, Memory: 2 << 20}, func(r *rig) { r.fs.SetCapacity(limit) })
	var refused, overrun atomic.Int64
	r.fs.SetHook(func(_ faultfs.Call, do func() error) error {
		err := do()
		if errors.Is(err, syscall.ENOSPC) {
			overrun.Add(1)
		}
		return err
	})
	blocktest.InParallel(t, 8, func(w int) error {
		random := rand.New(rand.NewPCG(1, uint64(w)))
		for range 400 {
			id, size := fmt.Sprint(w, "/", random.IntN(40)), random.IntN(100<<random.IntN(16))
			writer, err := r.Create(t.Context(), id)
			if err == nil {
				if _, err = writer.Write(make([]byte, size)); err == nil && size%5 != 0 {
					err = writer.Commit()
				}
				writer.Close()
			}
			if errors.Is(err, blockd.ErrDiskFull) {
				refused.Add(1)
			} else if err != nil {
				return err
			}
			if allocated := r.Stats().DiskAllocated; allocated > limit {
				return fmt.Errorf("%d bytes are allocated", allocated)
			}
		}
		return nil
	})
	r.must(r.Close())
	if refused.Load() == 0 || overrun.Load() > 0 || r.allocated() > limit {
		t.Errorf("%d puts were refused, %d calls passed the limit, and the files take %d", refused.Load(), overrun.Load(), r.allocated())
	}
}

func TestSpillsThatKeepFailingBackOffQuietly(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		var log strings.Builder
		r := newRig(t, blockd.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		for i := range 90 {
			r.put(fmt.Sprint(i), 10_000)
		}
		var writes atomic.Int64
		r.fs.SetHook(func(call faultfs.Call, do func() error) error {
			if call.Op == faultfs.Write {
				writes.Add(1)
				return syscall.EIO
			}
			return do()
		})
		task := r.NewTask("sort")
		for range 1000 {
			start := time.Now()
			if _, err := task.Alloc(t.Context(), 400<<10); err == nil || !strings.Contains(err.Error(), syscall.EIO.Error()) || time.Since(start) > 5*time.Second {
				t.Fatalf("after %v: %v", time.Since(start), err)
			}
			time.Sleep(10 * time.Millisecond)
		}
		r.must(task.Close())
		r.fs.SetHook(nil)
		time.Sleep(5 * time.Second)
		r.reopen()
		r.wantAll()
		if lines := strings.Count(log.String(), "\n"); writes.Load() > 100 || lines == 0 || lines > 30 {
			t.Errorf("%d writes were tried, and the log has %d lines", writes.Load(), lines)
		}
	})
}

func TestAStreamedWriteThatFailsIsNotResumedWithAChunkTwice(t *testing.T) {
	r := newRig(t, blockd.Options{})
	r.put("unsaved", 100) // saving this gives a put that finds the disk full a second try
	w, err := r.Create(t.Context(), "a", straightToDisk)
	r.must(err)
	defer w.Close()
	_, err = w.Write(make([]byte, 4<<20))
	r.must(err)
	var failed atomic.Bool
	r.fs.SetHook(func(call faultfs.Call, do func() error) error {
		if call.Op == faultfs.Write && !failed.Swap(true) {
			return syscall.ENOSPC
		}
		return do()
	})
	_, err = w.Write(make([]byte, 64<<10))
	r.wantError(errors.Join(err, w.Commit()), blockd.ErrDiskFull)
	r.wantAll()
}
