package rangecache

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func TestBuffersCountInMemory(t *testing.T) {
	const memory, readers, each = 8 * mib, 12, 2 * mib
	c, r := newCache(t, blockd.Options{Memory: memory}), newRemote(1, readers*each)
	var fetching sync.WaitGroup
	fetching.Add(readers)
	var held, heap int64
	allFetching := sync.OnceFunc(func() {
		fetching.Wait()
		held, heap = c.store.Stats().MemoryUsed, onHeap.Load()
	})
	blocktest.InParallel(t, readers, func(i int) error {
		arrive := sync.OnceFunc(fetching.Done)
		return r.check(r.openWith(t.Context(), c, func(ctx context.Context, p []byte, off int64) error {
			arrive()
			allFetching()
			return r.fetch(ctx, p, off)
		}), i*each, each)
	})
	if held < each || held > memory/2 || heap > maxOnHeap {
		t.Errorf("the fetches held %d bytes of Memory and %d of the heap", held, heap)
	}
	r.taken()
	must(t, r.scan(r.open(t.Context(), c), each))
	r.wantRequests(t) // Also those that got no buffer have been cached.
}

func TestTheDiskCachesWhileATaskHoldsAllMemory(t *testing.T) {
	c, r := newCache(t, blockd.Options{Memory: 8 * mib}), newRemote(1, 6*mib)
	task := c.store.NewTask("hog")
	defer task.Close()
	_, err := task.Alloc(t.Context(), 8*mib)
	must(t, err)
	waiter := c.store.NewTask("waiter")
	wait := start(func() error {
		_, err := waiter.Alloc(t.Context(), mib)
		return err
	})
	defer func() { must(t, waiter.Close()); blocktest.WantError(t, wait(), blockd.ErrClosed) }()

	must(t, r.scan(r.open(t.Context(), c), 10*kib))
	must(t, r.scan(r.open(t.Context(), c), 10*kib))
	if requests, total := r.taken(); total != 6*mib || len(requests) > 12 {
		t.Errorf("fetched %d bytes in %d requests", total, len(requests))
	}
}

func TestAFullStoreIsBypassed(t *testing.T) {
	for name, options := range map[string]blockd.Options{
		"disk":  {Memory: 4 * mib, Disk: 4 * mib},
		"quota": {Memory: 4 * mib, Quotas: []blockd.Quota{{Prefix: "cache/", Size: 2 * mib}}},
	} {
		t.Run(name, func(t *testing.T) {
			c, r := newCache(t, options), newRemote(1, 2*mib)
			var err error
			for i := 0; err == nil; i++ {
				err = c.store.Put(t.Context(), fmt.Sprint("cache/filler/", i), r.data[:pageSize/2], blockd.WithLevel(blockd.DiskOnly))
			}
			blocktest.WantError(t, err, blockd.ErrDiskFull)

			f := r.open(t.Context(), c)
			must(t, r.scan(f, 16*kib))
			if _, total := r.taken(); total > 2*mib+2*pageSize {
				t.Errorf("fetched %d bytes for 2 MiB", total)
			}

			_, err = c.store.DeletePrefix(t.Context(), "cache/")
			must(t, errors.Join(err, r.check(f, 5, 10), r.check(f, 500, 10)))
			r.wantRequests(t, request{0, pageSize})
		})
	}
}

func TestABadPageIsFetchedAgain(t *testing.T) {
	dir, r := t.TempDir(), newRemote(1, 8*pageSize)
	c := cacheIn(t, dir, blockd.Options{Memory: 4 * mib})
	f := r.open(t.Context(), c)
	must(t, r.check(f, 0, len(r.data)))
	must(t, c.store.Put(t.Context(), f.id(5), []byte("another program's")))
	must(t, c.store.Close())
	blocktest.Flip(t, dir, r.data, 2*pageSize+100_000)
	r.taken()

	c = cacheIn(t, dir, blockd.Options{Memory: 4 * mib})
	for range 2 {
		must(t, r.check(r.open(t.Context(), c), 0, len(r.data)))
	}
	r.wantRequests(t, request{2 * pageSize, pageSize}, request{5 * pageSize, pageSize})
}

func TestAScanAdaptsToASmallQuota(t *testing.T) {
	const quota = 2 * mib
	c := newCache(t, blockd.Options{Memory: 64 * mib, Quotas: []blockd.Quota{{Prefix: "cache/", Size: quota, Evict: true}}})
	r := newRemote(1, 32*mib)
	must(t, r.scan(r.open(t.Context(), c), 64*kib))
	settle(t, c)
	_, total := r.taken()
	if pages := c.store.Stats().Blocks; total > 2*32*mib || pages > quota/pageSize {
		t.Errorf("fetched %d bytes for 32 MiB, and kept %d pages", total, pages)
	}
}

func TestAHotPageComesBackToMemory(t *testing.T) {
	dir, r := t.TempDir(), newRemote(1, mib)
	c := cacheIn(t, dir, blockd.Options{Memory: 4 * mib})
	must(t, errors.Join(r.check(r.open(t.Context(), c), 0, mib), c.store.Close()))
	c = cacheIn(t, dir, blockd.Options{Memory: 4 * mib})
	f := r.open(t.Context(), c)
	blocktest.Eventually(t, "a read hits memory", func() bool {
		must(t, r.check(f, 5, 10))
		return c.store.Stats().MemoryHits > 0
	})
}
