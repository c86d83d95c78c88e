package arena

import "github.com/blockd/blockd/internal/invariants"

// This file keeps single pages at hand, because most requests to the page heap are for
// one, and each change to it summarizes two bitmaps. A spare page is warm to the caller,
// and used to its region. Everything here needs Arena.mu.

const (
	maxSpares = 1024
	// spareRun is how many neighbouring warm pages become spares at a time.
	spareRun = 32
)

type sparePage struct {
	region *region
	page   int
}

// keepSpare makes a used page a spare, unless it should go back to its region.
func (a *Arena) keepSpare(r *region, page int) bool {
	if a.grain > 1 || len(a.spares) == maxSpares || a.closed || a.stats.Resident > a.limit {
		return false
	}
	if invariants.Enabled {
		r.poisonPages(page, 1)
	}
	a.spares = append(a.spares, sparePage{r, page})
	a.stats.InUse -= pageSize
	return true
}

// takeSpare makes the latest spare, which is the likeliest to be in a cache, a used page.
func (a *Arena) takeSpare() (*region, int) {
	s := a.spares[len(a.spares)-1]
	a.spares = a.spares[:len(a.spares)-1]
	if invariants.Enabled {
		s.region.checkPages(s.page, 1)
	}
	a.stats.InUse += pageSize
	return s.region, s.page
}

// gatherSpares takes the run that starts at a page, if all of it is warm. It needs there
// to be no spares.
func (a *Arena) gatherSpares(r *region, page int) {
	if a.grain > 1 || a.stats.Resident > a.limit || page+spareRun > len(r.slabs) || !r.warm.hasAll(page, page+spareRun) {
		return
	}
	r.use(page, spareRun)
	a.stats.InUse += spareRun * pageSize
	for i := spareRun - 1; i >= 0; i-- {
		a.keepSpare(r, page+i)
	}
}

// returnSpares gives all spares back to their regions.
func (a *Arena) returnSpares() {
	for len(a.spares) > 0 {
		r, page := a.takeSpare()
		a.stats.InUse -= int64(r.vacate(page, 1)) << pageShift
	}
}
