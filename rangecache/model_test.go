package rangecache

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

// The model of a cache is its source. Whatever the store is like and whatever other readers
// do, a read gives the bytes of its version, or the error of its own fetch or context.
func TestAgainstTheModel(t *testing.T) {
	var versions []*remote
	for i, size := range []int{1, pageSize, 3*mib + 17, 3*mib + 17, 5 * mib} {
		versions = append(versions, newRemote(uint64(i), size))
	}
	for seed, options := range []blockd.Options{
		{Memory: 32 * mib},
		{Memory: 100 * kib},
		{Memory: 2 * mib, Disk: 4 * mib},
		{Memory: 2 * mib, Disk: 8 * mib, EvictWhenFull: true},
		{Memory: 4 * mib, Compression: blockd.CompressionS2, Key: blocktest.Data(0, blockd.KeySize)},
		{Memory: 8 * mib, Quotas: []blockd.Quota{{Prefix: "cache/", Size: mib}}},
		{Memory: 8 * mib, Quotas: []blockd.Quota{{Prefix: "cache/", Size: mib, Evict: true}}},
		{Memory: 8 * mib, Quotas: []blockd.Quota{{Prefix: "cache/", Size: 64 * kib, Evict: true}}},
		{Memory: 8 * mib, Quotas: []blockd.Quota{{Prefix: "cache/", Size: 8 * mib, Evict: true, TTL: time.Millisecond}}},
	} {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			dir := t.TempDir()
			for restart := range 2 {
				c := cacheIn(t, dir, options)
				blocktest.InParallel(t, 4, func(reader int) (err error) {
					random := rand.New(rand.NewPCG(uint64(seed), uint64(4*restart+reader)))
					for range 15 {
						err = errors.Join(err, visit(t.Context(), c, random, versions))
					}
					return err
				})
				must(t, c.store.Close())
			}
		})
	}
}

// visit opens a version, with a source that may be bad in places, and makes some reads.
func visit(ctx context.Context, c *Cache, random *rand.Rand, versions []*remote) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	version := random.IntN(len(versions))
	r, mishap, badPage := versions[version], random.IntN(8), random.Int64N(12)
	f := c.Open(ctx, "file", fmt.Sprint(version), int64(len(r.data)), func(ctx context.Context, p []byte, off int64) error {
		if pages := covering(off, int64(len(p))); mishap > 1 || badPage < pages.first || badPage >= pages.end {
			return r.fetch(ctx, p, off)
		}
		clear(p)
		if mishap == 1 {
			cancel()
		}
		return errSource
	})
	off, most := 0, 1<<random.IntN(22)
	for range 20 {
		if off == len(r.data) || random.IntN(8) == 0 {
			off = random.IntN(len(r.data))
		}
		n := min(1+random.IntN(most), len(r.data)-off)
		err := r.check(f, off, n)
		if mishap <= 1 && errors.Is(err, errSource) || mishap == 1 && errors.Is(err, context.Canceled) {
			break
		}
		if err != nil {
			return err
		}
		off += n
	}
	if mishap == 2 {
		_, err := c.store.DeletePrefix(ctx, f.stem)
		return err
	}
	return nil
}
