package index

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"go.uber.org/goleak"

	"github.com/blockd/blockd/arena"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// open returns an index that must have given back all its memory by the end.
func open(t testing.TB) *Index {
	t.Helper()
	ix, err := New()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := ix.Close(); err != nil || ix.Footprint() != 0 {
			t.Errorf("Close: %v, with %d bytes left", err, ix.Footprint())
		}
	})
	return ix
}

// newCopies returns n zeroed copies outside the heap.
func newCopies(t testing.TB, n int) []*Copy {
	t.Helper()
	a, err := arena.New(arena.Options{})
	if err != nil {
		t.Fatal(err)
	}
	const size = int(unsafe.Sizeof(Copy{}))
	span, err := a.Alloc(n * size)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		a.Free(span)
		a.Close()
	})
	clear(span.Bytes())
	copies := make([]*Copy, n)
	for i := range copies {
		copies[i] = pointerTo[Copy](addressOf(&span.Bytes()[i*size]))
	}
	return copies
}

func lock(t testing.TB, ix *Index, id string) Writer {
	w, err := ix.Lock(t.Context(), id)
	if err != nil {
		t.Fatalf("Lock(%q): %v", id, err)
	}
	return w
}

func set(t testing.TB, w Writer, b Block) {
	if err := w.Set(b); err != nil {
		t.Fatalf("Set(%q): %v", w.ID(), err)
	}
}

func put(t testing.TB, ix *Index, id string, b Block) {
	w := lock(t, ix, id)
	set(t, w, b)
	w.Unlock()
}

func remove(t testing.TB, ix *Index, id string) {
	w := lock(t, ix, id)
	w.Delete()
	w.Unlock()
}

func seeded(t testing.TB) *rand.Rand {
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

// randomID favours long shared prefixes, ids that are prefixes of others, and
// the bytes that sort first and last.
func randomID(rng *rand.Rand) string {
	id := []string{"", "a", "rdd/", "rdd/7/", strings.Repeat("x", 200)}[rng.IntN(5)]
	for range 1 + rng.IntN(8) {
		id += []string{"\x00", "a", "b", "/", "\xff"}[rng.IntN(5)]
	}
	return id
}

func randomBlock(rng *rand.Rand) Block {
	return Block{
		Version: rng.Uint64(),
		Size:    rng.Int64N(1 << 48),
		Expiry:  rng.Int64N(1 << 48),
		Disk:    rng.Uint64N(1 << 48),
		Flags:   uint8(rng.Uint32()),
		History: rng.Uint64(),
	}
}

// checkTree verifies every node below r, and returns its least key.
func checkTree(t *testing.T, tr *tree, r ref, level int) ref {
	c := tr.at(r, level)
	first := tr.pool.id(c.keys[0])
	for i, key := range c.keys[:c.count] {
		id := tr.pool.id(key)
		switch {
		case i > 0 && id <= tr.pool.id(c.keys[i-1]):
			t.Fatalf("%q is out of order", id)
		case commonPrefix(first, id) < c.shared || c.hints[i] != hint(id, c.shared):
			t.Fatalf("%q has a stale hint", id)
		case level > 0 && checkTree(t, tr, c.children[i], level-1) != key:
			t.Fatalf("%q is not the least id of its child", id)
		}
	}
	return c.keys[0]
}

func checkScans(t *testing.T, rng *rand.Rand, ix *Index, model map[string]Block) {
	if ix.Len() != len(model) {
		t.Fatalf("Len() = %d, want %d", ix.Len(), len(model))
	}
	if ix.tree.root != noRef {
		checkTree(t, &ix.tree, ix.tree.root, ix.tree.level)
	}
	ids := slices.Sorted(maps.Keys(model))
	prefix, after, limit := "", "", len(ids)+1
	for range 20 {
		want := []Item{{ID: "kept"}}
		for _, id := range ids {
			if len(want) <= limit && id > after && strings.HasPrefix(id, prefix) {
				want = append(want, Item{id, model[id]})
			}
		}
		if got := ix.Scan([]Item{{ID: "kept"}}, prefix, after, limit); !slices.Equal(got, want) {
			t.Fatalf("Scan(%q, %q, %d): %d items differ from the model's %d", prefix, after, limit, len(got), len(want))
		}
		prefix, after, limit = randomID(rng), randomID(rng), rng.IntN(3*scanBatch)
		prefix, after = prefix[:rng.IntN(len(prefix)+1)], after[:rng.IntN(len(after)+1)]
	}
}

// shortPace spreads a test's ids over the backlogs and the tree, during scans too.
var shortPace = pace{backlog: 8, scan: 20}

// orderAll leaves no backlog.
func orderAll(ix *Index) {
	for range ix.Len()/ix.pace.scan + 1 {
		ix.orderBacklogs()
	}
}

func TestRandomCallsMatchModel(t *testing.T) {
	rng, ix, model := seeded(t), open(t), map[string]Block{}
	ix.pace = shortPace
	ids := make([]string, 25000)
	for i := range ids {
		ids[i] = randomID(rng)
	}
	// The share of sets among changes takes the tree to three levels and back.
	for _, setShare := range []int{95, 50, 2, 80} {
		for step := range 40000 {
			id := ids[rng.IntN(len(ids))]
			want, present := model[id]
			if got, ok := ix.Get(id); got != want || ok != present {
				t.Fatalf("Get(%q) = %+v, %t; want %+v, %t", id, got, ok, want, present)
			}
			w := lock(t, ix, id)
			if got, ok := w.Block(); got != want || ok != present || w.ID() != id {
				t.Fatalf("Writer of %q has %q, %+v, %t; want %+v, %t", id, w.ID(), got, ok, want, present)
			}
			for range rng.IntN(3) {
				if rng.IntN(100) < setShare {
					model[id] = randomBlock(rng)
					set(t, w, model[id])
				} else {
					delete(model, id)
					w.Delete()
				}
			}
			w.Unlock()
			if step%10000 == 0 {
				checkScans(t, rng, ix, model)
			}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(model)) {
		remove(t, ix, id)
		if delete(model, id); len(model)%4000 == 0 {
			checkScans(t, rng, ix, model)
		}
	}
	for size, c := range ix.pool.classes {
		if c != (class{}) {
			t.Errorf("an empty index keeps %d slots of %d bytes", c.live, size)
		}
	}
}

func TestLoadOrdersAsInsertsWould(t *testing.T) {
	rng := seeded(t)
	for _, n := range []int{0, 1, nodeFill, nodeFill + 1, 3 * nodeFill * nodeFill} {
		ix, model := open(t), map[string]Block{}
		ix.pace = shortPace
		change := func() {
			if id := randomID(rng); rng.IntN(10) == 0 {
				remove(t, ix, id)
				delete(model, id)
			} else {
				model[id] = randomBlock(rng)
				put(t, ix, id, model[id])
			}
		}
		if err := ix.Load(func() error {
			for len(model) < n {
				change()
			}
			return nil
		}); err != nil {
			t.Fatal(err)
		}
		checkScans(t, rng, ix, model)
		for range n {
			change()
		}
		checkScans(t, rng, ix, model)
		for id := range model {
			remove(t, ix, id)
		}
		checkScans(t, rng, ix, nil)
	}
}

func TestIDLengths(t *testing.T) {
	ix := open(t)
	for n := 1; n <= MaxIDLen; n++ {
		put(t, ix, strings.Repeat("i", n), Block{Size: int64(n)})
	}
	for i, item := range ix.Scan(nil, "", "", MaxIDLen) {
		if len(item.ID) != i+1 || item.Block.Size != int64(i+1) {
			t.Fatalf("item %d has an id of %d bytes and %+v", i, len(item.ID), item.Block)
		}
	}
	for _, n := range []int{0, MaxIDLen + 1} {
		_, err := ix.Lock(t.Context(), strings.Repeat("i", n))
		if err == nil || !strings.Contains(err.Error(), fmt.Sprintf("id of %d bytes", n)) {
			t.Errorf("Lock of %d bytes: %v", n, err)
		}
	}
}
