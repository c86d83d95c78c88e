package cluster

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
)

// A Policy places replicas. It must be safe for concurrent use.
type Policy interface {
	// Rank returns the candidates in the order in which they are to be tried, for a
	// block that the holders have or are about to get. It may reorder the slice, and
	// leave some out. The size is zero if it is not known yet.
	Rank(candidates, holders []Member, size int64) []Member
}

// Random returns a policy that picks each node in proportion to its free space.
func Random() Policy { return random{} }

type random struct{}

func (random) Rank(candidates, _ []Member, size int64) []Member {
	return arrange(candidates, draw(candidates, size))
}

// A runner is a candidate's place in a ranking.
type runner struct {
	index, round int
	time         float64
}

// draw orders the candidates by a race of exponential times, in which each wins in
// proportion to its rate. A node that looks full is ranked last and not left out,
// since it may evict.
func draw(candidates []Member, size int64) []runner {
	race := make([]runner, len(candidates))
	for i := range candidates {
		race[i] = runner{index: i, time: rand.ExpFloat64() / max(float64(candidates[i].DiskFree-size), 1e-9)}
	}
	slices.SortFunc(race, func(a, b runner) int { return cmp.Compare(a.time, b.time) })
	return race
}

func arrange(candidates []Member, race []runner) []Member {
	ranked := make([]Member, len(race))
	for i, r := range race {
		ranked[i] = candidates[r.index]
	}
	return ranked
}

// SpreadZones returns a policy that gives no zone a second replica before each that
// has room has one, and so on. Within that rule it is [Random].
func SpreadZones() Policy { return spreadZones{} }

type spreadZones struct{}

func (spreadZones) Rank(candidates, holders []Member, size int64) []Member {
	inZone := map[string]int{}
	for _, m := range holders {
		inZone[m.Zone]++
	}
	race := draw(candidates, size)
	for i := range race {
		m := &candidates[race[i].index]
		race[i].round = inZone[m.Zone]
		inZone[m.Zone]++
		if m.DiskFree <= size {
			race[i].round = math.MaxInt
		}
	}
	slices.SortStableFunc(race, func(a, b runner) int { return cmp.Compare(a.round, b.round) })
	return arrange(candidates, race)
}

// rank lists the nodes that could take another replica of e.
func (n *Node) rank(r *roster, e entry, holders []Member) []Member {
	return n.options.Policy.Rank(slices.DeleteFunc(slices.Clone(r.members), func(m Member) bool {
		return !e.fits(m) || slices.ContainsFunc(holders, func(h Member) bool { return h.number == m.number })
	}), holders, e.size)
}

// fits reports whether a replica may stay on a node.
func (e entry) fits(m Member) bool { return m.accepts() && (m.Lasting || e.placement != onLasting) }
