package shuffle_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/shuffle"
)

// folded is what a sorter with a combiner must yield.
func folded(all []shuffle.Record, combine shuffle.CombineFunc) (sums []shuffle.Record) {
	for _, rec := range sorted(all) {
		if n := len(sums); n == 0 || !bytes.Equal(sums[n-1].Key, rec.Key) {
			sums = append(sums, shuffle.Record{Key: rec.Key, Value: bytes.Clone(rec.Value)})
		} else {
			sums[n-1].Value = bytes.Clone(combine(rec.Key, sums[n-1].Value, rec.Value))
		}
	}
	return sums
}

// A counting is a way to write a number, and so to add two.
type counting struct {
	put func([]byte, uint64) []byte
	get func([]byte) uint64
}

func (c counting) add(_, sum, value []byte) []byte { return c.put(sum[:0], c.get(sum)+c.get(value)) }

var countings = map[string]counting{
	"fixed":  {binary.BigEndian.AppendUint64, binary.BigEndian.Uint64},
	"varint": {binary.AppendUvarint, func(b []byte) uint64 { n, _ := binary.Uvarint(b); return n }},
	"decimal": {
		func(b []byte, n uint64) []byte { return strconv.AppendUint(b, n, 10) },
		func(b []byte) uint64 { n, _ := strconv.ParseUint(string(b), 10, 64); return n },
	},
}

func TestGroupsTakeMemoryAndRowsDoNot(t *testing.T) {
	for name, counting := range countings {
		for groups, limit := range map[int]int64{100: 256 << 10, 50_000: 4 << 20} {
			t.Run(fmt.Sprint(name, "/", groups), func(t *testing.T) {
				const rows = 600_000 // which would take 8 MiB or more
				store := open(t, blockd.Options{Memory: 64 << 20})
				sorter := filled(t, store, shuffle.SortOptions{Combine: counting.add}, nil)
				want, one := make([]shuffle.Record, groups), counting.put(nil, 1)
				for i := range want {
					want[i] = shuffle.Record{Key: fmt.Appendf(nil, "group %05d", i), Value: counting.put(nil, uint64(rows/groups))}
				}
				var most int64
				for i, row := range rand.New(rand.NewPCG(1, 2)).Perm(rows) {
					if err := sorter.Add(t.Context(), want[row%groups].Key, one); err != nil {
						t.Fatal(err)
					}
					if i%10_000 == 0 {
						most = max(most, store.Stats().MemoryUsed)
					}
				}
				wantRecords(t, sorter.Sorted(t.Context()), want)
				if written := store.Stats().DiskWritten; most > limit || written != 0 {
					t.Errorf("the sorter took %d bytes of memory, and wrote %d", most, written)
				}
			})
		}
	}
}

func TestCombinersOfAllKindsAgreeWithAModel(t *testing.T) {
	inflated := blocktest.Data(1, 40_000)
	for name, combine := range map[string]shuffle.CombineFunc{
		"first":    func(_, sum, _ []byte) []byte { return sum },
		"last":     func(_, _, value []byte) []byte { return value },
		"all":      concatenate,
		"reversed": func(_, sum, value []byte) []byte { return append(bytes.Clone(value), sum...) },
		"latest": func(_, sum, value []byte) []byte {
			sum = append(sum, value...)
			return sum[max(len(sum)-40, 0):]
		},
		"inflated": func(_, _, _ []byte) []byte { return inflated },
	} {
		for seed := range uint64(4) {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				r, keys := rand.New(rand.NewPCG(seed, 1)), []int{3, 300, 5000, 40_000}[seed]
				all := make([]shuffle.Record, 16_000)
				if name == "inflated" {
					all, keys = all[:6000], min(keys, 60)
				}
				for i := range all {
					key := r.IntN(1 + r.IntN(keys))
					all[i] = shuffle.Record{Key: fmt.Appendf(nil, "%*d", key%20, key), Value: fmt.Append(nil, i)[r.IntN(2):]}
					if r.IntN(6000) == 0 && name != "latest" && name != "inflated" {
						all[i].Value = blocktest.Data(seed, r.IntN(20_000))
					}
					if key == 0 {
						all[i].Key = nil
					}
				}
				store := open(t, blockd.Options{Memory: 1 << 20})
				task := store.NewTask("t")
				t.Cleanup(func() { must(t, task.Close()) })
				sorter := filled(t, store, shuffle.SortOptions{Combine: combine, Task: task}, nil)
				for _, rec := range all {
					must(t, sorter.Add(t.Context(), rec.Key, rec.Value))
					if r.IntN(5000) == 0 {
						buf, err := task.Alloc(t.Context(), 800<<10)
						must(t, err)
						buf.Free()
					}
				}
				wantRecords(t, sorter.Sorted(t.Context()), folded(all, combine))
			})
		}
	}
}

func TestASumTooLargeIsAnError(t *testing.T) {
	huge := func(_, _, _ []byte) []byte { return make([]byte, 1<<20) }
	for _, n := range []int{2, 10_000} { // in the merge, and in the table
		sorter := filled(t, open(t, blockd.Options{Memory: 1 << 20}), shuffle.SortOptions{Combine: huge}, nil)
		for range n {
			_ = sorter.Add(t.Context(), nil, nil) // Sorted says so again.
		}
		wantError(t, firstError(sorter.Sorted(t.Context())), blockd.ErrNoMemory)
	}
}

var errMistake = errors.New("a mistake")

// recovered returns what f panics with.
func recovered(f func()) (err error) {
	defer func() { err, _ = recover().(error) }()
	f()
	return nil
}

func TestACombinersPanicComesToTheCaller(t *testing.T) {
	panicking := func(_, _, _ []byte) []byte { panic(errMistake) }
	twice := []shuffle.Record{{}, {}}
	for where, all := range map[string][]shuffle.Record{
		"table": make([]shuffle.Record, 10_000),
		"merge": twice,
		"job":   append(twice, records(1, 100, keyShapes["ascending"], 0)...),
	} {
		t.Run(where, func(t *testing.T) {
			store := open(t, blockd.Options{Memory: 1 << 20})
			sorter := filled(t, store, shuffle.SortOptions{Combine: panicking}, nil)
			err := recovered(func() {
				for i, rec := range all {
					if i >= 2 && where == "job" { // Such a record ends the batch before that is folded.
						rec.Value = make([]byte, 50_000)
					}
					must(t, sorter.Add(t.Context(), rec.Key, rec.Value))
				}
				t.Error("got", firstError(sorter.Sorted(t.Context())))
			})
			if wantError(t, err, errMistake); !strings.Contains(err.Error(), "sorter_fold_test.go") {
				t.Errorf("the combiner's stack is missing from %v", err)
			}
			if sorter.Add(t.Context(), nil, nil) == nil {
				t.Error("the sorter carries on")
			}
		})
	}

	t.Run("exit", func(t *testing.T) {
		exiting := func(_, _, _ []byte) []byte { runtime.Goexit(); return nil }
		sorter := filled(t, open(t, blockd.Options{}), shuffle.SortOptions{Combine: exiting}, twice)
		if recovered(func() { _ = firstError(sorter.Sorted(t.Context())) }) == nil {
			t.Error("the caller heard nothing")
		}
	})

	t.Run("for another task", func(t *testing.T) {
		store := open(t, blockd.Options{Memory: 1 << 20})
		sorter, other := shuffle.NewSorter(store, shuffle.SortOptions{Combine: panicking}), store.NewTask("other")
		for range 14 {
			must(t, sorter.Add(t.Context(), nil, make([]byte, 50_000)))
		}
		buf, err := other.Alloc(t.Context(), 500<<10)
		must(t, err)
		buf.Free()
		must(t, other.Close())
		wantError(t, sorter.Close(), errMistake)
	})
}

type panickingPartitioner struct{ shuffle.Partitioner }

func (panickingPartitioner) Partition([]byte) int { panic(errMistake) }

func TestAMapsPanicComesToTheCaller(t *testing.T) {
	store := open(t, blockd.Options{Memory: 1 << 20})
	for _, partitioner := range []shuffle.Partitioner{panickingPartitioner{shuffle.Hash(2)}, shuffle.Hash(2)} {
		w, err := register(t, store, 1, partitioner).NewWriter(0, shuffle.WriteOptions{Combine: func(_, _, _ []byte) []byte { panic(errMistake) }})
		must(t, err)
		wantError(t, recovered(func() {
			t.Error("got", w.Add(t.Context(), nil, nil), w.Add(t.Context(), nil, nil), w.Commit(t.Context()))
		}), errMistake)
		must(t, w.Close())
	}
}
