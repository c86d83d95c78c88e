//go:build system

package blockd_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/vfs"
)

func TestRandomReadsEndAScan(t *testing.T) {
	const blocks, size, reads = 64 << 10, 4 << 10, 1000
	r := newColdRig(t, blockd.Options{})
	r.putMany("", blocks, size)
	r.reopen()
	r.evict()
	rng := rand.New(rand.NewPCG(1, 2))
	const scanned = blocks / 16
	fetched := fetchedBy(t, func() {
		for i := range scanned {
			r.must(r.read(fmt.Sprint(i)))
		}
		for range reads {
			r.must(r.read(fmt.Sprint(rng.IntN(blocks))))
		}
	})
	if most := (scanned+3*reads)*size + 48<<20; fetched > most {
		t.Errorf("fetched %d bytes, want at most %d", fetched, most)
	}
}

func TestAStrayPageDoesNotStopAPreload(t *testing.T) {
	dir, err := vfs.OpenDir(t.TempDir(), false)
	blocktest.Must(t, err)
	defer dir.Close()
	f, err := dir.Create("file")
	blocktest.Must(t, err)
	defer f.Close()
	blocktest.Must(t, f.WriteAt(0, make([]byte, 2*vfs.Stride)))
	blocktest.Must(t, f.Sync())
	f.Uncache()
	_, err = f.ReadAt(make([]byte, 1), 0)
	blocktest.Must(t, err)
	clean := fetchedBy(t, func() { f.Preload(vfs.Stride) })
	if strayed := fetchedBy(t, func() { f.Preload(0) }); strayed < clean {
		t.Errorf("a preload fetched %d bytes with the first page cached, and %d with none", strayed, clean)
	}
}
