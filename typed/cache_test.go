package typed_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/typed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	memoryOnly = blockd.WithLevel(blockd.MemoryOnly)
	diskOnly   = blockd.WithLevel(blockd.DiskOnly)
	errCodec   = errors.New("cannot be encoded")
)

// spy is the codec of strings. It counts its calls, fails on the value "fail" and
// panics on "panic".
type spy struct {
	typed.Codec[string]
	encodes, decodes atomic.Int64
	beforeEncode     func(value string)
}

func (s *spy) Encode(w io.Writer, value string) error {
	if s.encodes.Add(1); s.beforeEncode != nil {
		s.beforeEncode(value)
	}
	switch value {
	case "fail":
		return errCodec
	case "panic":
		panic(errCodec)
	}
	return s.Codec.Encode(w, value)
}

func (s *spy) Decode(r io.Reader, size int64) (string, error) {
	s.decodes.Add(1)
	return s.Codec.Decode(r, size)
}

// A fixture is a store with caches of strings.
type fixture struct {
	t       *testing.T
	ctx     context.Context
	dir     string
	options blockd.Options
	store   *blockd.Store
	codec   *spy
	cache   *typed.Cache[string]
	seqs    *typed.SeqCache[string]
}

const heapMemory = 256 << 10

func newFixture(t *testing.T, options blockd.Options) *fixture {
	options.Memory, options.HeapMemory = 1<<20, heapMemory
	f := &fixture{t: t, ctx: t.Context(), dir: t.TempDir(), options: options}
	f.open()
	return f
}

func (f *fixture) open() {
	f.store, f.codec = blocktest.Open(f.t, f.dir, f.options), &spy{Codec: typed.String()}
	f.cache, f.seqs = typed.New(f.store, f.codec), typed.NewSeq(f.store, f.codec)
}

func (f *fixture) reopen() {
	f.t.Helper()
	blocktest.Must(f.t, f.store.Close())
	f.heapHolds(0)
	f.open()
}

func (f *fixture) put(id, value string, options ...blockd.PutOption) {
	f.t.Helper()
	blocktest.Must(f.t, f.cache.Put(f.ctx, id, value, options...))
}

func (f *fixture) gives(id, want string) {
	f.t.Helper()
	if got, err := f.cache.Get(f.ctx, id); got != want || err != nil {
		f.t.Errorf("%s is %.40q, %v; want %.40q", id, got, err, want)
	}
}

func (f *fixture) lacks(id string) {
	f.t.Helper()
	_, err := f.cache.Get(f.ctx, id)
	f.fails(err, blockd.ErrNotFound)
}

func (f *fixture) fails(err, want error) {
	f.t.Helper()
	if !errors.Is(err, want) {
		f.t.Errorf("got the error %v, want %v", err, want)
	}
}

func (f *fixture) counted(encodes, decodes int64) {
	f.t.Helper()
	if e, d := f.codec.encodes.Load(), f.codec.decodes.Load(); e != encodes || d != decodes {
		f.t.Errorf("%d encodes and %d decodes, want %d and %d", e, d, encodes, decodes)
	}
}

func (f *fixture) heapHolds(want int64) {
	f.t.Helper()
	if got := f.store.Stats().Heap.Storage; got != want {
		f.t.Errorf("values hold %d bytes of the heap, want %d", got, want)
	}
}

func text(seed, size int) string { return string(blocktest.Data(uint64(seed), size)) }

// flood puts three times as many values as the heap holds.
func (f *fixture) flood(options ...blockd.PutOption) {
	f.t.Helper()
	for i := range 3 * heapMemory / 8192 {
		f.put(fmt.Sprint("flood/", i), text(i, 8192), options...)
	}
}

func TestAValueIsNotEncodedUntilItHasToBe(t *testing.T) {
	f := newFixture(t, blockd.Options{})
	f.put("a", "old")
	f.put("a", "new")
	f.gives("a", "new")
	f.counted(0, 0)
	if s := f.store.Stats(); s.MemoryUsed != 0 || s.Heap.Storage == 0 || s.Blocks != 1 || s.MemoryHits != 1 {
		t.Errorf("the figures are %+v", s)
	}
	if allocs := testing.AllocsPerRun(100, func() { _, _ = f.cache.Get(f.ctx, "a") }); allocs != 0 {
		t.Errorf("a hit allocates %v times", allocs)
	}

	blocktest.Must(t, f.store.Sync(f.ctx))
	blocktest.Must(t, f.store.Sync(f.ctx))
	f.gives("a", "new")
	f.counted(1, 0)
	if s := f.store.Stats(); s.DiskUsed == 0 || s.Unsaved != 0 || s.Blocks != 1 {
		t.Errorf("after Sync the figures are %+v", s)
	}
}

func TestPressureMovesValuesToTheArenaAndOnToDisk(t *testing.T) {
	f := newFixture(t, blockd.Options{})
	const count = 400
	f.put("hot", "hot")
	for i := range count {
		f.put(fmt.Sprint(i), text(i, 10_000))
		f.gives("hot", "hot")
		if s := f.store.Stats().Heap; s.Storage > heapMemory {
			t.Fatalf("the heap budget is %+v", s)
		}
	}
	if s := f.store.Stats(); f.codec.decodes.Load() != 0 || s.MemoryBlocks == 0 || s.Spills == 0 || s.Blocks != count+1 {
		t.Errorf("the hot value was decoded %d times, and the figures are %+v", f.codec.decodes.Load(), s)
	}
	for i := range count {
		f.gives(fmt.Sprint(i), text(i, 10_000))
		decodes := f.codec.decodes.Load()
		if f.gives(fmt.Sprint(i), text(i, 10_000)); f.codec.decodes.Load() != decodes {
			t.Fatalf("value %d was not kept decoded", i)
		}
	}
	if n := f.codec.encodes.Load(); n > count+1 {
		t.Errorf("%d values were encoded %d times", count+1, n)
	}
}

func TestATaskTakesTheHeapFromValues(t *testing.T) {
	f := newFixture(t, blockd.Options{})
	f.flood()
	task := f.store.NewTask("join")
	r, err := task.Reserve(f.ctx, heapMemory/2)
	blocktest.Must(t, err)
	f.fails(r.Grow(f.ctx, heapMemory/4), blockd.ErrNoMemory) // values keep their half
	f.fails(f.store.SetHeapMemory(f.ctx, 1), blockd.ErrNoMemory)
	f.heapHolds(0)
	f.put("late", "late")
	f.gives("late", "late")
	f.gives("flood/95", text(95, 8192))
	f.heapHolds(0)
	r.Release()
	blocktest.Must(t, task.Close())
}

func TestCloseSavesAllButMemoryOnlyValues(t *testing.T) {
	f := newFixture(t, blockd.Options{})
	f.put("kept", "kept")
	f.put("replaced", "old", blockd.Durable())
	f.put("replaced", "new", memoryOnly)
	f.put("volatile", "volatile", memoryOnly)
	old := f.cache
	f.reopen()
	f.gives("kept", "kept")
	f.lacks("replaced")
	f.lacks("volatile")
	_, err := old.Get(f.ctx, "kept")
	f.fails(err, blockd.ErrClosed)
	f.fails(old.Put(f.ctx, "late", ""), blockd.ErrClosed)
}

func TestCloseUnderLoadSavesEveryAcceptedValue(t *testing.T) {
	f := newFixture(t, blockd.Options{})
	var accepted [4]atomic.Int64
	var wg sync.WaitGroup
	for w := range accepted {
		wg.Go(func() {
			for i := 0; ; i++ {
				if err := f.cache.Put(f.ctx, fmt.Sprint(w, "/", i), text(i, 500)); err != nil {
					f.fails(err, blockd.ErrClosed)
					return
				}
				accepted[w].Add(1)
			}
		})
	}
	blocktest.Eventually(t, "values are evicted", func() bool { return f.codec.encodes.Load() > 100 })
	blocktest.Must(t, f.store.Close())
	wg.Wait()
	f.heapHolds(0)
	f.open()
	for w := range accepted {
		for i := range int(accepted[w].Load()) {
			f.gives(fmt.Sprint(w, "/", i), text(i, 500))
		}
	}
}

func TestOptions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, blockd.Options{})
		f.put("disk", "disk", diskOnly)
		f.gives("disk", "disk")
		f.put("huge", text(1, heapMemory))
		f.gives("huge", text(1, heapMemory))
		f.heapHolds(0)
		f.counted(2, 2)

		f.put("brief", "brief", blockd.WithTTL(time.Minute))
		f.gives("brief", "brief")
		f.counted(3, 2)
		time.Sleep(time.Minute)
		f.lacks("brief")
		time.Sleep(time.Minute)
		f.heapHolds(0)

		f.put("a", "first", blockd.IfAbsent())
		f.fails(f.cache.Put(f.ctx, "a", "second", blockd.IfAbsent()), blockd.ErrExists)
		f.fails(f.cache.Put(f.ctx, "a", "second", blockd.IfAbsent(), diskOnly), blockd.ErrExists)
		f.fails(f.store.Put(f.ctx, "a", nil, blockd.IfAbsent()), blockd.ErrExists)
		f.fails(f.cache.Put(f.ctx, "disk", "second", blockd.IfAbsent()), blockd.ErrExists)
		f.fails(f.cache.Put(f.ctx, "a", "", memoryOnly, blockd.Durable()), blockd.ErrInvalidOption)
		f.fails(f.cache.Put(f.ctx, "a", "", blockd.WithSize(1)), blockd.ErrInvalidOption)
		f.fails(f.cache.Put(f.ctx, "\n", ""), blockd.ErrInvalidID)
		f.fails(f.cache.Put(f.ctx, "a", text(1, 2<<20), memoryOnly), blockd.ErrNoMemory)
		f.gives("a", "first")
	})
}

func TestMemoryOnlyValuesMoveToTheArenaAndNoFurther(t *testing.T) {
	f := newFixture(t, blockd.Options{})
	f.flood(memoryOnly)
	for i := range 96 {
		f.gives(fmt.Sprint("flood/", i), text(i, 8192))
	}
	_, err := f.store.DeletePrefix(f.ctx, "flood/")
	blocktest.Must(t, err)
	f.heapHolds(0)

	blocktest.Must(t, f.store.SetMemory(f.ctx, 4096))
	f.flood(memoryOnly)
	f.gives("flood/95", text(95, 8192))
	if s := f.store.Stats(); s.DiskUsed != 0 || s.Evicted == 0 || s.Blocks+s.Evicted != 96 {
		t.Errorf("with no room in the arena the figures are %+v", s)
	}
}

func TestALimitedDiskRefusesAValueAtOnce(t *testing.T) {
	f := newFixture(t, blockd.Options{Disk: 1 << 20})
	var n int
	var err error
	for ; err == nil && n < 1000; n++ {
		err = f.cache.Put(f.ctx, fmt.Sprint(n), text(n, 10_000))
	}
	f.fails(err, blockd.ErrDiskFull)
	f.reopen()
	for i := range n - 1 {
		f.gives(fmt.Sprint(i), text(i, 10_000))
	}
	f.lacks(fmt.Sprint(n - 1))
}

func TestAValueThatCannotBeEncodedStaysAndIsReported(t *testing.T) {
	for _, bad := range []string{"fail", "panic"} {
		f := newFixture(t, blockd.Options{})
		reported := func(err error) {
			t.Helper()
			if err == nil || !strings.Contains(err.Error(), `"bad"`) || !strings.Contains(err.Error(), errCodec.Error()) {
				t.Errorf("got %v, want the codec's error and the id", err)
			}
		}
		f.put("bad", bad)
		f.put("good", "good")
		f.flood()
		f.gives("bad", bad)
		reported(f.store.Sync(f.ctx))
		f.fails(f.cache.Put(f.ctx, "next", "fail"), errCodec) // from now on puts encode at once
		_, err := f.store.Stat(f.ctx, "bad")
		reported(err)

		blocktest.Must(t, f.store.Delete(f.ctx, "bad"))
		blocktest.Must(t, f.store.Sync(f.ctx))
		f.put("bad", bad)
		f.put("last", "last")
		reported(f.store.Close())
		f.heapHolds(0)
		f.open()
		f.gives("good", "good")
		f.gives("last", "last")
	}
}

func TestASaveThatIsOvertakenChangesNothing(t *testing.T) {
	for want, overtake := range map[string]func(f *fixture) error{
		"":      func(f *fixture) error { return f.store.Delete(f.ctx, "a") },
		"bytes": func(f *fixture) error { return f.store.Put(f.ctx, "a", []byte("bytes")) },
		"value": func(f *fixture) error { return f.cache.Put(f.ctx, "a", "value") },
		"again": func(f *fixture) error {
			return errors.Join(f.store.Delete(f.ctx, "a"), f.cache.Put(f.ctx, "a", "again"))
		},
	} {
		f := newFixture(t, blockd.Options{})
		f.put("a", "old")
		f.codec.beforeEncode = func(value string) {
			if value == "old" {
				blocktest.Must(t, overtake(f))
			}
		}
		blocktest.Must(t, f.store.Sync(f.ctx))
		if want == "value" && f.store.Stats().DiskUsed == 0 {
			t.Error("Sync saved neither the value nor its successor")
		}
		for range 2 {
			if want == "" {
				f.lacks("a")
			} else {
				f.gives("a", want)
			}
			f.reopen()
		}
	}
}

func TestCachesWithDifferentCodecsShareTheBytes(t *testing.T) {
	f := newFixture(t, blockd.Options{})
	quoted := typed.New(f.store, typed.JSON[string]())
	blocktest.Must(t, quoted.Put(f.ctx, "a", "x"))
	f.gives("a", "\"x\"\n")
	f.put("a", "not JSON")
	if _, err := quoted.GetOrCompute(f.ctx, "a", nil); err == nil || !strings.Contains(err.Error(), `decode "a"`) {
		t.Errorf("decoding gave %v", err)
	}
	f.gives("a", "not JSON")
}

func TestADamagedValueIsAnErrorOrComputedAgain(t *testing.T) {
	f := newFixture(t, blockd.Options{})
	for i, id := range []string{"a", "b"} {
		f.put(id, text(i, 300_000), diskOnly)
		blocktest.Flip(t, f.dir, []byte(text(i, 300_000)), 250_000)
	}
	_, err := f.cache.Get(f.ctx, "a")
	f.fails(err, blockd.ErrCorrupt)
	if got, err := f.cache.GetOrCompute(f.ctx, "b", func(context.Context) (string, error) { return "again", nil }); got != "again" {
		t.Errorf("got %.40q, %v", got, err)
	}
}

func TestOneCallerComputesAndAnotherTakesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, blockd.Options{})
		var calls, failures atomic.Int64
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() {
				ctx, cancel := context.WithCancel(f.ctx)
				defer cancel()
				defer func() {
					if recover() != nil {
						failures.Add(1)
					}
				}()
				got, err := f.cache.GetOrCompute(ctx, "a", func(context.Context) (string, error) {
					time.Sleep(time.Second)
					switch calls.Add(1) {
					case 1:
						return "", blockd.ErrNotFound
					case 2:
						panic("compute")
					case 3:
						cancel()
						return "cancelled", nil
					}
					return "done", nil
				})
				if err != nil {
					failures.Add(1)
				} else if got != "done" {
					t.Errorf("got %q", got)
				}
			})
		}
		wg.Wait()
		if calls.Load() != 4 || failures.Load() != 3 {
			t.Errorf("%d computations and %d failures, want 4 and 3", calls.Load(), failures.Load())
		}
		f.counted(0, 0)
	})
}

func BenchmarkHit(b *testing.B) {
	cache := typed.New(blocktest.Open(b, b.TempDir(), blockd.Options{}), typed.String())
	blocktest.Must(b, cache.Put(b.Context(), "a", "value"))
	for ctx := context.WithoutCancel(b.Context()); b.Loop(); {
		if _, err := cache.Get(ctx, "a"); err != nil {
			b.Fatal(err)
		}
	}
}
