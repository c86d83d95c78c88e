package evict

import (
	"math"
	"sync/atomic"
)

// minSample is the least number of disk reads behind a verdict.
const minSample = 256

// A pattern tells whether the past of a block on disk says anything about its
// future. If reads are random it does not, and a reload only trades one block
// for another as good. Random reads have exponentially distributed gaps, and
// the pattern looks for two departures from that. Its counts are not read at
// one instant, which adds a little noise and saves a lock.
type pattern struct {
	reads   atomic.Int64 // from disk
	quick   atomic.Int64 // of those, followed by another use within the horizon
	slow    atomic.Int64 // all other gaps
	slowSum atomic.Int64 // their total length
	pairs   atomic.Int64 // gaps that followed a known gap
	steady  atomic.Int64 // of those, within a quarter of it
	_       cacheLine

	// The latest verdict.
	recent  atomic.Bool   // what was just read is soon read again
	regular atomic.Bool   // a block's gaps repeat, as in a loop
	meanGap atomic.Uint64 // 0 until known
	_       cacheLine
}

// horizon is how soon a use must follow a disk read to count as quick.
func horizon(blocks int64) uint64 { return uint64(blocks)/16 + 1 }

// observe records a disk read that came gap after the use in h.
func (p *pattern) observe(h History, gap uint64, blocks int64) {
	if h.departure() == readOnDisk && gap <= horizon(blocks) {
		p.quick.Add(1)
	} else {
		p.slow.Add(1)
		p.slowSum.Add(int64(gap))
	}
	if last, _ := h.lastRead(); last != unknownGap {
		p.pairs.Add(1)
		if 4*max(last, gap) <= 5*min(last, gap) {
			p.steady.Add(1)
		}
	}
	p.count(blocks)
}

// firstHit records the first use of a reloaded block. Without it, reloading
// would hide the very reads that justify it.
func (p *pattern) firstHit(gap uint64, blocks int64) {
	if gap <= horizon(blocks) {
		p.quick.Add(1)
	}
}

// count records a disk read. Now and then it renews the verdict and halves the
// counts, so that they follow the workload.
func (p *pattern) count(blocks int64) {
	reads := p.reads.Add(1)
	if reads < max(minSample, int64(horizon(blocks))) {
		return
	}
	if !p.reads.CompareAndSwap(reads, reads/2) { // a later read renews the verdict
		return
	}
	quick, slow, slowSum := halve(&p.quick), halve(&p.slow), halve(&p.slowSum)
	pairs, steady := halve(&p.pairs), halve(&p.steady)
	mean := slowSum / max(slow, 1)
	p.meanGap.Store(uint64(mean))
	// A verdict that stands needs less support than a new one, or it would flicker.
	chance := float64(reads) * float64(horizon(blocks)) / (mean + 1)
	p.recent.Store(beyondChance(quick, chance) || p.recent.Load() && quick > 1.2*chance+math.Sqrt(chance+1))
	// Two exponential gaps are within a quarter of each other one time in nine.
	p.regular.Store(beyondChance(steady, pairs/9))
}

// halve returns a count's value from before.
func halve(count *atomic.Int64) float64 {
	n := count.Load()
	count.Add(n/2 - n)
	return float64(n)
}

// beyondChance reports whether a count is half as large again as expected, with
// three standard deviations to spare.
func beyondChance(count, expected float64) bool {
	return count > 1.5*expected+3*math.Sqrt(expected+1)
}
