package typed_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func row(i int) string { return fmt.Sprintf("%0*d", i%200, i) }

func rows(n int) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for i := range n {
			if !yield(row(i), nil) {
				return
			}
		}
	}
}

// then yields the elements, and then whatever end does.
func then(elements iter.Seq2[string, error], end func() error) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for element, err := range elements {
			if !yield(element, err) {
				return
			}
		}
		if err := end(); err != nil {
			yield("", err)
		}
	}
}

// countRows returns how many elements were those of rows, up to the first error.
func countRows(elements iter.Seq2[string, error]) (n int, err error) {
	for element, err := range elements {
		if err != nil {
			return n, err
		} else if element != row(n) {
			return n, fmt.Errorf("element %d is %q", n, element)
		}
		n++
	}
	return n, nil
}

func (f *fixture) yields(elements iter.Seq2[string, error], want int) {
	f.t.Helper()
	if n, err := countRows(elements); n != want || err != nil {
		f.t.Errorf("read %d rows, %v; want %d", n, err, want)
	}
}

func TestASequenceThatFitsStaysDecoded(t *testing.T) {
	for _, n := range []int{0, 1, 500} {
		f := newFixture(t, blockd.Options{})
		blocktest.Must(t, f.seqs.Put(f.ctx, "a", rows(n)))
		held := f.store.Stats().Heap.Storage
		f.yields(f.seqs.Get(f.ctx, "a"), n)
		f.counted(0, 0)

		f.reopen()
		for range f.seqs.Get(f.ctx, "a") {
			break
		}
		if n > 0 {
			f.heapHolds(0)
		}
		f.codec.decodes.Store(0)
		f.yields(f.seqs.Get(f.ctx, "a"), n)
		f.yields(f.seqs.Get(f.ctx, "a"), n)
		f.counted(0, int64(n))
		f.heapHolds(held)
	}
}

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestALongSequenceReservesAsItGoesAndCarriesOnToDisk(t *testing.T) {
	f := newFixture(t, blockd.Options{})
	blocktest.Must(t, f.store.Put(f.ctx, "warm", make([]byte, 1<<19))) // a race build's arena is on the heap
	const n = 150_000
	before := liveHeap()
	isSmall := func() error {
		if grown := liveHeap() - before; grown > 4<<20 {
			return fmt.Errorf("the heap grew by %d bytes", grown)
		}
		return nil
	}
	var gathered int64
	blocktest.Must(t, f.seqs.Put(f.ctx, "a", then(func(yield func(string, error) bool) {
		for element := range rows(n) {
			if !yield(element, nil) {
				return
			}
			if f.codec.encodes.Load() == 0 {
				gathered += int64(len(element))
				if held := f.store.Stats().Heap.Storage; held < gathered || held > heapMemory/2 {
					t.Fatalf("%d bytes are reserved for %d", held, gathered)
				}
			}
		}
	}, isSmall)))
	f.heapHolds(0)
	if info, err := f.store.Stat(f.ctx, "a"); err != nil || info.Tier != blockd.TierDisk || gathered < heapMemory/4 {
		t.Errorf("the block is %+v, %v, and %d bytes were gathered first", info, err, gathered)
	}
	f.yields(func(yield func(string, error) bool) {
		for element, err := range f.seqs.Get(f.ctx, "a") {
			if f.codec.decodes.Load() == n {
				err = errors.Join(err, isSmall())
			}
			if !yield(element, err) {
				return
			}
		}
	}, n)
	f.counted(n, n)
	f.fails(f.seqs.Put(f.ctx, "b", rows(n), memoryOnly), blockd.ErrNoMemory)
	f.heapHolds(0)
}

func TestASequenceThatGoesWrongLeavesNothing(t *testing.T) {
	errSource := errors.New("the source failed")
	for _, n := range []int{0, 100, 20_000} {
		f := newFixture(t, blockd.Options{})
		blocktest.Must(t, f.seqs.Put(f.ctx, "a", rows(3)))
		before := f.store.Stats()
		f.fails(f.seqs.Put(f.ctx, "a", then(rows(n), func() error { return errSource })), errSource)
		ctx, cancel := context.WithCancel(f.ctx)
		f.fails(f.seqs.Put(ctx, "a", then(rows(n), func() error { cancel(); return nil })), context.Canceled)
		func() {
			defer func() { _ = recover() }()
			t.Error("the panic became", f.seqs.Put(f.ctx, "a", then(rows(n), func() error { panic(errSource) })))
		}()
		if s := f.store.Stats(); s.Heap.Storage != before.Heap.Storage || s.MemoryUsed != 0 {
			t.Errorf("the figures are %+v", s)
		}
		f.yields(f.seqs.Get(f.ctx, "a"), 3)
	}
}

func TestASequenceIsChargedWhileItIsRead(t *testing.T) {
	f := newFixture(t, blockd.Options{})
	blocktest.Must(t, f.seqs.Put(f.ctx, "a", rows(500)))
	held := f.store.Stats().Heap.Storage
	f.yields(func(yield func(string, error) bool) {
		var begun bool
		for element, err := range f.seqs.Get(f.ctx, "a") {
			if !begun {
				begun = true
				f.fails(f.store.SetHeapMemory(f.ctx, 1), blockd.ErrNoMemory)
				blocktest.Must(t, f.store.Delete(f.ctx, "a"))
			}
			f.heapHolds(held)
			yield(element, err)
		}
	}, 500)
	f.heapHolds(0)
}

func TestASequenceIsComputedOnce(t *testing.T) {
	for _, n := range []int{100, 20_000} {
		f := newFixture(t, blockd.Options{})
		_, err := countRows(f.seqs.GetOrCompute(f.ctx, "a", func(context.Context) iter.Seq2[string, error] {
			return then(rows(n), func() error { return blockd.ErrExists })
		}))
		f.fails(err, blockd.ErrExists)

		var calls atomic.Int64
		var wg sync.WaitGroup
		for range 6 {
			wg.Go(func() {
				f.yields(f.seqs.GetOrCompute(f.ctx, "a", func(context.Context) iter.Seq2[string, error] {
					calls.Add(1)
					return rows(n)
				}), n)
			})
		}
		if wg.Wait(); calls.Load() != 1 {
			t.Errorf("%d rows were computed %d times", n, calls.Load())
		}
		for range 20 { // some expire before they can be read
			f.yields(f.seqs.GetOrCompute(f.ctx, "b", func(context.Context) iter.Seq2[string, error] { return rows(50) }, blockd.WithTTL(1)), 50)
		}
	}
}

func TestTheFormatOfASequence(t *testing.T) {
	f := newFixture(t, blockd.Options{})
	blocktest.Must(t, f.seqs.Put(f.ctx, "a", rows(3)))
	f.gives("a", "bseq\x01\x010\x011\x0202")
	for data, want := range map[string]string{
		"":                                 "not a sequence",
		"hello":                            "not a sequence",
		"bseq\x02":                         "version 2",
		"bseq\x01\x010\x80":                "element 1: unexpected EOF",
		"bseq\x01\xff\xff\xff\xff\xff\x0f": "0 are left",
	} {
		f.put("a", data)
		if _, err := countRows(f.seqs.Get(f.ctx, "a")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", data, err, want)
		}
	}
}
