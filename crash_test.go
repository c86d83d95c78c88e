package blockd_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/faultfs"
)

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
	var sealing, deleted atomic.Bool
	r.fs.SetHook(func(call faultfs.Call, do func() error) error {
		err := do()
		if call.Op == faultfs.Sync && call.Path == path && sealing.CompareAndSwap(false, true) {
			done := make(chan error) // The sealer's goroutine holds locks, so another one deletes.
			go func() { done <- r.Delete(t.Context(), "first") }()
			err = <-done
			deleted.Store(true)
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

// Small durable puts are written together, so the write outlives a caller who leaves it.
func TestADeleteCoversAWriteThatItsCallerHasLeft(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{}, volatileFiles)
		r.put("left", 100, blockd.Durable())

		var syncs, writes atomic.Int32
		firstSync, groupWrite := make(chan struct{}), make(chan struct{})
		var acknowledged atomic.Bool
		r.fs.SetHook(func(c faultfs.Call, do func() error) error {
			switch {
			case c.Op == faultfs.Sync && syncs.Add(1) == 1:
				<-firstSync
			case c.Op == faultfs.Write && syncs.Load() > 0 && writes.Add(1) == 1:
				<-groupWrite
			case c.Op == faultfs.Sync && acknowledged.Load():
				_ = do()
				return faultfs.ErrHalted // Nothing more is written before the power is cut.
			}
			return do()
		})
		var callers sync.WaitGroup
		start := func(call func()) {
			callers.Go(call)
			synctest.Wait()
		}
		put := func(ctx context.Context, id string) error {
			return r.Put(ctx, id, make([]byte, 1000), blockd.Durable())
		}

		// While the first put is synced, the others gather. The one that leaves must not lead.
		leaving, leave := context.WithCancel(t.Context())
		var leftWith, deleteErr error
		start(func() { _ = put(t.Context(), "first") })
		start(func() { _ = put(t.Context(), "before") })
		start(func() { leftWith = put(leaving, "left") })
		start(func() { _ = put(t.Context(), "after") })
		close(firstSync)
		synctest.Wait()
		leave()
		synctest.Wait()
		r.wantError(leftWith, context.Canceled)

		start(func() {
			deleteErr = errors.Join(r.Delete(t.Context(), "left"), r.Sync(t.Context()))
			acknowledged.Store(true)
		})
		close(groupWrite)
		callers.Wait()
		r.must(deleteErr)
		r.fs.SetHook(nil)
		r.cutPower()
		r.open()
		r.wantError(r.read("left"), blockd.ErrNotFound)
	})
}

// After a kill, the successors lie in files whose names no sync has reached.
func TestADirectoryThatFailsInOpenSupersedesNothingThatItMayLose(t *testing.T) {
	for seed := range uint64(8) {
		r := newRig(t, blockd.Options{ExtraDirs: []string{t.TempDir()}}, segmentsOf(64<<10), func(r *rig) { r.fs = faultfs.NewVolatile(seed) })
		r.putMany("block", 40, 100)
		r.reopen()
		r.putMany("block", 40, 100)
		r.kill()
		r.fs.SetHook(func(call faultfs.Call, do func() error) error {
			if call.Op == faultfs.SyncDir && call.Path == r.dir {
				return syscall.EIO
			}
			return do()
		})
		r.open()
		r.cutPower()
		r.fs.SetHook(nil)
		r.open()
		for id := range r.held {
			_, err := r.Stat(t.Context(), id)
			r.must(err)
		}
	}
}

func TestSyncsResumeAfterAFailureWhileAReaderKeepsTheFile(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{}, segmentsOf(64<<10))
		r.putMany("block", 5, 3000)
		path, _ := r.locate("block0", 0)
		block, err := r.Get(t.Context(), "block0")
		r.must(err)
		defer block.Close()
		r.fs.SetHook(func(call faultfs.Call, do func() error) error {
			switch {
			case call.Op == faultfs.Sync && call.Path == path:
				return syscall.EIO
			case call.Op == faultfs.Rename: // of the file's list of dead records
				return syscall.ENOSPC
			}
			return do()
		})
		r.wantError(r.Sync(t.Context()), syscall.EIO)
		time.Sleep(time.Minute)
		r.fs.SetHook(nil)
		r.sync()
		r.wantAll()
	})
}

func TestSyncsResumeThoughASuccessorLiesInADirectoryThatIsSetAside(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		failing := t.TempDir()
		r := newRig(t, blockd.Options{ExtraDirs: []string{failing}}, segmentsOf(64<<10))
		for i := range 3 * 7 {
			r.put(fmt.Sprint("block", i%7), 100, straightToDisk)
		}
		unsynced := r.segmentFiles(r.dir)
		r.fs.SetHook(func(call faultfs.Call, do func() error) error {
			if strings.HasPrefix(call.Path, failing) || call.Op == faultfs.Sync && slices.Contains(unsynced, call.Path) {
				return syscall.EIO
			}
			return do()
		})
		r.wantError(r.Sync(t.Context()), syscall.EIO)
		time.Sleep(time.Minute)
		r.syncPastLoss()
	})
}
