package evict_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"go.uber.org/goleak"

	"github.com/blockd/blockd/evict"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const blockSize = 4096

type block struct {
	evict.Node
	key              uint64
	size             int64
	history          evict.History
	stored, inMemory bool
	pinned           bool
}

// blockOf relies on the node being a block's first field.
func blockOf(n *evict.Node) *block { return (*block)(unsafe.Pointer(n)) }

func unpinned(n *evict.Node) bool { return !blockOf(n).pinned }

func newPolicy(t testing.TB, budget int64) *evict.Policy {
	t.Helper()
	p, err := evict.New(evict.Options{Budget: budget})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p
}

// A cache drives a policy as a store does, with blocks of one size.
type cache struct {
	*evict.Policy
	disk    bool // victims are spilled, not dropped
	room    int
	blocks  map[int]*block
	victims []evict.Victim

	hits, diskReads, reloads int
}

func newCache(t testing.TB, room int, disk bool) *cache {
	return &cache{Policy: newPolicy(t, int64(room)*blockSize), disk: disk, room: room, blocks: map[int]*block{}}
}

func (c *cache) block(id int) *block {
	if c.blocks[id] == nil {
		c.blocks[id] = &block{key: uint64(id)}
	}
	return c.blocks[id]
}

// use reads a block, or puts it if it is nowhere.
func (c *cache) use(id int) {
	b := c.block(id)
	if b.inMemory {
		c.hits++
		c.Touch(&b.Node)
		return
	}
	if b.stored {
		var reload bool
		c.diskReads++
		if b.history, reload = c.Miss(blockSize, b.history); !reload {
			return
		}
		c.reloads++
	}
	if c.room == 0 {
		c.evict(1)
	}
	c.room--
	b.inMemory, b.stored = true, c.disk
	c.Add(&b.Node, b.key, blockSize, b.history)
}

func (c *cache) evict(blocks int64) {
	c.victims = c.Victims(slices.Grow(c.victims[:0], int(blocks)), blocks*blockSize, unpinned)
	for _, v := range c.victims {
		out := blockOf(v.Node)
		out.inMemory = false
		if c.disk {
			out.history = v.History
		} else {
			c.Remember(out.key, v.History)
		}
		c.room++
	}
}

// run makes n uses, and returns the percentages of hits among them and of
// reloads among the disk reads.
func (c *cache) run(n int, id func(i int) int) (hits, reloads float64) {
	c.hits, c.diskReads, c.reloads = 0, 0, 0
	for i := range n {
		c.use(id(i))
	}
	return 100 * float64(c.hits) / float64(n), 100 * float64(c.reloads) / float64(max(c.diskReads, 1))
}

func inOrder(i int) int { return i }

func zipf(rng *rand.Rand, n int, exponent float64) func() int {
	sums, total := make([]float64, n), 0.0
	for i := range sums {
		total += math.Pow(float64(i+1), -exponent)
		sums[i] = total
	}
	return func() int {
		i, _ := slices.BinarySearch(sums, rng.Float64()*total)
		return i
	}
}

func TestHitRatios(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	popular := zipf(rng, 10_000, 0.9)
	for _, w := range []struct {
		name             string
		id               func(i int) int
		dropped, spilled float64 // the least hit ratios; LRU gets 54, 92, 0 and 0
	}{
		{"shift", func(i int) int { return i/20_000*10_000 + popular() }, 53, 51},
		{"jump", func(i int) int { return i/10_000*800 + rng.IntN(800) }, 90, 90},
		{"loop", func(i int) int { return i % 1500 }, 55, 60},
		{"new loop", func(i int) int { return i/15_000*1500 + i%1500 }, 40, 45},
	} {
		for disk, want := range map[bool]float64{false: w.dropped, true: w.spilled} {
			if hits, _ := newCache(t, 1000, disk).run(60_000, w.id); hits < want {
				t.Errorf("%s, disk %t: %.1f%% hits, want %v%%", w.name, disk, hits, want)
			}
		}
	}
}

func TestScanLeavesTheWorkingSet(t *testing.T) {
	c := newCache(t, 1000, false)
	working := func(i int) int { return i % 500 }
	c.run(2000, working)
	c.run(20_000, func(i int) int { return 500 + i })
	if hits, _ := c.run(500, working); hits != 100 {
		t.Errorf("%.1f%% of the working set is left", hits)
	}
}

// A store evicts ahead of need, at times two batches at once.
func TestUnevenEvictionsLeaveTheWorkingSet(t *testing.T) {
	c := newCache(t, 1000, false)
	working := func(i int) int { return i % 1000 }
	c.run(4000, working)
	rng := rand.New(rand.NewPCG(1, 2))
	c.run(5000, func(i int) int {
		if c.room == 0 {
			c.evict(8 << rng.IntN(2))
		}
		return 1000 + i
	})
	var left int
	for id := range 1000 {
		if c.block(id).inMemory {
			left++
		}
	}
	if left < 800 {
		t.Errorf("a scan has left %d blocks of the working set", left)
	}
}

func TestFutileReloadsAreRare(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for _, room := range []int{64, 1000, 8000} {
		for name, id := range map[string]func(int) int{
			"random": func(int) int { return rng.IntN(4 * room) },
			"loop":   func(i int) int { return i % (4 * room) },
			"random beside a hot set": func(i int) int {
				return rng.IntN([]int{room / 4, 4 * room}[i%2])
			},
		} {
			c := newCache(t, room, true)
			c.run(4*room, inOrder)
			c.run(12*room, id) // until reloads have matched those new blocks
			if _, reloads := c.run(60_000, id); reloads > 5 {
				t.Errorf("%s with room for %d: %.1f%% of disk reads were reloaded", name, room, reloads)
			}
		}
	}
}

func TestReloadsKeepPaceWithNewBlocks(t *testing.T) {
	rng := rand.New(rand.NewPCG(7, 8))
	c := newCache(t, 1000, true)
	random := func(int) int { return rng.IntN(4000) }
	c.run(4000, inOrder)
	c.run(20_000, random)
	c.run(200, func(i int) int { return 4000 + i })
	if c.run(1000, random); c.reloads < 200 || c.reloads > 240 {
		t.Errorf("200 new blocks were followed by %d reloads", c.reloads)
	}
}

func TestBlockReadOftenComesBack(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	c := newCache(t, 1000, true)
	c.run(4000, inOrder)
	for id := 2000; id < 2100; id++ {
		for range 3 {
			c.run(100, func(int) int { return rng.IntN(4000) })
			c.use(id)
		}
		if !c.block(id).inMemory {
			t.Fatalf("block %d is on disk after three reads", id)
		}
	}
}

func TestEmptyMemoryFillsOnSecondReads(t *testing.T) {
	c := newCache(t, 1000, true)
	for id := range 700 {
		c.block(id).stored = true
	}
	for pass, want := range []float64{0, 100} {
		if _, reloads := c.run(700, inOrder); reloads != want {
			t.Errorf("pass %d: %.1f%% reloaded, want %v%%", pass, reloads, want)
		}
	}
}

func TestBlockThatWouldFlushMemoryStaysOnDisk(t *testing.T) {
	c := newCache(t, 100, true)
	c.run(100, inOrder)
	var h evict.History
	for range 1000 {
		var reload bool
		if h, reload = c.Miss(60*blockSize, h); reload {
			t.Fatal("a block of more than half the budget was to be reloaded")
		}
	}
}
