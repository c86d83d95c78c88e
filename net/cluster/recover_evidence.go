package cluster

import (
	"cmp"
	"slices"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/journal"
)

// The evidence on an id is what the nodes have of it, and what etcd has.
type evidence struct {
	id        string
	testimony []testimony
	listed    entry // etcd's, which may be missing
	listedAt  journal.Stamp
}

type testimony struct {
	node int64
	journal.Holding
}

// A finding is what a recovery makes of an id.
type finding struct {
	entry entry // missing if the id is to have no block
	// doubtful are other versions, of which nothing shows that they are older.
	doubtful []entry
	// missing says that the latest version should have lasted, and that no node has it.
	missing bool
}

// weigh gives an id its latest version that anybody has noted. It never gives it an earlier
// one instead. A version that nobody has noted is taken only if there is no better word, and
// is to have so many replicas.
func (ev *evidence) weigh(replicas int) (f finding) {
	latest, latestAt, isListed := ev.listed, ev.listedAt, true
	for _, t := range ev.testimony {
		if t.Note.Stamp > latestAt {
			latest, latestAt, isListed = entryIn(t.Note), t.Note.Stamp, false
		}
	}
	for _, version := range ev.versions(replicas) {
		switch {
		case version.generation == latest.generation:
			f.entry = latest
			if f.entry.holders = version.holders; sameMembers(version.holders, latest.holders) {
				f.entry.holders = latest.holders
			}
		case version.visible() && !ev.superseded(version.generation):
			f.doubtful = append(f.doubtful, version)
		}
	}
	if !f.entry.exists() && isListed {
		// Without journals, a version that has replaced a snapshot's is known only by its replicas.
		unnoted := slices.DeleteFunc(slices.Clone(f.doubtful), func(e entry) bool { return ev.notedAt(e.generation) != 0 })
		if len(unnoted) > 0 {
			f.entry = slices.MaxFunc(unnoted, ev.guessOrder)
			f.doubtful = slices.DeleteFunc(f.doubtful, func(e entry) bool { return e.generation == f.entry.generation })
		}
	}
	f.missing = !f.entry.exists() && latest.visible() && latest.level != blockd.MemoryOnly
	if !f.entry.visible() {
		f.entry = entry{}
	}
	return f
}

func sameMembers(a, b []int64) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(x int64) bool { return !slices.Contains(b, x) })
}

// versions returns an entry for each generation that has a replica, with the nodes that have one.
func (ev *evidence) versions(replicas int) (versions []entry) {
	for _, t := range ev.testimony {
		for _, r := range t.Replicas {
			i := slices.IndexFunc(versions, func(e entry) bool { return e.generation == r.Generation })
			if i < 0 {
				i, versions = len(versions), append(versions, ev.describe(r, replicas))
			}
			versions[i].holders = append(versions[i].holders, t.node)
			if ev.notedAt(r.Generation) == 0 && ev.listed.generation != r.Generation {
				versions[i].want = min(max(replicas, len(versions[i].holders)), blockd.MaxReplicas)
			}
		}
	}
	return versions
}

// describe returns the entry of a replica, without holders.
func (ev *evidence) describe(r journal.Replica, replicas int) entry {
	e := entry{id: ev.id, generation: r.Generation, checksum: r.Checksum, size: r.Size, expiry: r.Expiry, level: r.Level, want: replicas}
	if ev.listed.generation == r.Generation {
		e = ev.listed
	}
	for _, t := range ev.testimony {
		if t.Note.Generation == r.Generation {
			e = entryIn(t.Note)
		}
	}
	e.holders = nil
	return e
}

// notedAt returns the stamp of the latest note that has a generation, or zero.
func (ev *evidence) notedAt(generation uint64) (at journal.Stamp) {
	for _, t := range ev.testimony {
		if t.Note.Generation == generation {
			at = max(at, t.Note.Stamp)
		}
	}
	return at
}

// superseded reports whether a generation is known to have been replaced or deleted. Stamps
// show that only within an era. Nor do they for etcd's own entry, which may have been written
// after etcd was restored, by a node that had not seen what was lost.
func (ev *evidence) superseded(generation uint64) bool {
	at := ev.notedAt(generation)
	follows := func(later journal.Stamp) bool {
		return at != 0 && later > at && later.Era() == at.Era() && generation != ev.listed.generation
	}
	return follows(ev.listedAt) || slices.ContainsFunc(ev.testimony, func(t testimony) bool {
		return t.Note.Retired == generation || follows(t.Note.Stamp)
	})
}

// guessOrder compares two versions that nobody has noted. A node that has both knows
// which reached it later.
func (ev *evidence) guessOrder(a, b entry) int {
	for _, t := range ev.testimony {
		written := func(e entry) uint64 {
			return t.Replicas[slices.IndexFunc(t.Replicas, func(r journal.Replica) bool { return r.Generation == e.generation })].Written
		}
		if t.Has(a.generation) && t.Has(b.generation) {
			return cmp.Compare(written(a), written(b))
		}
	}
	return cmp.Or(cmp.Compare(len(a.holders), len(b.holders)), cmp.Compare(a.generation, b.generation))
}

func (ev *evidence) highestGeneration() uint64 {
	highest := ev.listed.generation
	for _, t := range ev.testimony {
		highest = max(highest, t.Note.Generation, t.Note.Retired)
		for _, r := range t.Replicas {
			highest = max(highest, r.Generation)
		}
	}
	return highest
}
