package evict

const (
	// A block with this many short gaps in a row is read often. Short is half
	// the time in which as many blocks miss as memory holds.
	oftenRun = 2
	// Memory is stale when its coldest block has been idle for this many mean
	// gaps. Random reads leave only e^-4 of all blocks idle for so long.
	staleGaps = 4
)

// Miss records a read that was served from disk, and says whether the block is
// worth bringing back. The caller keeps next in place of h, and passes it to
// [Policy.Add] if it does reload the block. Miss takes no lock.
func (p *Policy) Miss(size int64, h History) (next History, reload bool) {
	blocks, budget := p.blocks.Load(), p.budget.Load()
	now := p.clock.tick(blocks)
	if h == 0 {
		p.pattern.count(blocks)
		return diskRead(now, unknownGap, 0), p.pattern.recent.Load() && size <= budget/2
	}
	gap := since(h.lastUse(), now)
	p.pattern.observe(h, gap, blocks)
	p.split.regret(h, size, budget)

	_, run := h.lastRead()
	run = min(run+1, oftenRun)
	if gap > uint64(blocks)/2+1 {
		run = 0
	}
	next = diskRead(now, gap, run)

	switch {
	case size <= budget-budget/4-p.queued.Load(): // nothing has to make way
		return next, true
	case size > budget/2: // too much has to
		return next, false
	case run == oftenRun, p.pattern.recent.Load():
		return next, true
	}
	idle := now - min(p.coldest.Load(), now)
	if p.pattern.regular.Load() {
		return next, gap < idle
	}
	// A block that is wanted again is a better bet than a new one, and matching
	// them one for one at most doubles the copying that goes on anyway.
	if p.newcomers.Load() > 0 {
		p.newcomers.Add(-1)
		return next, true
	}
	// One gap says nothing about the next, so only a stale block is worth
	// trading for this one.
	mean := p.pattern.meanGap.Load()
	return next, mean > 0 && idle > staleGaps*max(mean, gap)
}
