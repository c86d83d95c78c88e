package daemon

import (
	"context"
	"math"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/internal/cgroup"
)

const (
	// allowance is what the process may use beyond its Memory.
	allowance = 64 << 20
	// heapLimit is the runtime's share of that. Blocks lie outside the runtime's view,
	// so it does not depend on Memory. The rest is slack, because the limit is soft.
	heapLimit = 40 << 20
	// gcPercent lets garbage use that share: at the default of 100, a heap of a
	// few megabytes would be collected every thousand requests.
	gcPercent = 400
	// tightLimit is the most that the runtime can have within the promise. It takes
	// hundreds of connections with everything on to need that much.
	tightLimit = 52 << 20
	// headroom is for the runtime's own tables, and a little garbage.
	headroom = 12 << 20
	// quietTicks is for how many seconds a raised limit stands without a collection.
	quietTicks = 2
)

// limitHeap keeps the runtime within heapLimit until ctx ends, unless the
// environment has settings of its own.
//
// The promise covers 256 connections. Thousands need more than the limit, and
// the collector would then run without pause to no effect. So the limit gives
// way to what is really alive, as far as the cgroup has room beside the store. The
// argument memory is the store's budget. Half of what was paid for processors is added
// to the limit, and the other half to the slack.
func limitHeap(ctx context.Context, memory *atomic.Int64, paid int64) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	cgroupLimit, limited := cgroup.MemoryLimit()
	tick := time.Tick(time.Second)
	var (
		before int64 // what was alive a tick ago
		seen   uint64
	)
	for quiet := 0; ; quiet++ {
		alive, cycles := readHeap()
		if cycles != seen {
			seen, quiet = cycles, 0
		}
		limit := limitFor(min(alive, before) - paid/2) // one collection can take a burst of garbage for alive
		before = alive
		ceiling := int64(math.MaxInt64)
		if limited {
			ceiling = max(cgroupLimit-memory.Load(), heapLimit/2)
		}
		debug.SetMemoryLimit(min(limit+paid/2, ceiling))
		// Only a collection shows that a crowd has left, and an idle daemon starts none.
		if limit > heapLimit && quiet >= quietTicks {
			debug.FreeOSMemory()
		}
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

// readHeap returns the bytes of stacks and of what the last collection found alive,
// and the number of collections.
func readHeap() (alive int64, cycles uint64) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/gc/cycles/total:gc-cycles"},
	}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() + samples[1].Value.Uint64()), samples[2].Value.Uint64()
}

// limitFor returns the limit that suits what is alive.
func limitFor(alive int64) int64 {
	if alive > allowance { // the promise is lost anyway
		return alive + alive/2 + headroom
	}
	return min(max(alive+headroom, heapLimit), tightLimit)
}
