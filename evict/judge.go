package evict

import (
	"sync/atomic"

	"github.com/dgraph-io/ristretto/v2"

	"github.com/blockd/blockd/internal/lockorder"
)

const (
	usesPerBatch     = 64
	countersPerBlock = 32
	maxCounters      = 1 << 19 // 2.2 MiB
)

// A judge says which of two blocks was used more. It is a ristretto cache that
// holds nothing between contests and is kept for its frequency sketch. Its methods
// need the policy's lock, except for prefers, which waits for ristretto's goroutine.
type judge struct {
	// mu is held for a contest. The cache changes only under both locks, which keeps
	// its Close apart from other calls, as ristretto demands.
	mu       lockorder.Mutex
	cache    *ristretto.Cache[uint64, struct{}] // nil until the first contest
	counters int64
	rejected atomic.Uint64 // the last key refused, set by ristretto's goroutine
	retired  bool
}

// count records uses of a key. Ristretto drops them when it falls behind.
func (j *judge) count(key uint64, uses int) {
	if j.cache == nil {
		return
	}
	for range uses {
		j.cache.Get(mix(key))
	}
}

// prepare reports whether the judge has counts fit for a memory that holds so many
// blocks. If not, it starts to keep them.
func (j *judge) prepare(blocks int64) bool {
	if j.retired {
		return false
	}
	if want := powerOfTwo(blocks*countersPerBlock, 1<<10, maxCounters); want > j.counters {
		j.start(want, usesPerBatch)
		return false
	}
	return true
}

// prefers reports whether candidate was used strictly more than incumbent.
//
// Ristretto exports no counts, so the two are made to compete for a cache with
// room for one: it refuses the second only if the first has the higher count.
func (j *judge) prefers(candidate, incumbent uint64) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.cache == nil || candidate == incumbent {
		return false
	}
	candidate, incumbent = mix(candidate), mix(incumbent)
	j.rejected.Store(candidate)
	j.cache.Set(candidate, struct{}{}, 1)
	j.cache.Set(incumbent, struct{}{}, 1)
	j.cache.Del(candidate)
	j.cache.Del(incumbent)
	j.cache.Wait()
	return j.rejected.Load() == incumbent
}

// start begins afresh, since a sketch cannot be resized.
func (j *judge) start(counters, batch int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.cache.Close()
	cache, err := ristretto.NewCache(&ristretto.Config[uint64, struct{}]{
		NumCounters:        counters,
		MaxCost:            1,
		BufferItems:        batch,
		IgnoreInternalCost: true,
		OnReject:           func(item *ristretto.Item[struct{}]) { j.rejected.Store(item.Key) },
	})
	if err != nil {
		panic("evict: ristretto refused a constant configuration: " + err.Error())
	}
	j.cache, j.counters = cache, counters
}

// retire stops ristretto's goroutines. From then on incumbents keep their place.
func (j *judge) retire() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.cache.Close()
	j.cache, j.retired = nil, true
}
