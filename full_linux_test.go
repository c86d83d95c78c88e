//go:build system

package blockd_test

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

const smallDisk = 300 << 20

// onSmallDisks runs a test with a store on real filesystems of 300 MiB. It needs root.
func onSmallDisks(t *testing.T, kinds []string, test func(*rig)) {
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			test(newRig(t, blockd.Options{Memory: 32 << 20}, storeIn(newFilesystem(t, kind, smallDisk))))
		})
	}
}

func TestARealFilesystemFillsAndEmpties(t *testing.T) {
	for _, size := range []int{20_000, 2 << 20} {
		onSmallDisks(t, []string{"tmpfs", "ext4"}, func(r *rig) { r.useFullDisk(smallDisk, size) })
	}
}

func TestXFSAndBtrfsFillAndEmptyAtFullScale(t *testing.T) {
	for _, size := range []int{20_000, 2 << 20} {
		onSmallDisks(t, []string{"xfs", "btrfs"}, func(r *rig) { r.useFullDisk(smallDisk, size) })
	}
}

func TestAnotherProgramFillsARealFilesystem(t *testing.T) {
	onSmallDisks(t, []string{"tmpfs", "ext4", "xfs", "btrfs"}, func(r *rig) {
		for i := range 200 {
			r.put(fmt.Sprint("early", i), []int{1000, 30_000, 1 << 20}[i%3])
		}
		hog, err := os.Create(filepath.Join(r.dir, "..", "hog"))
		r.must(err)
		fillUp := func() {
			for _, n := range []int{1 << 20, 4096, 1} {
				for err = nil; err == nil; {
					_, err = hog.Write(make([]byte, n))
				}
				r.wantError(err, syscall.ENOSPC)
			}
		}
		fillUp()
		r.fill("late", 100_000)
		r.wantAll()
		r.must(r.Close())
		fillUp()
		r.open()
		r.wantAll()
		r.delete("early1")
		r.sync()

		r.must(hog.Close())
		r.must(os.Remove(hog.Name()))
		blocktest.Eventually(r.t, "the filesystem has room", func() bool { // btrfs frees space only as it commits
			return inUse(r.t, r.dir) < smallDisk/2
		})
		r.putWithin(10*time.Second, "resumed", 10<<20)
		r.reopen()
		r.wantAll()
	})
}

func TestHotBlocksSurviveTenDisksOfChurnAtFullScale(t *testing.T) {
	churnACache(newRig(t, blockd.Options{Disk: 1 << 30, EvictWhenFull: true, Memory: 16 << 20}), 256<<10)
}
