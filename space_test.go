package blockd_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/blockd/blockd"
)

func TestAnIdleStoreGivesSpaceBack(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		const segment = 256 << 10
		r := newRig(t, blockd.Options{}, segmentsOf(segment))
		r.putMany("block", 4000, 8000)
		for i := range 4000 {
			if i%20 != 0 {
				r.delete(fmt.Sprint("block", i))
			}
		}
		time.Sleep(30 * time.Second)
		// Four segments are the 64 MiB of the promise, at their usual size.
		if live, allocated := r.Stats().DiskUsed, r.allocated(); live > 200*8200 || allocated > live*13/10+4*segment {
			t.Errorf("%d live bytes take %d", live, allocated)
		}
		r.wantAll()
	})
}

func TestOneSurvivorDoesNotKeepASegment(t *testing.T) {
	const limit, size = 8 << 20, 8000
	r := newRig(t, blockd.Options{Disk: limit})
	for i := range 10 * limit / size {
		if r.put(fmt.Sprint("churn", i%100), size, straightToDisk); i%10 == 0 {
			r.put(fmt.Sprint("survivor", i), 100, straightToDisk)
		}
	}
	r.wantAll()
	r.reopen()
	r.wantAll()
}

func TestChurnAtHalfFullWritesUnderThreeBytesForOne(t *testing.T) {
	const limit, size, count = 32 << 20, 4096, 4096
	r := newRig(t, blockd.Options{Disk: limit})
	random := rand.New(rand.NewPCG(1, 1))
	churn := func(puts int) {
		for range puts {
			r.put(fmt.Sprint("block", random.IntN(count)), size)
		}
	}
	r.putMany("block", count, size)
	churn(2 * count)
	before := r.Stats().DiskWritten
	churn(4 * count)
	cost := float64(r.Stats().DiskWritten-before) / (4 * count * size)
	if t.Logf("%.2f bytes written for each byte put", cost); cost > 3 || cost < 0.5 {
		t.Fail()
	}
	r.wantAll()
}

// churnACache puts ten disks' worth of blocks while it keeps reading a few.
func churnACache(r *rig, size int) {
	limit := r.options.Disk
	perDisk := int(limit) / size
	hot := perDisk / 20
	r.putMany("hot", hot, size)
	cold := make([]byte, size)
	for i := range 10 * perDisk {
		r.must(r.Put(r.t.Context(), fmt.Sprint("cold", i), cold))
		if i%4 == 0 {
			r.must(r.View(r.t.Context(), fmt.Sprint("hot", i/4%hot), func([]byte) error { return nil }))
		}
		if s := r.Stats(); s.DiskAllocated > limit || s.Evicted > 0 && i < (perDisk*85/100-hot) {
			r.t.Fatalf("after %d blocks of the %d that fit: %d evictions, and %d bytes allocated", i+hot, perDisk, s.Evicted, s.DiskAllocated)
		}
	}
	for id := range r.held {
		r.must(r.read(id))
	}
	if _, err := r.Stat(r.t.Context(), fmt.Sprint("cold", perDisk)); err == nil {
		r.t.Error("a block that was never read has outlasted nine disks")
	}
}

func TestHotBlocksSurviveTenDisksOfChurn(t *testing.T) {
	churnACache(newRig(t, blockd.Options{Disk: 16 << 20, EvictWhenFull: true, Memory: 128 << 10}, segmentsOf(128<<10)), 12<<10)
}

func TestExpirySurvivesARestart(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{})
		r.put("short", 1000, blockd.Durable())
		r.put("short", 1000, blockd.WithTTL(time.Minute))
		r.put("long", 1000, blockd.WithTTL(time.Hour))
		r.put("lasting", 1000)
		r.reopen()
		r.wantAll()
		r.must(r.Close())
		time.Sleep(2 * time.Minute)
		r.open()
		r.wantLost("short")
		time.Sleep(time.Hour)
		if s := r.Stats(); s.Blocks != 1 || s.DiskUsed > 1200 {
			t.Errorf("with no call made, %d blocks take %d bytes", s.Blocks, s.DiskUsed)
		}
		r.wantLost("long")
	})
}

func TestChangedSettingsTakeEffectOnAnExistingDirectory(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{Disk: 64 << 20})
		r.putMany("block", 2000, 10_000)
		r.options.Disk = 8 << 20
		r.reopen()
		time.Sleep(10 * time.Second)
		r.wantError(r.tryPut("more", 10_000), blockd.ErrDiskFull)
		r.wantAll() // a lower limit alone drops nothing

		r.options.EvictWhenFull = true
		r.reopen()
		time.Sleep(10 * time.Second)
		if allocated := r.allocated(); allocated > r.options.Disk {
			t.Errorf("%d bytes are still allocated", allocated)
		}
		if r.survey(); len(r.held) < 400 {
			t.Errorf("only %d blocks are left", len(r.held))
		}
		r.put("more", 10_000)

		r.options.Disk, r.options.EvictWhenFull = 64<<20, false
		r.reopen()
		r.putMany("again", 2000, 10_000)
		r.wantAll()
	})
}
