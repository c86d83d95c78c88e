package arena

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

func open(t testing.TB, opts Options) *Arena {
	t.Helper()
	a, err := New(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := a.unmap(); err != nil {
			t.Error(err)
		}
	})
	return a
}

func alloc(t testing.TB, a *Arena, n int) Span {
	t.Helper()
	s, err := a.Alloc(n)
	if err != nil {
		t.Fatalf("Alloc(%d) with %+v: %v", n, a.Stats(), err)
	}
	return s
}

// fillUp allocates and touches spans of n bytes until the arena is full.
func fillUp(t testing.TB, a *Arena, n int) []Span {
	t.Helper()
	var spans []Span
	for {
		s, err := a.Alloc(n)
		if errors.Is(err, ErrFull) {
			return spans
		} else if err != nil {
			t.Fatal(err)
		}
		stamp(s, byte(len(spans)))
		spans = append(spans, s)
	}
}

func stamp(s Span, mark byte) {
	b := s.Bytes()
	b[0] = mark
	for n := 1; n < len(b); n *= 2 {
		copy(b[n:], b[:n])
	}
}

func stamped(s Span, mark byte) bool {
	return bytes.Count(s.Bytes(), []byte{mark}) == s.Len()
}

func seeded(t testing.TB) *rand.Rand {
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

// randomSize is spread evenly over the powers of two up to 1<<maxShift.
func randomSize(rng *rand.Rand, maxShift int) int {
	return 1 + rng.IntN(1<<rng.IntN(maxShift+1))
}

// churn makes random calls, and checks the arena against the spans it should
// hold. It calls inspect after each.
func churn(t *testing.T, a *Arena, limit int64, steps int, inspect func(step int)) {
	type held struct {
		Span
		mark byte
	}
	var (
		rng       = seeded(t)
		live      []held
		allocated int64
		highest   = limit
	)
	free := func(i int) {
		h := live[i]
		if !stamped(h.Span, h.mark) {
			t.Fatalf("a live span of %d bytes was overwritten", h.Len())
		}
		a.Free(h.Span)
		allocated -= Footprint(h.Len())
		live[i] = live[len(live)-1]
		live = live[:len(live)-1]
	}
	for step := range steps {
		switch op := rng.IntN(1000); {
		case op < 2:
			limit = highest/4 + rng.Int64N(highest*3/4)
			a.SetLimit(limit)
		case op < 4:
			a.Trim()
			if s := a.Stats(); s.Resident != s.InUse {
				t.Fatalf("after Trim: %+v", s)
			}
		case op < 550 || len(live) == 0:
			n := randomSize(rng, 14+8*rng.IntN(2))
			fits := a.Stats().InUse+int64((roundUp(pagesFor(int(Footprint(n))), a.grain)+a.grain-1)*pageSize) <= limit
			s, err := a.Alloc(n)
			if err != nil {
				if fits || !errors.Is(err, ErrFull) {
					t.Fatalf("Alloc(%d) with %+v under %d: %v", n, a.Stats(), limit, err)
				}
				break
			}
			if s.Len() != n || cap(s.Bytes()) != n || s.addr%8 != 0 {
				t.Fatalf("Alloc(%d) = %+v", n, s)
			}
			stamp(s, byte(step))
			live = append(live, held{s, byte(step)})
			allocated += Footprint(n)
		default:
			free(rng.IntN(len(live)))
		}
		s := a.Stats()
		if s.Allocated != allocated || s.InUse < s.Allocated || s.InUse > highest ||
			s.Resident < s.InUse || s.Resident > max(limit, s.InUse) {
			t.Fatalf("step %d: %+v, want %d allocated under %d", step, s, allocated, limit)
		}
		inspect(step)
	}
	for len(live) > 0 {
		free(0)
	}
	a.Trim()
	if s := a.Stats(); s != (Stats{}) {
		t.Fatalf("with nothing live: %+v", s)
	}
}

func TestRandomCallsMatchModel(t *testing.T) {
	for name, opts := range map[string]Options{
		"tiny":       {Limit: 96 * kib},
		"small":      {Limit: 6 * mib},
		"huge pages": {Limit: 40 * mib, HugePages: true},
	} {
		t.Run(name, func(t *testing.T) {
			churn(t, open(t, opts), opts.Limit, 15000, func(int) {})
		})
	}
}

func TestLargeSpanFitsAmongHoles(t *testing.T) {
	const limit = 32 * mib
	a := open(t, Options{Limit: limit, HugePages: true})
	spans := fillUp(t, a, 64*kib)
	for i := 0; i < len(spans); i += 2 {
		a.Free(spans[i])
	}
	for range 2 {
		stamp(alloc(t, a, limit/4), 0xff)
	}
	if s := a.Stats(); s != (Stats{limit, limit, limit}) {
		t.Errorf("got %+v, want all at the limit", s)
	}
	for i := 1; i < len(spans); i += 2 {
		if !stamped(spans[i], byte(i)) {
			t.Fatalf("survivor %d lost its bytes", i)
		}
	}
}

func TestMemoryMovesBetweenSizes(t *testing.T) {
	const limit = 16 * mib
	a := open(t, Options{Limit: limit, HugePages: true})
	for _, n := range []int{kib, mib, kib, 4500, limit, 144} {
		spans := fillUp(t, a, n)
		if s := a.Stats(); s.Allocated < limit*99/100 || s.Resident > limit {
			t.Errorf("full of %d-byte spans: %+v", n, s)
		}
		for _, s := range spans {
			a.Free(s)
		}
	}
}

func TestRegionsAreAddedOnDemand(t *testing.T) {
	a := open(t, Options{Limit: mib})
	first := alloc(t, a, 100)
	stamp(first, 1)
	a.SetLimit(0)
	large := alloc(t, a, len(a.regions[0].mem)+1)
	stamp(large, 2)
	if !stamped(first, 1) || len(a.regions) != 2 {
		t.Errorf("%d regions; first span intact: %t", len(a.regions), stamped(first, 1))
	}
	a.Free(large)
	if got := a.Stats().Allocated; got != Footprint(100) {
		t.Errorf("%d bytes allocated, want %d", got, Footprint(100))
	}
}

func TestWarmPagesComeFirst(t *testing.T) {
	a := open(t, Options{})
	low, _, high := alloc(t, a, 256*kib), alloc(t, a, 64*kib), alloc(t, a, 256*kib)
	a.Free(low)
	a.Trim()
	a.Free(high)
	if got := alloc(t, a, 256*kib); got != high {
		t.Errorf("got %+v, want the resident %+v", got, high)
	}
}

func TestRoundingLosesUnderAnEighth(t *testing.T) {
	for n := 1; n <= mib; n++ {
		size := int(Footprint(n))
		switch {
		case size < n, size%8 != 0, n >= 64 && (size-n)*8 >= n, n >= minSize && n&(n-1) == 0 && size != n:
			t.Fatalf("Footprint(%d) = %d", n, size)
		case inSlab(size) && slabPages(size)*pageSize%size != 0:
			t.Fatalf("a slab of %d-byte slots has a tail", size)
		}
	}
}

func TestSizesAtTheEdges(t *testing.T) {
	if _, err := New(Options{Limit: -1}); err == nil {
		t.Error("a negative limit was accepted")
	}
	a := open(t, Options{})
	if s := alloc(t, a, 0); s != (Span{}) || len(s.Bytes()) != 0 || Footprint(0) != 0 {
		t.Errorf("Alloc(0) = %+v", s)
	}
	a.Free(Span{})
	for _, n := range []int{-1, maxSize + 1, math.MaxInt} {
		if _, err := a.Alloc(n); err == nil {
			t.Errorf("Alloc(%d) succeeded", n)
		}
	}
	a.SetLimit(mib)
	if _, err := a.Alloc(math.MaxInt); !errors.Is(err, ErrFull) {
		t.Errorf("far past the limit: %v", err)
	}
}

func TestSpansOutliveClose(t *testing.T) {
	a := open(t, Options{Limit: 32 * mib, HugePages: true})
	small, large := alloc(t, a, 100), alloc(t, a, mib)
	stamp(small, 1)
	stamp(large, 2)
	if err := errors.Join(a.Close(), a.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := a.Alloc(1); !errors.Is(err, errClosed) {
		t.Errorf("Alloc after Close: %v", err)
	}
	if !stamped(large, 2) {
		t.Error("Close damaged a live span")
	}
	a.Free(large)
	if !stamped(small, 1) {
		t.Error("Free damaged another span")
	}
	a.Free(small)
	if len(a.regions) != 0 || a.Stats() != (Stats{}) {
		t.Errorf("after the last Free: %d regions, %+v", len(a.regions), a.Stats())
	}
}

func TestConcurrentUse(t *testing.T) {
	a := open(t, Options{Limit: 16 * mib, HugePages: true})
	var wg sync.WaitGroup
	for g := range byte(8) {
		rng := seeded(t)
		wg.Go(func() {
			var held [8]Span
			for i := range 3000 {
				s := &held[rng.IntN(len(held))]
				if !stamped(*s, g) {
					t.Error("two goroutines share a span")
				}
				a.Free(*s)
				var err error
				if *s, err = a.Alloc(randomSize(rng, 17)); err != nil {
					t.Error(err)
					return
				}
				stamp(*s, g)
				if i%500 == 0 {
					a.Trim()
				}
			}
		})
	}
	wg.Wait()
}

func TestAllocAndFreeLeaveTheHeapAlone(t *testing.T) {
	a := open(t, Options{Limit: 32 * mib, HugePages: true})
	for _, n := range []int{128, 4 * kib, 5000, mib} {
		if got := testing.AllocsPerRun(50, func() { a.Free(alloc(t, a, n)) }); got != 0 {
			t.Errorf("%d bytes: %v allocations", n, got)
		}
	}
}
