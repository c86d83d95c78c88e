package blockd_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/blockd/blockd"
)

// wantAligned checks where every block of 512 bytes or more starts, and that there are no
// other bytes than were put.
func (r *rig) wantAligned(ownFileFrom int) {
	r.t.Helper()
	r.wantAll()
	for id := range r.held {
		r.must(r.View(r.t.Context(), id, func(b []byte) error {
			info, err := r.Stat(r.t.Context(), id)
			want := uintptr(1)
			switch {
			case len(b) >= ownFileFrom && info.Level == blockd.DiskOnly:
				want = 4096
			case len(b) >= 512:
				want = 64
			}
			if at := uintptr(unsafe.Pointer(unsafe.SliceData(b))); at%want != 0 {
				return fmt.Errorf("%d bytes in tier %s start at %#x", len(b), info.Tier, at)
			}
			return err
		}))
	}
}

func TestBlocksStartOnCacheLinesAndPages(t *testing.T) {
	for _, compression := range []blockd.Compression{"", blockd.CompressionS2} { // These blocks do not shrink.
		inFakeTime(t, func(t *testing.T) {
			r := newRig(t, blockd.Options{Memory: 256 << 10, Compression: compression}, segmentsOf(128<<10))
			random := rand.New(rand.NewPCG(1, 2))
			var ids []string
			for i := range 400 {
				id := fmt.Sprint(i, strings.Repeat("x", random.IntN(70)))
				size := 500 + random.IntN(16<<random.IntN(12))
				level := blockd.WithLevel([]blockd.Level{blockd.MemoryAndDisk, blockd.DiskOnly}[i%2])
				ids = append(ids, id)
				if i%3 > 0 {
					r.put(id, size, level)
					continue
				}
				r.held[id] = recipe{uint64(i), size}
				r.must(r.upload(id, r.held[id].bytes(), level))
			}
			const ownFileFrom = 20 << 10
			r.wantAligned(ownFileFrom)

			r.sync()
			r.kill()
			r.open()
			r.wantAligned(ownFileFrom)

			time.Sleep(time.Minute)
			if n := r.Stats().Compactions; n > 0 {
				t.Errorf("padding passed for garbage in %d segments", n)
			}
			for i, id := range ids {
				if i%3 > 0 {
					r.delete(id)
				}
			}
			time.Sleep(time.Minute)
			if r.Stats().Compactions == 0 {
				t.Error("nothing was compacted")
			}
			r.reopen()
			r.wantAligned(ownFileFrom)
		})
	}
}
