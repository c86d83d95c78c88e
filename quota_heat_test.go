package blockd_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/blockd/blockd"
)

func (r *rig) glance(id string) error {
	return r.View(r.t.Context(), id, func([]byte) error { return nil })
}

func TestBlocksThatAreReadOutlastAScanOfTheirQuota(t *testing.T) {
	for _, blocks := range []int{20, 1000} {
		for level := range blockd.DiskOnly + 1 {
			r := newRig(t, blockd.Options{Quotas: []blockd.Quota{{Prefix: "q/", Size: int64(blocks), Evict: true}}})
			hot := blocks / 2
			for i := range hot {
				r.put(fmt.Sprint("q/hot/", i), 1, blockd.WithLevel(level))
			}
			if level != blockd.MemoryOnly {
				r.reopen()
			}
			for i := range 3 * hot {
				r.must(r.read(fmt.Sprint("q/hot/", i%hot)))
			}
			scan := func(name string, n int) (hotLeft int) {
				for i := range n {
					r.put(fmt.Sprint("q/", name, i), 1)
				}
				return len(r.ids("q/hot/"))
			}
			if left := scan("short", 2*blocks); left != hot {
				t.Errorf("%v: a scan of twice the quota has left %d of %d", level, left, hot)
			}
			if left := scan("long", 6*blocks); left != 0 {
				t.Errorf("%v: %d blocks that are no longer read have stayed", level, left)
			}
		}
	}
}

func TestANewBlockHasTimeToBeReadInAQuotaOfHotOnes(t *testing.T) {
	const blocks, lag = 400, 20
	r := newRig(t, blockd.Options{Quotas: []blockd.Quota{{Prefix: "q/", Size: blocks, Evict: true}}})
	for i := range 4 * blocks {
		r.put(fmt.Sprint("q/", i), 1)
		for range 3 {
			r.must(r.glance(fmt.Sprint("q/", max(i-lag, 0))))
		}
	}
}

func TestReadersCannotKeepAQuotaFromEvicting(t *testing.T) {
	r := newRig(t, quotaOf(1, true))
	ctx, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop()
	readers.Go(func() {
		for ctx.Err() == nil { // The puts keep time moving.
			_, _, _ = r.glance("q/0"), r.glance("q/1"), r.Put(ctx, "outside", nil)
		}
	})
	for i := range 2000 {
		r.put(fmt.Sprint("q/", i%2), lot)
	}
	r.wantIDs("q/", "q/1")
}

// BenchmarkQuota reports the cost of a put into a full quota, and the hit rate of a skewed load.
func BenchmarkQuota(b *testing.B) {
	const blocks, size = 50_000, 100
	data := make([]byte, size)
	open := func(b *testing.B, room int64) *rig {
		options := blockd.Options{Memory: 1 << 30}
		if room > 0 {
			options.Quotas = []blockd.Quota{{Prefix: "q/", Size: room, Evict: true}}
		}
		return newRig(b, options, realFiles)
	}
	for name, room := range map[string]int64{"none": 0, "roomy": 1 << 40, "full": blocks * size} {
		b.Run(name, func(b *testing.B) {
			r := open(b, room)
			for b.Loop() {
				if err := r.Put(b.Context(), fmt.Sprint("q/", rand.Uint64()), data); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	b.Run("skewed", func(b *testing.B) {
		r, hits := open(b, blocks*size), 0
		ids := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.01, 10, 20*blocks)
		for b.Loop() {
			id := fmt.Sprint("q/", ids.Uint64())
			if err := r.glance(id); errors.Is(err, blockd.ErrNotFound) {
				r.must(r.Put(b.Context(), id, data))
			} else {
				hits++
			}
		}
		b.ReportMetric(float64(hits)/float64(b.N), "hits/op")
	})
}
