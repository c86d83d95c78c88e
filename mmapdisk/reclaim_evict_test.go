package mmapdisk

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/blockd/blockd/internal/testkit/faultfs"
	"github.com/blockd/blockd/internal/vfs"
)

func TestEvictionLeavesWhatTheOwnerKeeps(t *testing.T) {
	for _, size := range []int{3000, 100 << 10} {
		synctest.Test(t, func(t *testing.T) {
			const limit = 4 << 20
			k := openKeeper(t, Options{Limit: limit, Evict: true, Env: vfs.Env{OpenDir: faultfs.New().OpenDir}}, t.TempDir())
			var kept int
			var err error
			for ; err == nil; kept++ {
				for i := 0; i < 4 && err == nil; i++ {
					err = k.put(fmt.Sprint(kept, "/", i), noise(0, size))
				}
				if err == nil {
					err = k.put(fmt.Sprint("kept", kept), noise(uint64(kept), size))
				}
			}
			kept--
			if !isFull(err) || kept*size < limit*3/4 {
				t.Fatalf("after keeping %d bytes: %v", kept*size, err)
			}
			for i := range kept {
				k.want(fmt.Sprint("kept", i), noise(uint64(i), size))
			}

			for k.put(fmt.Sprint("kept", kept), noise(0, size)) == nil {
				kept++
			}
			time.Sleep(time.Minute)
			written := k.Stats().Written
			time.Sleep(time.Minute)
			if k.Stats().Written != written {
				t.Error("a disk with nothing to evict keeps copying")
			}
		})
	}
}

func TestNothingIsEvictedIfAnotherHasJustMadeRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const blocks = 10
		k := openKeeper(t, Options{Limit: 4 << 20, Evict: true, Env: vfs.Env{OpenDir: faultfs.New().OpenDir}}, t.TempDir())
		for i := range blocks {
			check(t, k.put(fmt.Sprint(i), noise(0, 100<<10)))
		}
		time.Sleep(time.Minute)

		var tries int
		check(t, k.reclaimer.reclaimUntil(t.Context(), need{bytes: 1}, func() error {
			if tries++; tries > 1 {
				return nil
			}
			k.delete("5")
			synctest.Wait() // The background removes its file before the reclaimer hears that the disk was full.
			return ErrFull
		}))
		if left := len(k.ids()); left != blocks-1 {
			t.Errorf("%d blocks are left, want %d", left, blocks-1)
		}
	})
}
