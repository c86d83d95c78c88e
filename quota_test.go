package blockd_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

// lot is the size of most blocks here.
const lot = 4 << 10

func quotaOf(lots int64, evict bool) blockd.Options {
	return blockd.Options{Quotas: []blockd.Quota{{Prefix: "q/", Size: lots * lot, Evict: evict}}}
}

func (r *rig) ids(prefix string) (ids []string) {
	r.t.Helper()
	for info, err := range r.List(r.t.Context(), prefix) {
		r.must(err)
		ids = append(ids, info.ID)
	}
	return ids
}

func (r *rig) wantIDs(prefix string, want ...string) {
	r.t.Helper()
	if got := r.ids(prefix); !slices.Equal(got, want) {
		r.t.Fatalf("the store has %q, want %q", got, want)
	}
}

func (r *rig) usage(prefix string) blockd.Usage {
	r.t.Helper()
	usage, err := r.Usage(r.t.Context(), prefix)
	r.must(err)
	return usage
}

// wantQuotasRight checks each quota's count against a listing, and against its size. A
// quota that does not evict may be over that, if a crash has brought back larger versions.
func (r *rig) wantQuotasRight() {
	r.t.Helper()
	for _, q := range r.Stats().Quotas {
		evicts := slices.ContainsFunc(r.options.Quotas, func(o blockd.Quota) bool { return o.Prefix == q.Prefix && o.Evict })
		if listed := r.usage(q.Prefix); q.Usage != listed || evicts && q.Bytes > q.Size {
			r.t.Fatalf("the quota has %+v, and its blocks are %+v", q, listed)
		}
	}
	if reserved := r.QuotaReserved(); reserved != 0 {
		r.t.Fatalf("%d bytes are still reserved", reserved)
	}
}

func TestBadQuotasAreRefused(t *testing.T) {
	for want, quotas := range map[string][]blockd.Quota{
		"it is empty":            {{Size: 1}},
		"control character":      {{Prefix: "\x05", Size: 1}},
		"must be positive":       {{Prefix: "a"}},
		"negative time to live":  {{Prefix: "a", Size: 1, TTL: -1}},
		`"a" and "a" overlap`:    {{Prefix: "a", Size: 1}, {Prefix: "a", Size: 2}},
		`"a/" and "a/b" overlap`: {{Prefix: "a/b", Size: 1}, {Prefix: "b/", Size: 1}, {Prefix: "a/", Size: 1}},
	} {
		_, err := blockd.Open(t.TempDir(), blockd.Options{Quotas: quotas})
		if !errors.Is(err, blockd.ErrInvalidOption) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAFullQuotaRefusesOnlyGrowth(t *testing.T) {
	r := newRig(t, quotaOf(3, false))
	r.put("q/a", 2*lot)
	r.put("q/b", lot, straightToDisk)
	err := r.tryPut("q/c", 1)
	r.wantError(err, blockd.ErrDiskFull)
	if !strings.Contains(err.Error(), `the quota of "q/" is 12288, of which blocks hold 12288`) {
		t.Errorf("the error is %q", err)
	}
	r.wantError(r.tryPut("q/b", lot+1), blockd.ErrDiskFull)
	r.wantError(r.upload("q/c", []byte("x")), blockd.ErrDiskFull)
	_, err = r.Create(t.Context(), "q/c", blockd.WithSize(1))
	r.wantError(err, blockd.ErrDiskFull)
	r.put("q", 10*lot)
	r.put("q/b", lot)
	r.put("q/a", lot)
	r.put("q/c", lot)

	r.options = quotaOf(1, false)
	r.reopen()
	r.wantError(r.tryPut("q/d", 1), blockd.ErrDiskFull)
	r.put("q/a", lot)
	r.wantAll()
}

func TestAQuotaEvictsItsOwnOldestBlocks(t *testing.T) {
	r := newRig(t, quotaOf(3, true))
	for _, id := range []string{"p", "r", "q/z", "q/a", "q/m", "q/b"} {
		r.put(id, lot)
	}
	r.wantIDs("", "p", "q/a", "q/b", "q/m", "r")
	r.put("q/a", 2*lot) // It is the oldest, but evicting it would make no room.
	r.wantIDs("", "p", "q/a", "q/b", "r")
	r.wantError(r.tryPut("q/large", 3*lot+1), blockd.ErrDiskFull)
	r.wantError(r.tryPut("q/b", 3*lot, blockd.IfAbsent()), blockd.ErrExists)
	r.wantIDs("q/", "q/a", "q/b")
	if evicted := r.Stats().Evicted; evicted != 2 {
		t.Errorf("%d evictions were counted", evicted)
	}

	r.options = quotaOf(2, true)
	r.reopen()
	r.wantIDs("", "p", "q/a", "r")
	r.wantQuotasRight()
}

func TestALargeQuotaEvictsOldBlocksWhateverTheirIDs(t *testing.T) {
	const blocks = 3000
	for name, idOf := range map[string]func(int) int{
		"rising":    func(i int) int { return i },
		"falling":   func(i int) int { return 999_999 - i },
		"scattered": func(i int) int { return i * 387_799 % 1_000_000 },
	} {
		r := newRig(t, blockd.Options{Quotas: []blockd.Quota{{Prefix: "q/", Size: blocks, Evict: true}}})
		id := func(i int) string { return fmt.Sprintf("q/%06d", idOf(i)) }
		for i := range 3 * blocks {
			r.must(r.Put(t.Context(), id(i), []byte{0}))
			if _, err := r.Stat(t.Context(), id(max(i-blocks*2/3, 0))); err != nil {
				t.Fatalf("%s: one of the newest two thirds has gone: %v", name, err)
			}
		}
		if got := r.usage("q/").Blocks; got != blocks {
			t.Errorf("%s: the quota has %d blocks", name, got)
		}
	}
}

func TestAnEvictedBlockStaysGoneAfterAKill(t *testing.T) {
	r := newRig(t, quotaOf(1, true), func(r *rig) { r.env.Tick = time.Hour })
	r.put("q/a", lot, blockd.Durable())
	r.put("q/a", lot) // Its record is the earlier version's.
	r.put("q/b", lot)
	r.kill()
	r.open()
	r.wantIDs("q/a")
}

func TestAnUploadTakesItsQuotaAsItsBytesArrive(t *testing.T) {
	for name, options := range map[string][]blockd.PutOption{
		"unknown size": nil, "announced": {blockd.WithSize(200 * lot)}, "on disk": {straightToDisk},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, quotaOf(200, true))
			r.putMany("q/", 200, lot)
			w := r.create("q/upload", options...)
			for arrived := int64(0); arrived < 150; arrived += 5 {
				if left := r.usage("q/").Blocks; left != 200-arrived {
					t.Fatalf("%d blocks are left after %d lots have arrived", left, arrived)
				}
				r.write(w, 5*lot)
			}
			r.must(w.Close())
			r.wantQuotasRight()
		})
	}
}

func TestAPutWaitsALittleForWritersThatFillItsQuota(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, quotaOf(4, true))
		r.put("q/old", lot)
		w := r.create("q/upload")
		r.write(w, 3*lot)
		err := r.tryPut("q/a", 2*lot)
		r.wantError(err, blockd.ErrDiskFull)
		if !strings.Contains(err.Error(), "other writers 12288") {
			t.Errorf("the error is %q", err)
		}
		brief, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		r.wantError(r.Put(brief, "q/a", make([]byte, 2*lot)), context.DeadlineExceeded)
		r.wantIDs("q/", "q/old")

		done := make(chan error)
		go func() { done <- r.tryPut("q/a", 2*lot) }()
		synctest.Wait()
		r.must(errors.Join(w.Commit(), <-done))
		r.wantIDs("q/", "q/a")
	})
}

func TestAReplacementNeedsRoomOnceItsPredecessorHasGone(t *testing.T) {
	for _, evict := range []bool{false, true} {
		r := newRig(t, quotaOf(2, evict))
		r.put("q/a", 2*lot)
		w := r.create("q/a")
		r.write(w, 2*lot)
		r.delete("q/a")
		r.put("q/b", lot)
		if err := w.Commit(); evict {
			r.must(err)
			r.wantIDs("q/", "q/a")
		} else {
			r.wantError(err, blockd.ErrDiskFull)
			r.wantIDs("q/", "q/b")
		}
		r.wantQuotasRight()
	}
}

func TestAQuotaGivesItsTTLAndExpiredBlocksMakeRoom(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		for _, evict := range []bool{false, true} {
			options := quotaOf(3, evict)
			options.Quotas[0].TTL = time.Minute
			r := newRig(t, options, func(r *rig) { r.env.Tick = 24 * time.Hour })
			r.put("outside", lot)
			r.put("q/own", lot, blockd.WithTTL(time.Hour))
			r.put("q/put", lot)
			r.must(r.upload("q/upload", make([]byte, lot)))
			time.Sleep(59 * time.Second)
			r.wantIDs("", "outside", "q/own", "q/put", "q/upload")
			time.Sleep(2 * time.Second)
			r.put("q/new", 2*lot)
			r.wantIDs("", "outside", "q/new", "q/own")
		}
	})
}

func TestALostBlockLeavesItsQuota(t *testing.T) {
	r := newRig(t, quotaOf(2, false), realFiles)
	r.putMany("q/", 2, lot)
	r.sync()
	r.flip("q/0", 100)
	r.wantLost("q/0")
	r.wantQuotasRight()
	r.put("q/2", lot)
}

func TestConcurrentPutsFillAQuotaExactly(t *testing.T) {
	const writers, each = 8, 100
	r := newRig(t, quotaOf(writers*each, false))
	blocktest.InParallel(t, writers, func(w int) (err error) {
		for i := 0; i < 3*each && err == nil; i++ {
			err = r.Put(t.Context(), fmt.Sprint("q/", w, "/", i%each), make([]byte, lot))
		}
		return err
	})
	r.wantQuotasRight()
}

func TestAQuotaHoldsUnderConcurrentUse(t *testing.T) {
	const workers, largest = 6, 4
	r := newRig(t, quotaOf(workers*largest, true)) // So no writer is crowded out, however slow the others are.
	r.putMany("outside/", 10, lot)
	blocktest.InParallel(t, workers, func(worker int) error {
		random := rand.New(rand.NewPCG(1, uint64(worker)))
		for range 1000 {
			id, data := fmt.Sprint("q/", random.IntN(20)), make([]byte, random.IntN(largest*lot))
			var err error
			switch random.IntN(6) {
			case 0:
				err = r.Delete(t.Context(), id)
			case 1:
				err = r.upload(id, data)
			case 2, 3:
				err = r.View(t.Context(), id, func([]byte) error { return nil })
			default:
				err = r.Put(t.Context(), id, data, blockd.WithLevel(blockd.Level(random.IntN(3))))
			}
			if err != nil && !errors.Is(err, blockd.ErrNotFound) {
				return err
			}
			if q := r.Stats().Quotas[0]; q.Bytes > q.Size {
				return fmt.Errorf("the quota has %+v", q)
			}
		}
		return nil
	})
	r.wantQuotasRight()
	if got := r.usage("outside/"); got != (blockd.Usage{Blocks: 10, Bytes: 10 * lot}) {
		t.Errorf("outside of the quota are %+v", got)
	}
}

// The listing is the model: the count has to agree with it after whatever makes blocks come and
// go, and a quota that does not evict has to refuse just the puts that it says would not fit.
func TestQuotasAgreeWithAModel(t *testing.T) {
	const largest, size = 60 << 10, 500 << 10
	quotas := []blockd.Quota{
		{Prefix: "strict/", Size: size},
		{Prefix: "cache/", Size: size, Evict: true},
		{Prefix: "brief/", Size: size, Evict: true, TTL: 5 * time.Second},
	}
	prefixes := []string{"strict/", "cache/", "brief/", "cache", "other/"}
	for seed, options := range []blockd.Options{
		{Memory: 512 << 10},
		{Memory: 512 << 10, Key: make([]byte, blockd.KeySize), Compression: blockd.CompressionS2},
		{Memory: 256 << 10, Disk: 2 << 20, EvictWhenFull: true},
	} {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inFakeTime(t, func(t *testing.T) {
				options.Quotas = quotas
				r, random := newRig(t, options), rand.New(rand.NewPCG(uint64(seed), 0))
				var refusals int
				for range 1000 {
					prefix := prefixes[random.IntN(len(prefixes))]
					id, n := fmt.Sprint(prefix, random.IntN(40)), random.IntN(largest)
					with := []blockd.PutOption{blockd.WithLevel(blockd.Level(random.IntN(3)))}
					if random.IntN(5) == 0 {
						with = append(with, blockd.WithTTL(3*time.Second))
					}
					old, _ := r.Stat(t.Context(), id)
					fits := prefix != "strict/" || int64(n) <= old.Size || r.usage(prefix).Bytes-old.Size+int64(n) <= size
					switch choice := random.IntN(100); {
					case choice < 50 && fits:
						r.put(id, n, with...)
					case choice < 50:
						r.wantError(r.tryPut(id, n, with...), blockd.ErrDiskFull)
						refusals++
					case choice < 70: // Its own memory may drop blocks, and so make room.
						if err := r.upload(id, make([]byte, n), with...); fits || !errors.Is(err, blockd.ErrDiskFull) {
							r.must(err)
						}
					case choice < 75:
						w := r.create(id, with...)
						_, _ = w.Write(make([]byte, n)) // It is given up in either case.
						r.must(w.Close())
					case choice < 85:
						_ = r.View(t.Context(), id, func([]byte) error { return nil }) // It may be missing.
					case choice < 92:
						_ = r.Delete(t.Context(), id) // So may this.
					case choice < 94:
						_, err := r.DeletePrefix(t.Context(), prefix+"1")
						r.must(err)
					case choice < 98:
						time.Sleep(2 * time.Second)
					case choice < 99:
						r.reopen()
					default:
						r.kill()
						r.open()
					}
					synctest.Wait()
					_, err := r.RemoveExpired(t.Context())
					r.must(err)
					r.wantQuotasRight()
				}
				if refusals == 0 && !options.EvictWhenFull {
					t.Error("the strict quota was never full")
				}
			})
		})
	}
}

func TestTheStorageFractionSaysWhatTasksMayTakeFromTheCache(t *testing.T) {
	const memory, table = 64 << 20, 40 << 20
	for fraction, want := range map[float64]error{0: blockd.ErrNoMemory, 0.25: nil} {
		r := newRig(t, blockd.Options{Memory: memory, StorageFraction: fraction})
		r.must(r.SetMemory(t.Context(), memory)) // It keeps the fraction.
		block := make([]byte, 1<<20)
		for i := range 64 {
			r.must(r.Put(t.Context(), fmt.Sprint("cold/", i), block, blockd.WithLevel(blockd.MemoryOnly)))
		}
		task := r.NewTask("join")
		_, err := task.Alloc(t.Context(), table)
		r.wantError(err, want)
		_, err = task.Alloc(t.Context(), table)
		r.wantError(err, blockd.ErrNoMemory)
		if cached := r.Stats().Cached; cached < memory/4-2<<20 {
			t.Errorf("a fraction of %v has kept %d bytes", fraction, cached)
		}
		_ = task.Close()
	}
	for _, fraction := range []float64{-0.1, 1.1, math.NaN()} {
		_, err := blockd.Open(t.TempDir(), blockd.Options{StorageFraction: fraction})
		blocktest.WantError(t, err, blockd.ErrInvalidOption)
	}
}

func TestACacheInAQuotaLeavesTheRestOfALimitedDiskAlone(t *testing.T) {
	options := quotaOf(1000, true)
	options.Disk = 2000 * lot
	r, random := newRig(t, options), rand.New(rand.NewPCG(1, 1))
	r.putMany("work/", 40, 10*lot)
	for i := range 1500 {
		r.put(fmt.Sprint("q/", i), random.IntN(20*lot))
	}
	r.reopen()
	r.wantQuotasRight()
	for _, lost := range r.survey() {
		if !strings.HasPrefix(lost, "q/") {
			t.Fatalf("%s has gone", lost)
		}
	}
}

func TestAPutThatEvictsCanLeaveAHungDisk(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, quotaOf(2, true))
		r.putMany("q/", 2, lot)
		r.sync()
		thaw := r.hang(r.dir, true)
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		r.wantError(r.Put(brief, "q/a", make([]byte, lot)), context.DeadlineExceeded)
		thaw()
		r.wantQuotasRight()
		r.put("q/a", lot)
		r.wantIDs("q/", "q/1", "q/a")
	})
}
