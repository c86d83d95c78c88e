package evict

import "sync/atomic"

// A clock counts the uses that were not hits. Hits only read it, and read a
// coarse copy on a cache line of its own, which changes a few hundred times
// while memory turns over once.
type clock struct {
	_      cacheLine
	coarse atomic.Uint64
	_      cacheLine
	exact  atomic.Uint64
	_      cacheLine
}

type cacheLine [64]byte

const stepsPerTurnover = 256

func (c *clock) now() uint64 { return c.coarse.Load() }

// tick counts a use in a memory that holds so many blocks, and returns the time.
func (c *clock) tick(blocks int64) uint64 {
	exact, coarse := c.exact.Add(1), c.coarse.Load()
	if exact <= coarse+uint64(blocks)/stepsPerTurnover {
		return coarse
	}
	if c.coarse.CompareAndSwap(coarse, exact) {
		return exact
	}
	return coarse
}
