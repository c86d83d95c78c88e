package blockd_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

// A limited store is sampled throughout its test, which fails if it ever holds
// more than its limit.
type limited struct {
	*blockd.Store
	t *testing.T
}

func openLimited(t *testing.T, options blockd.Options) limited {
	s := limited{blocktest.Open(t, t.TempDir(), options), t}
	var sampler sync.WaitGroup
	sampler.Go(func() {
		for t.Context().Err() == nil && s.withinLimit() {
			time.Sleep(100 * time.Microsecond)
		}
	})
	t.Cleanup(sampler.Wait)
	return s
}

func (s limited) withinLimit() bool {
	stats, arena := s.Stats(), s.ArenaStats()
	ok := max(stats.MemoryUsed, arena.Allocated) <= stats.MemoryLimit && arena.Resident <= stats.MemoryLimit*5/4
	if !ok {
		s.t.Errorf("%d bytes are in use of %d; the arena has %+v", stats.MemoryUsed, stats.MemoryLimit, arena)
	}
	return ok
}

// fill puts count blocks, whose ids are the prefix and a number.
func (s limited) fill(prefix string, count, size int, options ...blockd.PutOption) {
	s.t.Helper()
	data := blocktest.Data(1, size)
	for i := range count {
		id := fmt.Sprint(prefix, i)
		copy(data, id)
		blocktest.Must(s.t, s.Put(s.t.Context(), id, data, options...))
	}
}

// check reads back what fill has put.
func (s limited) check(prefix string, count, size int) {
	s.t.Helper()
	want := blocktest.Data(1, size)
	for i := range count {
		id := fmt.Sprint(prefix, i)
		copy(want, id)
		blocktest.Must(s.t, s.View(s.t.Context(), id, func(got []byte) error {
			if !bytes.Equal(got, want) {
				return fmt.Errorf("%s has the wrong bytes", id)
			}
			return nil
		}))
	}
}

func (s limited) inMemory(prefix string) (bytes int64) {
	for info, err := range s.List(s.t.Context(), prefix) {
		if blocktest.Must(s.t, err); info.Tier == blockd.TierMemory {
			bytes += info.Size
		}
	}
	return bytes
}

func TestTinyBlocksPayForTheirBookkeeping(t *testing.T) {
	const count, idLength = 50_000, 100
	s := openLimited(t, blockd.Options{Memory: 2 << 20})
	prefix := strings.Repeat("x", idLength-5)
	s.fill(prefix, count, 16)
	s.check(prefix, count, 16)
	stats := s.Stats()
	if stats.Blocks != count || stats.MemoryBlocks*100 > stats.MemoryLimit || stats.IndexUsed > count*(64+idLength)+1<<20 {
		t.Errorf("%+v", stats)
	}
}

func TestReadingAndReplacingLeavesNothingBehind(t *testing.T) {
	const memory, unit = 1 << 20, 1 << 10
	s := openLimited(t, blockd.Options{Memory: memory})
	var workers sync.WaitGroup
	for worker := range 8 {
		workers.Go(func() {
			for moved, n := 0, worker; moved < 100*memory/8; n++ {
				// The first byte of a version says what all of it must be.
				id, data := fmt.Sprint(n%12), bytes.Repeat([]byte{byte(n)}, (1+n%256)*unit)
				moved += len(data)
				err := errors.Join(s.Put(t.Context(), id, data), s.View(t.Context(), id, func(b []byte) error {
					if len(b) != (1+int(b[0]))*unit || bytes.Count(b, b[:1]) != len(b) {
						return errors.New("read a mix of versions")
					}
					return nil
				}))
				if err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	workers.Wait()
	for n := range 12 {
		blocktest.Must(t, s.Delete(t.Context(), fmt.Sprint(n)))
	}
	blocktest.Eventually(t, "nothing is in use", func() bool {
		stats := s.Stats()
		return stats.MemoryUsed == 0 && stats.DiskUsed == 0 && stats.Unsaved == 0 && s.ArenaStats().Allocated == 0
	})
}

func TestTheLimitHoldsUnderAShiftingLoad(t *testing.T) {
	s := openLimited(t, blockd.Options{Memory: 4 << 20})
	s.fill("hot/", 900, 4<<10)
	for range 5 {
		s.check("hot/", 900, 4<<10)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 300 {
		s.fill(fmt.Sprint("new/", i, "/"), 3, 1+random.IntN(1<<random.IntN(22)), blockd.WithLevel(blockd.Level(i%2)))
		s.check("hot/", 30, 4<<10)
	}
	s.check("hot/", 900, 4<<10)
}

func TestHolesDoNotKeepALargeBlockOut(t *testing.T) {
	const memory, size, count = 16 << 20, 64 << 10, 250
	s, memoryOnly := openLimited(t, blockd.Options{Memory: memory}), blockd.WithLevel(blockd.MemoryOnly)
	s.fill("small/", count, size, memoryOnly)
	for i := 0; i < count; i += 2 {
		blocktest.Must(t, s.Delete(t.Context(), fmt.Sprint("small/", i)))
	}
	for i := 1; i < count; i += 20 {
		block, err := s.Get(t.Context(), fmt.Sprint("small/", i))
		blocktest.Must(t, err)
		defer block.Close()
	}
	s.fill("large/", 1, memory/4, memoryOnly)
	s.check("large/", 1, memory/4)
	if stats := s.Stats(); stats.Evicted != 0 {
		t.Errorf("%d blocks were evicted, although the holes had room", stats.Evicted)
	}
}

func TestMemoryMovesBetweenSizes(t *testing.T) {
	const memory = 16 << 20
	s := openLimited(t, blockd.Options{Memory: memory})
	for phase, size := range []int{1 << 10, 1 << 20, 1 << 10} {
		// The blocks have to be wanted more than once, or they are taken for a scan.
		prefix, count := fmt.Sprint(phase, "/"), memory/size*7/8
		for round := 0; s.inMemory(prefix) < memory*13/16; round++ {
			if round == 10 {
				t.Fatalf("blocks of %d bytes have only %d bytes of memory", size, s.inMemory(prefix))
			}
			s.fill(prefix, count, size, blockd.WithLevel(blockd.MemoryOnly))
		}
	}
}

func TestABlockThatIsReadOftenComesBackToFullMemory(t *testing.T) {
	for _, size := range []int{256 << 10, 2 << 20} { // by its reader, and in the background
		s := openLimited(t, blockd.Options{Memory: 8 << 20})
		s.fill("wanted/", 1, size)
		for round := 0; s.inMemory("wanted/") > 0; round++ {
			s.fill("other/", 160, 64<<10)
		}
		blocktest.Eventually(t, "it is in memory", func() bool {
			s.check("wanted/", 1, size)
			return s.inMemory("wanted/") > 0
		})
		s.check("wanted/", 1, size)
		s.check("other/", 160, 64<<10)
	}
}

func TestABurstIntoAnEmptyDisk(t *testing.T) {
	const writers, count, size = 4, 500, 64 << 10
	s := openLimited(t, blockd.Options{Memory: 8 << 20, Disk: 256 << 20})
	var burst sync.WaitGroup
	for i := range writers {
		burst.Go(func() { s.fill(fmt.Sprint(i, "/"), count, size) })
	}
	burst.Wait()
	for i := range writers {
		s.check(fmt.Sprint(i, "/"), count, size)
	}
}

func TestALoweredLimitCoversSlabsThatAreMostlyEmpty(t *testing.T) {
	r := newRig(t, blockd.Options{Memory: 16 << 20})
	const count = 16 << 10
	for i := range count {
		r.put(fmt.Sprint(i), 512)
	}
	for i := range count {
		if i%8 != 0 {
			r.delete(fmt.Sprint(i))
		}
	}
	r.must(r.SetMemory(t.Context(), 2<<20))
	limited{r.Store, t}.withinLimit()
	r.wantAll()
}
