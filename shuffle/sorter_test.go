package shuffle_test

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/shuffle"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var must, wantError = blocktest.Must, blocktest.WantError

// open returns a store that must hold nothing for anyone when the test ends.
func open(t *testing.T, options blockd.Options) *blockd.Store {
	store := blocktest.Open(t, t.TempDir(), options)
	t.Cleanup(func() {
		must(t, store.Sync(context.Background()))
		if s := store.Stats(); s.Arena.Execution != 0 || s.Blocks == 0 && s.DiskUsed != 0 {
			t.Errorf("left behind: %d bytes of memory and %d of disk", s.Arena.Execution, s.DiskUsed)
		}
	})
	return store
}

// keyShapes are the kinds of input that take different paths through a sort and a merge.
var keyShapes = map[string]func(r *rand.Rand, i int) []byte{
	"random":     func(r *rand.Rand, _ int) []byte { return blocktest.Data(r.Uint64(), r.IntN(20)) },
	"ascending":  func(_ *rand.Rand, i int) []byte { return fmt.Appendf(nil, "%08d", i) },
	"descending": func(_ *rand.Rand, i int) []byte { return fmt.Appendf(nil, "%08d", 1e7-i) },
	// Equal keys lie on both sides of the ends of batches and runs.
	"ascending-ties":   func(_ *rand.Rand, i int) []byte { return fmt.Appendf(nil, "%08d", i/700) },
	"descending-ties":  func(_ *rand.Rand, i int) []byte { return fmt.Appendf(nil, "%08d", 1e7-i/700) },
	"nearly-ascending": func(r *rand.Rand, i int) []byte { return fmt.Appendf(nil, "%08d", i+r.IntN(30)) },
	"stragglers": func(r *rand.Rand, i int) []byte {
		if r.IntN(9000) == 0 {
			i = r.IntN(i + 1)
		}
		return fmt.Appendf(nil, "%08d", i)
	},
	"sawtooth":       func(_ *rand.Rand, i int) []byte { return fmt.Appendf(nil, "%08d", i%25_000/50) },
	"there-and-back": func(_ *rand.Rand, i int) []byte { return fmt.Appendf(nil, "%08d", max(i-30_000, 30_000-i)) },
	"few":            func(r *rand.Rand, _ int) []byte { return fmt.Append(nil, r.IntN(50)) },
	"prefixed":       func(r *rand.Rand, _ int) []byte { return fmt.Append(nil, strings.Repeat("/path", 30), r.IntN(5000)) },
	"padded": func(r *rand.Rand, _ int) []byte {
		return bytes.Repeat([]byte{[]byte{0, 0xff}[r.IntN(2)]}, r.IntN(24))
	},
}

// records returns n records, whose values tell their order. A few are long.
func records(seed uint64, n int, key func(*rand.Rand, int) []byte, longest int) []shuffle.Record {
	r := rand.New(rand.NewPCG(seed, 0))
	all := make([]shuffle.Record, n)
	for i := range all {
		all[i] = shuffle.Record{Key: key(r, i), Value: fmt.Append(nil, i, ";")}
		if r.IntN(5000) == 0 {
			all[i].Value = append(all[i].Value, blocktest.Data(seed, r.IntN(longest+1))...)
		}
	}
	return all
}

func sorted(all []shuffle.Record) []shuffle.Record {
	return slices.SortedStableFunc(slices.Values(all), func(a, b shuffle.Record) int { return bytes.Compare(a.Key, b.Key) })
}

// concatenate is a combiner that shows any change of order.
func concatenate(_, sum, value []byte) []byte { return append(sum, value...) }

func combined(all []shuffle.Record) (sums []shuffle.Record) {
	for _, rec := range sorted(all) {
		if len(sums) == 0 || !bytes.Equal(sums[len(sums)-1].Key, rec.Key) {
			sums = append(sums, shuffle.Record{Key: rec.Key})
		}
		sums[len(sums)-1].Value = append(sums[len(sums)-1].Value, rec.Value...)
	}
	return sums
}

func wantRecords(t *testing.T, got iter.Seq2[shuffle.Record, error], want []shuffle.Record) {
	t.Helper()
	i := 0
	for rec, err := range got {
		must(t, err)
		if i == len(want) || !bytes.Equal(rec.Key, want[i].Key) || !bytes.Equal(rec.Value, want[i].Value) {
			t.Fatalf("record %d of %d is wrong: %.40q, %.40q", i, len(want), rec.Key, rec.Value)
		}
		i++
	}
	if i != len(want) {
		t.Fatalf("got %d records, want %d", i, len(want))
	}
}

// atRecords calls do before it passes on every nth record.
func atRecords(all iter.Seq2[shuffle.Record, error], n int, do func()) iter.Seq2[shuffle.Record, error] {
	return func(yield func(shuffle.Record, error) bool) {
		seen := 0
		for rec, err := range all {
			if seen++; seen%n == 0 {
				do()
			}
			if !yield(rec, err) {
				return
			}
		}
	}
}

func firstError(records iter.Seq2[shuffle.Record, error]) error {
	for _, err := range records {
		if err != nil {
			return err
		}
	}
	return nil
}

func filled(t *testing.T, store *blockd.Store, options shuffle.SortOptions, all []shuffle.Record) *shuffle.Sorter {
	t.Helper()
	sorter := shuffle.NewSorter(store, options)
	t.Cleanup(func() { must(t, sorter.Close()) })
	for _, rec := range all {
		must(t, sorter.Add(t.Context(), rec.Key, rec.Value))
	}
	return sorter
}

func TestSortersAgreeWithAStableSort(t *testing.T) {
	for shape, key := range keyShapes {
		for _, memory := range []int64{384 << 10, 2 << 20, 64 << 20} { // several passes, one, and no spill
			t.Run(fmt.Sprint(shape, "/", memory), func(t *testing.T) {
				store := open(t, blockd.Options{Memory: memory})
				for _, n := range []int{0, 1, 60_000} {
					all := records(uint64(memory), n, key, int(memory/64))
					wantRecords(t, filled(t, store, shuffle.SortOptions{}, all).Sorted(t.Context()), sorted(all))
					wantRecords(t, filled(t, store, shuffle.SortOptions{Combine: concatenate}, all).Sorted(t.Context()), combined(all))
				}
			})
		}
	}
}

func TestInputInOrderIsWrittenOnceAndItsDiskFreedAsItIsRead(t *testing.T) {
	for _, shape := range []string{"ascending", "descending", "ascending-ties"} {
		t.Run(shape, func(t *testing.T) {
			store := open(t, blockd.Options{Memory: 384 << 10}) // too little to read all runs at once
			all := make([]shuffle.Record, 8000)
			const size = 1000
			for i := range all {
				all[i] = shuffle.Record{Key: keyShapes[shape](nil, i), Value: blocktest.Data(uint64(i), size)}
			}
			total, sorter := int64(len(all)*size), filled(t, store, shuffle.SortOptions{}, all)
			var nearEnd blockd.Stats
			wantRecords(t, atRecords(sorter.Sorted(t.Context()), len(all)-1, func() { nearEnd = store.Stats() }), sorted(all))
			if nearEnd.DiskWritten > total*11/10 || nearEnd.DiskUsed > total/4 {
				t.Errorf("for %d bytes, %d were written and %d are left", total, nearEnd.DiskWritten, nearEnd.DiskUsed)
			}
		})
	}
}

func TestLongKeysInOrderAreSorted(t *testing.T) {
	all := records(1, 1000, func(r *rand.Rand, i int) []byte { return fmt.Appendf(nil, "%08d%*s", i, r.IntN(9000), "") }, 0)
	wantRecords(t, filled(t, open(t, blockd.Options{Memory: 1 << 20}), shuffle.SortOptions{}, all).Sorted(t.Context()), all)
}

func TestRunsAreHiddenCountedAndCompressed(t *testing.T) {
	const size = 1000
	for _, value := range []func(i int) []byte{
		func(i int) []byte { return blocktest.Data(uint64(i), size) },
		func(int) []byte { return make([]byte, size) },
	} {
		store := open(t, blockd.Options{Memory: 1 << 20})
		sorter := filled(t, store, shuffle.SortOptions{}, nil)
		for i := range 10_000 {
			must(t, sorter.Add(t.Context(), fmt.Append(nil, i), value(i)))
		}
		for info := range store.List(t.Context(), "") {
			t.Errorf("listed %q", info.ID)
		}
		compressible := value(0)[0] == 0
		if s := store.Stats(); s.Blocks != 0 || s.DiskUsed == 0 || compressible != (s.DiskUsed < 8000*size) {
			t.Errorf("compressible %t: %d blocks take %d bytes", compressible, s.Blocks, s.DiskUsed)
		}
	}
}

func TestRunsAreGoneAfterACrash(t *testing.T) {
	dir, crashed := t.TempDir(), t.TempDir()
	store := blocktest.Open(t, dir, blockd.Options{Memory: 1 << 20})
	filled(t, store, shuffle.SortOptions{}, records(1, 200_000, keyShapes["random"], 0))
	must(t, store.Sync(t.Context()))
	blocktest.Snapshot(t, crashed, dir)
	if before, after := store.Stats().DiskUsed, blocktest.Open(t, crashed, blockd.Options{}).Stats().DiskUsed; before == 0 || after != 0 {
		t.Errorf("runs took %d bytes before the crash, and %d after", before, after)
	}
}

func TestADamagedRunIsAnError(t *testing.T) {
	dir := t.TempDir()
	store := blocktest.Open(t, dir, blockd.Options{Memory: 1 << 20})
	sorter := filled(t, store, shuffle.SortOptions{}, nil)
	for i := range 3000 {
		must(t, sorter.Add(t.Context(), nil, blocktest.Data(uint64(i), 1000)))
	}
	blocktest.Flip(t, dir, blocktest.Data(100, 1000), 500)
	wantError(t, firstError(sorter.Sorted(t.Context())), blockd.ErrCorrupt)
}

func TestAFullDiskEndsASort(t *testing.T) {
	sorter := filled(t, open(t, blockd.Options{Memory: 1 << 20, Disk: 4 << 20}), shuffle.SortOptions{}, nil)
	var err error
	for i := 0; i < 10_000 && err == nil; i++ {
		err = sorter.Add(t.Context(), nil, blocktest.Data(uint64(i), 1000))
	}
	wantError(t, err, blockd.ErrDiskFull)
	wantError(t, firstError(sorter.Sorted(t.Context())), blockd.ErrDiskFull)
}

func TestARecordTooLargeIsRefusedAndTheRestKept(t *testing.T) {
	all := append(records(1, 1000, keyShapes["few"], 0), shuffle.Record{Value: blocktest.Data(1, 1<<20)})
	sorter := filled(t, open(t, blockd.Options{Memory: 4 << 20}), shuffle.SortOptions{}, all)
	err := sorter.Add(t.Context(), []byte("k"), make([]byte, 1<<20))
	if wantError(t, err, blockd.ErrNoMemory); !strings.Contains(err.Error(), "1048577 bytes is too large") {
		t.Error(err)
	}
	wantRecords(t, sorter.Sorted(t.Context()), sorted(all))
}

func TestASorterSpillsForTheRestOfItsTask(t *testing.T) {
	for _, c := range []struct {
		shapes                        []string
		memory, asked, records, every int
	}{
		// All is in memory at first.
		{[]string{"random", "ascending", "descending", "descending-ties", "sawtooth"}, 8 << 20, 6 << 20, 300_000, 15_000},
		// The first request comes in the middle of a run of several blocks.
		{[]string{"ascending", "descending"}, 2 << 20, 1400 << 10, 400_000, 150_000},
	} {
		for _, shape := range c.shapes {
			t.Run(fmt.Sprint(shape, "/", c.memory), func(t *testing.T) {
				store := open(t, blockd.Options{Memory: int64(c.memory)})
				task := store.NewTask("join")
				t.Cleanup(func() { must(t, task.Close()) })
				all := records(1, c.records, keyShapes[shape], 0)
				sorter := filled(t, store, shuffle.SortOptions{Task: task}, all)
				wantRecords(t, atRecords(sorter.Sorted(t.Context()), c.every, func() {
					buf, err := task.Alloc(t.Context(), c.asked)
					must(t, err)
					buf.Free()
				}), sorted(all))
			})
		}
	}
}

func TestOneGoroutineFillsSeveralSorters(t *testing.T) {
	store := open(t, blockd.Options{Memory: 2 << 20})
	all := records(1, 100_000, keyShapes["random"], 0)
	var sorters []*shuffle.Sorter
	for range 3 {
		sorters = append(sorters, filled(t, store, shuffle.SortOptions{}, all))
	}
	for _, sorter := range sorters {
		wantRecords(t, sorter.Sorted(t.Context()), sorted(all))
	}
}

func TestASortEndsEarly(t *testing.T) {
	store := open(t, blockd.Options{Memory: 1 << 20})
	all := records(1, 100_000, keyShapes["random"], 0)
	sorter := filled(t, store, shuffle.SortOptions{}, all)
	for range sorter.Sorted(t.Context()) {
		break
	}
	wantError(t, sorter.Add(t.Context(), nil, nil), blockd.ErrClosed)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var last error
	for _, last = range filled(t, store, shuffle.SortOptions{}, all).Sorted(ctx) {
		cancel()
	}
	wantError(t, last, context.Canceled)
}
