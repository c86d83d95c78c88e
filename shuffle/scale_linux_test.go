//go:build system

package shuffle_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"testing"

	"github.com/cespare/xxhash/v2"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/shuffle"
)

// A tally stands for a set of records.
type tally struct{ count, sum uint64 }

func (t *tally) add(key, value []byte) {
	t.count++
	t.sum += xxhash.Sum64(value) * (xxhash.Sum64(key) | 1)
}

// generate calls add with n random records of 100 bytes.
func generate(seed uint64, n int, add func(key, value []byte) error) (err error) {
	random := rand.NewPCG(seed, 0)
	record := make([]byte, 104)
	for ; n > 0 && err == nil; n-- {
		for i := 0; i < len(record); i += 8 {
			binary.LittleEndian.PutUint64(record[i:], random.Uint64())
		}
		err = add(record[:10], record[10:100])
	}
	return err
}

func TestOneMapWritesAGiBIntoTenThousandPartitions(t *testing.T) {
	debug.FreeOSMemory()
	blocktest.LimitMemory(t, os.Getpid(), (32+64)<<20)
	const partitions = 10_000
	partitioner := shuffle.Hash(partitions)
	s := register(t, open(t, blockd.Options{Memory: 32 << 20}), 1, partitioner)
	w, err := s.NewWriter(0, shuffle.WriteOptions{})
	must(t, err)
	want := make([]tally, partitions)
	must(t, generate(1, 1<<30/100+1, func(key, value []byte) error {
		want[partitioner.Partition(key)].add(key, value)
		return w.Add(t.Context(), key, value)
	}))
	must(t, w.Commit(t.Context()))

	for _, width := range []int{1, 777} {
		got := make([]tally, partitions)
		for from := 0; from < partitions; from += width {
			to := min(from+width, partitions)
			for rec, err := range s.Read(t.Context(), from, to, shuffle.ReadOptions{}) {
				p := partitioner.Partition(rec.Key)
				if err != nil || p < from || p >= to {
					t.Fatalf("[%d, %d) has a record of %d: %v", from, to, p, err)
				}
				got[p].add(rec.Key, rec.Value)
			}
		}
		for p := range got {
			if got[p] != want[p] {
				t.Fatalf("partition %d has %+v, want %+v", p, got[p], want[p])
			}
		}
	}
	must(t, s.Unregister(t.Context()))
}

func TestFourSortersSortFourGBBesideAFullCache(t *testing.T) {
	debug.FreeOSMemory()
	blocktest.LimitMemory(t, os.Getpid(), 128<<20)
	const cached, size = 1200, 64 << 10
	store := open(t, blockd.Options{Memory: 64 << 20})
	for i := range cached {
		must(t, store.Put(t.Context(), fmt.Sprint(i), blocktest.Data(uint64(i), size)))
	}
	blocktest.InParallel(t, 4, func(n int) error {
		sorter := shuffle.NewSorter(store, shuffle.SortOptions{})
		defer sorter.Close()
		var want, got tally
		if err := generate(uint64(n), 10_000_000, func(key, value []byte) error {
			want.add(key, value)
			return sorter.Add(t.Context(), key, value)
		}); err != nil {
			return err
		}
		var last []byte
		for rec, err := range sorter.Sorted(t.Context()) {
			if err != nil || bytes.Compare(last, rec.Key) > 0 {
				return fmt.Errorf("%x follows %x: %w", rec.Key, last, err)
			}
			last = append(last[:0], rec.Key...)
			got.add(rec.Key, rec.Value)
		}
		if got != want {
			return fmt.Errorf("got %+v, want %+v", got, want)
		}
		return nil
	})
	for i := range cached {
		must(t, store.View(t.Context(), fmt.Sprint(i), func(b []byte) error {
			if !bytes.Equal(b, blocktest.Data(uint64(i), size)) {
				t.Errorf("block %d has changed", i)
			}
			return nil
		}))
	}
}
