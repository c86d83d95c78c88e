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

// A claim is what one source says that the id had at some time.
type claim struct {
	entry entry // missing after a delete
	// Versions are in the order of since, which is the earliest that anybody knows of this one.
	// A repair or a recovery writes an old version's entry again, and that moves only at.
	since, at journal.Stamp
	listed    bool
}

// claims leaves out etcd's if it is from before a recovery, which has had the last word on it.
func (ev *evidence) claims() (claims []claim) {
	outdated := func(t testimony) bool { return t.Note.Stamp.Era() > ev.listedAt.Era() }
	if ev.listed.exists() && !slices.ContainsFunc(ev.testimony, outdated) {
		claims = append(claims, claim{ev.listed, cmp.Or(ev.listed.born, ev.listedAt), ev.listedAt, true})
	}
	for _, t := range ev.testimony {
		if e := entryIn(t.Note); t.Note.Stamp != 0 {
			claims = append(claims, claim{e, cmp.Or(e.born, t.Note.Stamp), t.Note.Stamp, false})
		}
	}
	for i, c := range claims {
		for _, other := range claims {
			if c.entry.exists() && other.entry.generation == c.entry.generation {
				claims[i].since = min(claims[i].since, other.since)
			}
		}
	}
	return claims
}

// weigh gives an id its latest version that anybody has noted. It never gives it an earlier
// one instead. A version that nobody has noted is taken only if there is no better word, and
// is to have so many replicas.
func (ev *evidence) weigh(replicas int) (f finding) {
	claims, last := ev.claims(), claim{listed: true}
	for _, c := range claims {
		if cmp.Or(cmp.Compare(c.since, last.since), cmp.Compare(c.at, last.at)) > 0 {
			last = c
		}
	}
	latest := last.entry
	latest.born = last.since
	for _, version := range ev.versions(replicas) {
		switch {
		case version.generation == latest.generation:
			f.entry = latest
			if f.entry.holders = version.holders; sameMembers(version.holders, latest.holders) {
				f.entry.holders = latest.holders
			}
		case version.visible() && !ev.superseded(version.generation, claims):
			f.doubtful = append(f.doubtful, version)
		}
	}
	if !f.entry.exists() && last.listed {
		// Without journals, a version that has replaced a snapshot's is known only by its replicas.
		unnoted := slices.DeleteFunc(slices.Clone(f.doubtful), func(e entry) bool { return ev.noted(e.generation) })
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
			if !ev.noted(r.Generation) && ev.listed.generation != r.Generation {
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

func (ev *evidence) noted(generation uint64) bool {
	return slices.ContainsFunc(ev.testimony, func(t testimony) bool { return t.Note.Generation == generation })
}

// superseded reports whether a generation is known to have been replaced or deleted. Stamps
// show that only within an era. Nor do they for etcd's own entry, which may have been written
// after etcd was restored, by a node that had not seen what was lost.
func (ev *evidence) superseded(generation uint64, claims []claim) bool {
	if slices.ContainsFunc(ev.testimony, func(t testimony) bool { return t.Note.Retired == generation }) {
		return true
	}
	i := slices.IndexFunc(claims, func(c claim) bool { return c.entry.generation == generation })
	return i >= 0 && generation != ev.listed.generation && slices.ContainsFunc(claims, func(c claim) bool {
		return c.since > claims[i].since && c.since.Era() == claims[i].since.Era()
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
