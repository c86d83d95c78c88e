package index

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/blockd/blockd/arena"
	"github.com/blockd/blockd/internal/invariants"
)

// numbered returns the ith of a series of distinct ids of the given length, in
// order or scattered.
func numbered(i, length int, scattered bool) string {
	if scattered {
		i *= 0x9e3779b1 // odd, so no two collide
	}
	return fmt.Sprintf("%s%08x", strings.Repeat("p", length-8), uint32(i))
}

func heapBytes() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestFootprint(t *testing.T) {
	n := 200_000
	if invariants.Enabled {
		n = 40_000
	}
	for _, length := range []int{12, 100} {
		for _, scattered := range []bool{false, true} {
			t.Run(fmt.Sprintf("length=%d/scattered=%t", length, scattered), func(t *testing.T) {
				ix := open(t)
				heap := heapBytes()
				var worst float64
				for i := range n {
					put(t, ix, numbered(i, length, scattered), Block{})
					if i >= n/2 && i%1000 == 0 {
						if i >= n*2/3 {
							orderAll(ix)
						}
						worst = max(worst, float64(ix.mem.Stats().Allocated-int64(shelfBytes))/float64(i)-float64(length))
					}
				}
				t.Logf("at most %.1f bytes for each block besides its id; %+v", worst, ix.mem.Stats())
				if worst > 60 || ix.Footprint() > int64(n*(60+length)+idleBytes) {
					t.Errorf("%.1f bytes for each block besides its id, %d in all", worst, ix.Footprint())
				}
				// Checked builds keep memory or its shadow on the heap.
				if grew := heapBytes() - heap; !invariants.Enabled && grew > 64<<10 {
					t.Errorf("the heap grew by %d bytes", grew)
				}

				full := ix.mem.Stats().InUse
				for i := range n {
					remove(t, ix, numbered(i, length, scattered))
					put(t, ix, numbered(n+i, length, scattered), Block{})
				}
				if got := ix.mem.Stats().InUse; got > full+full/10 {
					t.Errorf("replacing every id took the index from %d to %d bytes", full, got)
				}
				for i := range n {
					remove(t, ix, numbered(n+i, length, scattered))
				}
				if got := ix.Footprint(); got > idleBytes+1<<20 {
					t.Errorf("an emptied index keeps %d bytes", got)
				}
			})
		}
	}
}

func TestRunningOutOfMemoryLosesNothing(t *testing.T) {
	ix := open(t)
	ix.pace = shortPace
	var stored, refusedLocks int
	for i := range 60_000 {
		if i%500 == 0 {
			ix.mem.SetLimit(int64(shelfBytes + i*20 + 1))
		}
		id := numbered(i, 12, true)
		w, err := ix.Lock(t.Context(), id)
		if err != nil {
			refusedLocks++
			continue
		}
		if err = w.Set(Block{}); err == nil {
			stored++
		}
		w.Unlock()
		if _, ok := ix.Get(id); ok != (err == nil) {
			t.Fatalf("present %t after Set returned %v", ok, err)
		}
	}
	if stored == 0 || refusedLocks == 0 {
		t.Fatalf("%d stored and %d locks refused; want some of each", stored, refusedLocks)
	}
	checkTree(t, &ix.tree, ix.tree.root, ix.tree.level)
	if got := len(ix.Scan(nil, "", "", stored+1)); got != stored {
		t.Errorf("%d ids listed, want %d", got, stored)
	}
}

// Whether a Set or its Lock is the first to lack memory depends on the ids' hashes, which differ
// from one index to the next. So this test takes the memory away between the two.
func TestASetWithoutMemoryChangesNothing(t *testing.T) {
	ix := open(t)
	w, err := ix.Lock(t.Context(), "id")
	if err != nil {
		t.Fatal(err)
	}
	defer w.Unlock()
	ix.mem.SetLimit(ix.mem.Stats().InUse)
	var taken []arena.Span
	for {
		span, err := ix.mem.Alloc(minBacklog * refBytes)
		if err != nil {
			break
		}
		taken = append(taken, span)
	}

	if err := w.Set(Block{}); !errors.Is(err, arena.ErrFull) {
		t.Errorf("Set without memory: %v, want %v", err, arena.ErrFull)
	}
	if _, ok := ix.Get("id"); ok || ix.Len() != 0 {
		t.Errorf("after a refused Set: present %t, %d blocks", ok, ix.Len())
	}

	for _, span := range taken {
		ix.mem.Free(span)
	}
	ix.mem.SetLimit(1 << 30)
	if err := w.Set(Block{}); err != nil {
		t.Fatal(err)
	}
	if got := ix.Scan(nil, "", "", 2); len(got) != 1 {
		t.Errorf("listed %v, want the one id", got)
	}
}
