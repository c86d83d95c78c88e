package arena

import (
	"fmt"
	"slices"
)

// This file is the page heap: it picks runs across regions and enforces the
// limit. Everything in it needs Arena.mu.

func (a *Arena) fits(pages int) bool {
	return a.stats.InUse+int64(pages)<<pageShift <= a.limit
}

// takePages marks a run of n pages as used and returns its first.
func (a *Arena) takePages(n int) (*region, int, error) {
	// At best, both ends of the run lie in kernel pages that are in use already.
	if !a.fits(n - 2*(a.grain-1)) {
		return nil, 0, ErrFull
	}
	if n == 1 && len(a.spares) > 0 {
		r, page := a.takeSpare()
		return r, page, nil
	}
	r, page, err := a.findPages(n)
	if err != nil {
		return nil, 0, err
	}
	_, claimed := r.claim(page, n)
	if claimed > 0 && !a.fits(claimed) {
		return nil, 0, ErrFull
	}
	a.stats.InUse += int64(claimed) << pageShift
	a.stats.Resident += int64(r.use(page, n)) << pageShift
	// Nobody has touched the run yet, so the excess is only on paper.
	a.shrinkTo(a.limit)
	if n == 1 {
		a.gatherSpares(r, page+1)
	}
	return r, page, nil
}

func (a *Arena) findPages(n int) (*region, int, error) {
	align := 1
	if n%a.grain == 0 || a.grain%n == 0 { // such a run straddles no more kernel pages than it must
		align = min(n, a.grain)
	}
	for _, r := range a.regions {
		if page, ok := r.warm.findAligned(n, align); ok {
			return r, page, nil
		}
	}
	if len(a.spares) > 0 {
		a.returnSpares()
		return a.findPages(n)
	}
	var reserved int64
	for _, r := range a.regions {
		if page, ok := r.free.findAligned(n, align); ok {
			return r, page, nil
		}
		reserved += int64(len(r.mem))
	}
	// Doubling keeps the regions few enough to search one by one.
	r, err := a.grow(n, min(reserved, maxSize))
	return r, 0, err
}

func (a *Arena) putPages(r *region, page, n int) {
	if n == 1 && a.keepSpare(r, page) {
		return
	}
	a.stats.InUse -= int64(r.vacate(page, n)) << pageShift
	a.shrinkTo(a.limit)
}

// grow adds a region of at least the given pages, and of wish bytes if the
// kernel allows: a cap on address space or strict overcommit may not.
func (a *Arena) grow(pages int, wish int64) (*region, error) {
	need := chunksFor(pages)
	for chunks := max(need, chunksFor(int(wish>>pageShift))); ; chunks = max(need, chunks/2) {
		r, err := newRegion(chunks, a.grain)
		if err == nil {
			r.setHuge(a.wantsHuge())
			a.regions = append(a.regions, r)
			return r, nil
		}
		if chunks == need {
			return nil, fmt.Errorf("arena: map %d bytes: %w", chunks*chunkPages<<pageShift, err)
		}
	}
}

// shrinkTo gives back idle pages until at most target bytes are resident or none
// is left. It starts from the end, which first fit is least likely to reuse.
func (a *Arena) shrinkTo(target int64) {
	if a.stats.Resident <= target {
		return
	}
	target = max(target, 0)
	a.returnSpares()
	for _, r := range slices.Backward(a.regions) {
		for a.stats.Resident > target && r.idle.longest() > 0 {
			excess := pagesFor(int(a.stats.Resident - target))
			a.stats.Resident -= int64(r.release(excess)) << pageShift
		}
	}
}
