package blockd_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/kernelpage"
)

func TestLargeKernelPagesCostNoBlocks(t *testing.T) {
	defer func(size int) { kernelpage.Size = size }(kernelpage.Size)
	kernelpage.Size = 64 << 10
	const memory = 16 << 20
	r := newRig(t, blockd.Options{Memory: memory})
	rng := rand.New(rand.NewPCG(1, 1))

	// Blocks of all sizes come and go, and fill 60% of the budget.
	var ids []string
	var used int
	for i := range 3000 {
		id, size := fmt.Sprint(i), 1+rng.IntN(1<<(6+rng.IntN(14)))
		for used+size > memory*6/10 {
			n := rng.IntN(len(ids))
			used -= r.held[ids[n]].size
			r.delete(ids[n])
			ids[n], ids = ids[len(ids)-1], ids[:len(ids)-1]
		}
		r.put(id, size, blockd.WithLevel(blockd.MemoryOnly))
		ids, used = append(ids, id), used+size
		if stats := r.Stats(); stats.Evicted > 0 {
			t.Fatalf("%d blocks were dropped with %d bytes in use", stats.Evicted, stats.MemoryUsed)
		}
		if stats := r.ArenaStats(); stats.Resident > memory*5/4 {
			t.Fatalf("the arena has %+v", stats)
		}
	}
	r.wantAll()
}
