package blockd_test

import (
	"fmt"
	"os"
	"sync/atomic"
	"testing"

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
	var deleted atomic.Bool
	r.fs.SetHook(func(call faultfs.Call, do func() error) error {
		err := do()
		if call.Op == faultfs.Sync && call.Path == path && deleted.CompareAndSwap(false, true) { // it is being sealed
			done := make(chan error) // The sealer's goroutine holds locks, so another one deletes.
			go func() { done <- r.Delete(t.Context(), "first") }()
			err = <-done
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
