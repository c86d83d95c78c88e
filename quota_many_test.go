package blockd_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/blockd/blockd"
)

const manyBlocks = 1 << 16

func numbered(i int) string { return fmt.Sprintf("q/%06d", i) }

// withManyBlocks opens a store whose quota has size bytes, and puts data into it manyBlocks times.
func withManyBlocks(t *testing.T, size int64, evict bool, data []byte) *rig {
	r := newRig(t, blockd.Options{Memory: 32 << 20, Quotas: []blockd.Quota{{Prefix: "q/", Size: size, Evict: evict}}}, realFiles)
	for i := range manyBlocks {
		r.must(r.Put(t.Context(), numbered(i), data))
	}
	return r
}

func TestAQuotaRefusesEndlessEmptyBlocks(t *testing.T) {
	r := withManyBlocks(t, lot, false, nil)
	err := r.tryPut("q/more", 0)
	r.wantError(err, blockd.ErrDiskFull)
	if !strings.Contains(err.Error(), "has 65536 blocks") {
		t.Errorf("the error is %q", err)
	}
	r.wantError(r.upload("q/more", nil), blockd.ErrDiskFull)
	r.put(numbered(0), lot)
	r.delete(numbered(1))
	r.put("q/more", 0)
	r.wantQuotasRight()
}

func TestAQuotaEvictsEmptyBlocks(t *testing.T) {
	r := withManyBlocks(t, lot, true, nil)
	for i := range 100 {
		r.put(numbered(manyBlocks+i), 0)
	}
	r.put(numbered(manyBlocks), 1)
	for _, evicted := range []int64{100, 0} { // Open finds nothing to trim.
		if stats := r.Stats(); stats.Quotas[0].Blocks != manyBlocks || stats.Evicted != evicted {
			t.Errorf("%d blocks are left, and %d were evicted", stats.Quotas[0].Blocks, stats.Evicted)
		}
		r.wantQuotasRight()
		r.reopen()
	}
}

func TestAPutDoesNotWaitForALapOfALargeQuota(t *testing.T) {
	r := withManyBlocks(t, manyBlocks, true, []byte{0})
	r.must(r.glance(numbered(0)))
	r.put(numbered(manyBlocks), 1)
	if swept := r.SweptEntries(); swept != manyBlocks/2 {
		t.Errorf("the lap has come to entry %d", swept)
	}
	r.wantIDs("q/00000", "q/000000", "q/000002", "q/000003", "q/000004", "q/000005", "q/000006", "q/000007", "q/000008", "q/000009")
}
