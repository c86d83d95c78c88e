package cluster

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/blockd/blockd/internal/journal"
)

// Nodes miss notes at random, and etcd is left at any earlier state. Whatever a surviving
// node has last heard must win, and no version may go without a witness against it.
func TestEvidenceIsWeighedAsTheHistoryWent(t *testing.T) {
	for seed := range uint64(20_000) {
		random := rand.New(rand.NewPCG(seed, 0))
		ev := &evidence{id: "a", testimony: []testimony{{node: 1}, {node: 2}, {node: 3}}}
		var current, lastHeard entry
		for revision := int64(1); revision <= int64(1+random.IntN(6)); revision++ {
			next := entry{}
			if !current.exists() || random.IntN(3) > 0 { // generations say nothing of the order
				first := random.Int64N(3)
				next = entry{id: "a", generation: 1 + random.Uint64N(1<<40), want: 2, holders: []int64{1 + first, 1 + (first+1)%3}, revision: revision}
			}
			note := journal.Note{ID: "a", Stamp: journal.At(0, revision), Generation: next.generation, Retired: current.generation}
			if next.exists() {
				note.Entry = next.encode()
			}
			for i := range ev.testimony {
				h := &ev.testimony[i]
				if next.heldBy(h.node) {
					h.Replicas = append(h.Replicas, journal.Replica{Generation: next.generation, Written: uint64(revision)})
				}
				if (next.heldBy(h.node) || current.heldBy(h.node)) && random.IntN(4) > 0 {
					h.Note, lastHeard = note, next
					h.Replicas = slices.DeleteFunc(h.Replicas, func(r journal.Replica) bool { return r.Generation == note.Retired })
				}
			}
			if current = next; next.exists() && random.IntN(4) == 0 {
				ev.listed, ev.listedAt, lastHeard = next, note.Stamp, next
			}
		}
		heardOf := ev.listed.exists() || slices.ContainsFunc(ev.testimony, func(t testimony) bool { return t.Note.Stamp != 0 })
		f := ev.weigh(2)
		if heardOf && f.entry.generation != lastHeard.generation {
			t.Fatalf("seed %d: got %+v, want %+v", seed, f.entry, lastHeard)
		}
		kept := append([]entry{f.entry}, f.doubtful...)
		if current.exists() && !slices.ContainsFunc(kept, func(e entry) bool {
			return e.generation == current.generation && sameMembers(e.holders, current.holders)
		}) {
			t.Fatalf("seed %d: the latest version, %+v, is not among %+v", seed, current, kept)
		}
	}
}

func TestASnapshotFromBeforeARecoveryDoesNotUndoIt(t *testing.T) {
	recovered := entry{id: "a", generation: 1, want: 1, holders: []int64{1}, born: journal.At(0, 10)}
	holding := journal.Holding{
		Note:     journal.Note{ID: "a", Stamp: journal.At(1, 5), Generation: 1, Entry: recovered.encode()},
		Replicas: []journal.Replica{{Generation: 1}},
	}
	givenUp := entry{id: "a", generation: 2, want: 1, holders: []int64{2}}
	ev := &evidence{id: "a", testimony: []testimony{{1, holding}}, listed: givenUp, listedAt: journal.At(0, 20)}
	if f := ev.weigh(1); f.entry.generation != recovered.generation {
		t.Errorf("%+v", f)
	}
}
