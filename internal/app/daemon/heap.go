package daemon

import (
	"cmp"
	"context"
	"math"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/blockd/blockd/internal/cgroup"
)

const (
	// heapLimit is the runtime's share of the 64 MiB that the process may use
	// beyond its Memory. Blocks lie outside the runtime's view, so it does not
	// depend on Memory. The rest is slack, because the limit is soft.
	heapLimit = 40 << 20
	// gcPercent lets garbage use that share: at the default of 100, a heap of a
	// few megabytes would be collected every thousand requests.
	gcPercent = 400
)

// limitHeap keeps the runtime within heapLimit until ctx ends, unless the
// environment has settings of its own.
//
// The promise covers 256 connections. Thousands need more than the limit, and
// the collector would then run without pause to no effect. So the limit gives
// way to what is really alive, as far as the cgroup has room beside the store. The
// argument memory is the store's budget, or zero for its default.
func limitHeap(ctx context.Context, memory int64) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	ceiling := int64(math.MaxInt64)
	if limit, ok := cgroup.MemoryLimit(); ok {
		ceiling = max(limit-cmp.Or(memory, limit/4), heapLimit/2)
	}
	inUse := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	tick := time.Tick(time.Second)
	for {
		metrics.Read(inUse)
		alive := int64(inUse[0].Value.Uint64() + inUse[1].Value.Uint64())
		debug.SetMemoryLimit(min(max(heapLimit, alive+alive/2+heapLimit/5), ceiling))
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}
