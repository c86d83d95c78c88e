package daemon

import (
	"cmp"
	"runtime"

	"github.com/blockd/blockd/internal/cgroup"
)

// Each processor that runs Go code has its own partly filled spans, stacks, pooled
// buffers and a thread, and makes garbage while a collection runs. The allowance is
// fixed, so the processors of a big host are paid for out of Memory.
const (
	// freeProcessors fit into the allowance.
	freeProcessors = 4
	// processorCost is what each further one takes from the store's budget. It keeps
	// about a quarter of that, and the rest is for its garbage.
	processorCost = 1 << 20
	// memoryPerProcessor bounds their number, so that the store loses at most a 64th.
	memoryPerProcessor = 64 * processorCost
)

// fitProcessors keeps the runtime to the processors that the store's budget can pay for,
// and takes their cost out of it.
func (c *Config) fitProcessors() (cost int64) {
	memory, available := cmp.Or(c.Store.Memory, cgroup.Available()/4), runtime.GOMAXPROCS(0)
	processors, cost := affordable(available, memory)
	if available > freeProcessors { // setting it ends the runtime's own adjustments
		runtime.GOMAXPROCS(processors)
	}
	if processors < available {
		c.Store.Logger.Info("more processors would need more --memory", "used", processors, "available", available)
	}
	c.Store.Memory = memory - cost
	return cost
}

// affordable returns how many of the available processors a daemon with this much memory
// uses, and what they take from it.
func affordable(available int, memory int64) (processors int, cost int64) {
	paid := max(min(int64(available-freeProcessors), memory/memoryPerProcessor), 0)
	return min(available, freeProcessors+int(paid)), paid * processorCost
}
