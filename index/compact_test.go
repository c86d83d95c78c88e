package index

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/blockd/blockd/internal/invariants"
	"github.com/blockd/blockd/internal/kernelpage"
)

// A census counts ids by their length.
type census map[int]int

// allowance is what the package promises for the ids, apart from its constant.
func (c census) allowance() (bytes int64) {
	for length, n := range c {
		if n > 0 {
			bytes += int64(n*(64+length) + 2*kernelpage.Size + int(3*math.Sqrt(float64(n)))*(atID+length))
		}
	}
	return bytes
}

// checkSize leaves idle pages out, so that its constant can be small.
func checkSize(t *testing.T, ix *Index, ids census) {
	t.Helper()
	stats := ix.mem.Stats()
	if most := ids.allowance() + 1<<20 + 16*int64(kernelpage.Size); stats.InUse > most {
		t.Errorf("%d blocks keep %d bytes in use, want at most %d", ix.Len(), stats.InUse, most)
	}
	if most := ids.allowance() + 8<<20; stats.Resident > most {
		t.Errorf("%d blocks keep %d bytes resident, want at most %d", ix.Len(), stats.Resident, most)
	}
}

// thinOut puts n ids of each length in turn, and deletes 31 of each 32.
func thinOut(t *testing.T, ix *Index, n int, lengths ...int) census {
	kept := census{}
	for _, length := range lengths {
		for i := range n {
			put(t, ix, numbered(i, length, false), Block{})
		}
		for i := range n {
			if i%32 != 0 {
				remove(t, ix, numbered(i, length, false))
			}
		}
		kept[length] = (n + 31) / 32
	}
	return kept
}

func TestSizeFollowsDeletesWithLargePages(t *testing.T) {
	defer func(size int) { kernelpage.Size = size }(kernelpage.Size)
	kernelpage.Size = 64 << 10
	ix := open(t)
	checkSize(t, ix, thinOut(t, ix, 20_000, 900, 300, 12))
}

// Short ids with expiries leave the least room for sparse tables and nodes.
func TestNoPatternOfDeletesPassesTheBound(t *testing.T) {
	n := 300_000
	if invariants.Enabled {
		n = 30_000
	}
	ix := open(t)
	if err := ix.Load(func() error {
		for i := range n {
			put(t, ix, numbered(i, 8, false), Block{Expiry: int64(1 + i)})
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	// Every other leaf is left with one id, and then the rest with under half of theirs.
	for _, doomed := range []func(leaf, place int) bool{
		func(leaf, place int) bool { return leaf%2 == 0 && place > 0 },
		func(leaf, place int) bool { return leaf%2 == 1 && place >= minFill },
	} {
		for i := range n {
			if doomed(i/nodeFill, i%nodeFill) {
				remove(t, ix, numbered(i, 8, false))
			}
			if i%1000 == 0 {
				live := ix.mem.Stats().Allocated - int64(shelfBytes+ix.pool.vacantBytes)
				if live > int64(ix.Len()*(64+8)+numShards*4*groupBytes) {
					t.Fatalf("%d bytes for each of %d blocks", live/int64(ix.Len()), ix.Len())
				}
			}
		}
		checkSize(t, ix, census{8: ix.Len()})
		checkTree(t, &ix.tree, ix.tree.root, ix.tree.level)
	}
}

func TestLockedEntriesMoveWhenUnlocked(t *testing.T) {
	const n, length = 6400, 1000
	ix := open(t)
	var held []Writer
	for i := range n {
		put(t, ix, numbered(i, length, false), Block{Size: int64(i)})
		if i%32 == 0 {
			held = append(held, lock(t, ix, numbered(i, length, false)))
		}
	}
	for i := range n {
		if i%32 != 0 {
			remove(t, ix, numbered(i, length, false))
		}
	}
	for i, w := range held {
		if b, _ := w.Block(); b.Size != int64(32*i) || w.ID() != numbered(32*i, length, false) {
			t.Fatalf("Writer %d has lost its entry", i)
		}
		w.Unlock()
	}
	checkSize(t, ix, census{length: len(held)})
}

// A tenant changes ids of its own, in waves, and knows what each should hold.
type tenant struct {
	ix    *Index
	rng   *rand.Rand
	name  string
	model map[string]Block
}

// wave puts ids of a few lengths, and then deletes most of all that it has.
func (w *tenant) wave(t *testing.T, n int) {
	lengths := []int{200, 16 + w.rng.IntN(1000), 16 + w.rng.IntN(50)}
	for range n {
		id := fmt.Sprintf("%s%08x", w.name, w.rng.Uint32())
		id += strings.Repeat("-", lengths[w.rng.IntN(len(lengths))]-len(id))
		w.model[id] = randomBlock(w.rng)
		put(t, w.ix, id, w.model[id])
	}
	oneIn := 2 << w.rng.IntN(5)
	for _, item := range w.ix.Scan(nil, w.name, "", math.MaxInt) {
		if got, _ := w.ix.Get(item.ID); got != w.model[item.ID] || item.Block != got {
			t.Errorf("%q has %+v, want %+v", item.ID, got, w.model[item.ID])
			return
		}
		if w.rng.IntN(oneIn) > 0 {
			remove(t, w.ix, item.ID)
			delete(w.model, item.ID)
		}
	}
}

// visit reaches a block that is never deleted by its id and by its copy.
func visit(t *testing.T, ix *Index, id string, c *Copy) error {
	if b, ok := ix.Pin(id, nil); !ok || b.Copy != c {
		return errors.New("a block has lost its copy")
	}
	w, ok, err := ix.LockOwner(t.Context(), c)
	if !ok {
		return errors.Join(errors.New("a copy has lost its owner"), err)
	}
	defer w.Unlock()
	if w.ID() != id || c.Unpin() {
		return errors.New("a copy has the wrong owner, or has lost a pin")
	}
	return nil
}

func TestEntriesMoveUnderReadersWritersAndPins(t *testing.T) {
	rng, ix, copies := seeded(t), open(t), newCopies(t, 300)
	ix.pace = shortPace
	n := 4000
	if invariants.Enabled {
		n = 1500
	}
	// The lasting blocks lie among others, which go while they are visited.
	lasting := func(i int) string { return numbered(i*20, 200, false) }
	for i := range 20 * len(copies) {
		put(t, ix, numbered(i, 200, false), Block{})
	}
	homes := map[*Copy]ref{}
	for i, c := range copies {
		put(t, ix, lasting(i), Block{Copy: c})
		homes[c] = c.owner()
	}

	var visitors, writers sync.WaitGroup
	var done atomic.Bool
	for range 2 {
		rng := rand.New(rand.NewPCG(rng.Uint64(), 0))
		visitors.Go(func() {
			for !done.Load() {
				i := rng.IntN(len(copies))
				if err := visit(t, ix, lasting(i), copies[i]); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	writers.Go(func() {
		for i := range 20 * len(copies) {
			if i%20 != 0 {
				remove(t, ix, numbered(i, 200, false))
			}
		}
	})
	tenants := make([]tenant, 3)
	for i := range tenants {
		tenants[i] = tenant{ix, rand.New(rand.NewPCG(rng.Uint64(), 0)), fmt.Sprint(i, "/"), map[string]Block{}}
		writers.Go(func() {
			for range 5 {
				tenants[i].wave(t, n)
			}
		})
	}
	writers.Wait()
	done.Store(true)
	visitors.Wait()

	model, ids, moved := map[string]Block{}, census{200: len(copies)}, 0
	for i, c := range copies {
		if model[lasting(i)] = (Block{Copy: c}); c.owner() != homes[c] {
			moved++
		}
		if c.Pinned() {
			t.Fatal("a pin leaked")
		}
	}
	for _, w := range tenants {
		for id, b := range w.model {
			model[id] = b
			ids[len(id)]++
		}
	}
	if moved == 0 || len(ix.pool.leaving) > 0 {
		t.Errorf("%d lasting blocks have moved, and %d slots still have to", moved, len(ix.pool.leaving))
	}
	checkScans(t, rng, ix, model)
	checkSize(t, ix, ids)
	expiring := len(model) - len(copies)
	if got := len(removeExpired(ix, never)); got != expiring {
		t.Errorf("%d blocks expired, want %d", got, expiring)
	}
}
