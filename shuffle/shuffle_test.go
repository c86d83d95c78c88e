package shuffle_test

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/shuffle"
)

func register(t *testing.T, store *blockd.Store, maps int, partitioner shuffle.Partitioner) *shuffle.Shuffle {
	s, err := shuffle.Register(store, shuffle.Options{Maps: maps, Partitioner: partitioner})
	must(t, err)
	return s
}

func runMap(t *testing.T, s *shuffle.Shuffle, mapID int, options shuffle.WriteOptions, all []shuffle.Record) error {
	w, err := s.NewWriter(mapID, options)
	if err != nil {
		return err
	}
	defer w.Close()
	for _, rec := range all {
		if err := w.Add(t.Context(), rec.Key, rec.Value); err != nil {
			return err
		}
	}
	return w.Commit(t.Context())
}

func TestEveryRangeAgreesWithAModel(t *testing.T) {
	byRange, err := shuffle.Range([][]byte{{}, {0x40}, {0x40, 0}, {0xc0}})
	must(t, err)
	for name, partitioner := range map[string]shuffle.Partitioner{"hash": shuffle.Hash(5), "range": byRange} {
		t.Run(name, func(t *testing.T) {
			store := open(t, blockd.Options{Memory: 2 << 20})
			var maps [][]shuffle.Record
			for m, n := range []int{30_000, 0, 1, 10_000} {
				maps = append(maps, records(uint64(m), n, keyShapes["random"], 100_000))
			}
			maps[3] = sorted(maps[3]) // which keeps a range's partitions in order too
			plain, summed := register(t, store, len(maps), partitioner), register(t, store, len(maps), partitioner)
			blocktest.InParallel(t, len(maps), func(m int) error {
				return errors.Join(runMap(t, plain, m, shuffle.WriteOptions{}, maps[m]),
					runMap(t, summed, m, shuffle.WriteOptions{Combine: concatenate}, maps[m]))
			})
			for from := range 6 {
				for to := from; to <= 5; to++ {
					var want []shuffle.Record
					for _, all := range maps {
						for p := from; p < to; p++ {
							want = append(want, slices.DeleteFunc(slices.Clone(all), func(r shuffle.Record) bool { return partitioner.Partition(r.Key) != p })...)
						}
					}
					wantRecords(t, plain.Read(t.Context(), from, to, shuffle.ReadOptions{}), want)
					wantRecords(t, plain.Read(t.Context(), from, to, shuffle.ReadOptions{Sorted: true}), sorted(want))
					wantRecords(t, summed.Read(t.Context(), from, to, shuffle.ReadOptions{Combine: concatenate}), combined(want))
				}
			}
			must(t, errors.Join(plain.Unregister(t.Context()), summed.Unregister(t.Context())))
			wantError(t, firstError(plain.Read(t.Context(), 0, 1, shuffle.ReadOptions{})), blockd.ErrClosed)
			wantError(t, runMap(t, plain, 1, shuffle.WriteOptions{}, maps[2]), blockd.ErrClosed)
		})
	}
}

func TestTheFirstAttemptWins(t *testing.T) {
	s := register(t, open(t, blockd.Options{Memory: 4 << 20}), 1, shuffle.Hash(1))
	attempt := func(i int) []shuffle.Record { return records(uint64(i), 1000, keyShapes["few"], 0) }
	var winner, winners atomic.Int64
	blocktest.InParallel(t, 8, func(i int) error {
		err := runMap(t, s, 0, shuffle.WriteOptions{}, attempt(i))
		if err == nil {
			winner.Store(int64(i))
			winners.Add(1)
		} else if errors.Is(err, blockd.ErrExists) {
			return nil
		}
		return err
	})
	if winners.Load() != 1 {
		t.Errorf("%d attempts won", winners.Load())
	}
	wantRecords(t, s.Read(t.Context(), 0, 1, shuffle.ReadOptions{}), attempt(int(winner.Load())))
	must(t, s.Unregister(t.Context()))
}

func TestAReadNamesTheMapsToRun(t *testing.T) {
	dir := t.TempDir()
	s := register(t, blocktest.Open(t, dir, blockd.Options{Memory: 4 << 20}), 3, shuffle.Hash(1))
	wantMissing := func(maps ...int) {
		t.Helper()
		err := firstError(s.Read(t.Context(), 0, 1, shuffle.ReadOptions{}))
		if missing, ok := errors.AsType[*shuffle.MissingError](err); !ok || !slices.Equal(missing.Maps, maps) {
			t.Fatalf("got %v, want maps %v to be missing", err, maps)
		}
	}
	var all []shuffle.Record
	for m := range 3 {
		all = append(all, shuffle.Record{Value: blocktest.Data(uint64(m), 1000)})
	}
	must(t, runMap(t, s, 1, shuffle.WriteOptions{}, all[1:2]))
	wantMissing(0, 2)
	must(t, errors.Join(runMap(t, s, 0, shuffle.WriteOptions{}, all[:1]), runMap(t, s, 2, shuffle.WriteOptions{}, all[2:])))
	blocktest.Flip(t, dir, all[1].Value, 500)
	wantMissing(1)
	must(t, runMap(t, s, 1, shuffle.WriteOptions{}, all[1:2]))
	wantRecords(t, s.Read(t.Context(), 0, 1, shuffle.ReadOptions{}), all)
}

func TestBadArgumentsAreRefused(t *testing.T) {
	store := open(t, blockd.Options{Memory: 1 << 20})
	for _, options := range []shuffle.Options{{Maps: 1}, {Maps: -1, Partitioner: shuffle.Hash(1)}, {Partitioner: shuffle.Hash(0)}} {
		_, err := shuffle.Register(store, options)
		wantError(t, err, blockd.ErrInvalidOption)
	}
	_, err := shuffle.Range([][]byte{{2}, {2}})
	wantError(t, err, blockd.ErrInvalidOption)
	s := register(t, store, 1, shuffle.Hash(2))
	wantError(t, runMap(t, s, 1, shuffle.WriteOptions{}, nil), blockd.ErrInvalidOption)
	for _, r := range [][2]int{{-1, 1}, {2, 1}, {0, 3}} {
		wantError(t, firstError(s.Read(t.Context(), r[0], r[1], shuffle.ReadOptions{})), blockd.ErrInvalidOption)
	}
}

// Processes of different releases may take part in one shuffle.
func TestHashPartitionsAreFixed(t *testing.T) {
	// The top 16 bits of the XXH64 of each key.
	for key, want := range map[string]int{"": 0xef46, "a": 0xd24e, "abc": 0x44bc} {
		if got := shuffle.Hash(1 << 16).Partition(fmt.Append(nil, key)); got != want {
			t.Errorf("%q is in partition %#x, want %#x", key, got, want)
		}
	}
}
