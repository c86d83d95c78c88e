package index

import (
	"maps"
	"slices"
	"testing"
)

// removeExpired deletes what has expired, and returns the ids in order.
func removeExpired(ix *Index, now int64) (ids []string) {
	for w := range ix.Expired(now) {
		ids = append(ids, w.ID())
		w.Delete()
		w.Unlock()
	}
	slices.Sort(ids)
	return ids
}

func TestExpiryMatchesModel(t *testing.T) {
	rng, ix, model := seeded(t), open(t), map[string]int64{}
	for now := int64(0); now < 1500; now += 1 + rng.Int64N(100) {
		for range max(1000-now, 0) * 8 {
			switch id := randomID(rng); rng.IntN(8) {
			case 0:
				remove(t, ix, id)
				delete(model, id)
			case 1:
				put(t, ix, id, Block{})
				delete(model, id)
			default:
				model[id] = now + 1 + rng.Int64N(400)
				put(t, ix, id, Block{Expiry: model[id]})
			}
		}
		var want []string
		next := int64(never)
		for _, id := range slices.Sorted(maps.Keys(model)) {
			if next = min(next, model[id]); model[id] <= now {
				want = append(want, id)
				delete(model, id)
			}
		}
		if got := ix.NextExpiry(); got != next {
			t.Fatalf("NextExpiry() = %d, want %d", got, next)
		}
		if got := removeExpired(ix, now); !slices.Equal(got, want) {
			t.Fatalf("at %d, %d blocks expired, which differ from the model's %d", now, len(got), len(want))
		}
	}
	if got := removeExpired(ix, never); len(got) != len(model) || ix.NextExpiry() != never {
		t.Errorf("%d blocks expired in the end, want %d; the next is at %d", len(got), len(model), ix.NextExpiry())
	}
}

func TestExpiredPassesOverLockedIDs(t *testing.T) {
	const n = 5000
	ix := open(t)
	for i := range n {
		put(t, ix, numbered(i, 12, false), Block{Expiry: 5})
	}
	for w := range ix.Expired(5) { // Leaving early must unlock the rest of the section.
		w.Unlock()
		break
	}
	held := lock(t, ix, numbered(7, 12, false))
	if got := len(removeExpired(ix, 5)); got != n-1 || ix.NextExpiry() != 5 {
		t.Errorf("%d blocks expired, want %d; the next is at %d", got, n-1, ix.NextExpiry())
	}
	held.Unlock()
	if got := len(removeExpired(ix, 5)); got != 1 {
		t.Errorf("%d blocks expired after the unlock, want 1", got)
	}
}

// The other blocks are given expiries behind the index's back, so a search that
// looks at one of them yields it.
func TestExpiredLooksOnlyAtNeighbours(t *testing.T) {
	const n = 50_000
	ix := open(t)
	for i := range n {
		put(t, ix, numbered(i, 12, false), Block{Expiry: int64(100 + i)})
	}
	put(t, ix, "due", Block{Expiry: 5})
	ix.tree.ascend("", func(r ref) bool {
		ix.pool.entry(r).setWord(atExpiry, 5)
		return true
	})
	if got := len(removeExpired(ix, 5)); got == 0 || got > groupSlots<<sectionShift {
		t.Errorf("the search for one expired block looked at %d", got)
	}
}

func TestExpiryNeedsNoMemory(t *testing.T) {
	const n = 5000
	ix := open(t)
	for i := range n {
		put(t, ix, numbered(i, 12, false), Block{})
	}
	for i := range ix.shards {
		if ix.shards[i].table.expiries.minTree != nil {
			t.Fatal("blocks without an expiry pay for it")
		}
	}
	ix.mem.SetLimit(1)
	for i := range n {
		put(t, ix, numbered(i, 12, false), Block{Expiry: int64(1 + i)})
	}
	if got := len(removeExpired(ix, n/2)); got != n/2 || ix.NextExpiry() != n/2+1 {
		t.Errorf("%d blocks expired, want %d; the next is at %d", got, n/2, ix.NextExpiry())
	}
}
