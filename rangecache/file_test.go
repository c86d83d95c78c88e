package rangecache

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func TestAFileIsAReaderAt(t *testing.T) {
	c := newCache(t, blockd.Options{Memory: 16 * mib})
	for _, size := range []int{0, 1, 7, pageSize, pageSize + 1} {
		r := newRemote(uint64(size), size)
		f := r.open(t.Context(), c)
		must(t, iotest.TestReader(io.NewSectionReader(f, 0, f.Size()), r.data))
		for off, want := range map[int64]int{0: size, f.Size(): 0, math.MaxInt64: 0} {
			if n, err := f.ReadAt(make([]byte, size+1), off); n != want || err != io.EOF { //nolint:errorlint // it must be bare
				t.Errorf("reading past the end of %d bytes from %d gave %d, %v", size, off, n, err)
			}
		}
		if _, err := f.ReadAt(make([]byte, 1), -1); err == nil {
			t.Error("a negative offset was taken")
		}
	}
	_, err := c.Open(t.Context(), "unknown length", "", -1, nil).ReadAt(make([]byte, 1), 0)
	blocktest.WantError(t, err, blockd.ErrInvalidOption)
}

func TestTheLongestPrefixAndFileWork(t *testing.T) {
	store := newCache(t, blockd.Options{Memory: 16 * mib}).store
	longest := strings.Repeat("p", blockd.MaxIDLength-maxSuffix)
	for _, prefix := range []string{longest + "p", "\x02scratch", "a\n", "\xff"} {
		_, err := New(store, Options{Prefix: prefix})
		blocktest.WantError(t, err, blockd.ErrInvalidOption)
	}
	c, err := New(store, Options{Prefix: longest})
	must(t, err)
	f := c.Open(t.Context(), "zeros", "", math.MaxInt64, func(_ context.Context, p []byte, _ int64) error {
		clear(p)
		return nil
	})
	for page := int64(3); page > 0; page-- {
		_, err = f.ReadAt(make([]byte, pageSize), math.MaxInt64-page*pageSize)
		must(t, err)
	}
	settle(t, c)
	if n := store.Stats().Blocks; n != 4 {
		t.Errorf("%d pages are stored, want 4", n)
	}
}

func TestIDsNeverChange(t *testing.T) {
	f := newCache(t, blockd.Options{}).Open(t.Context(), "s3://bucket/file", `"etag"`, 1<<30, nil)
	if got, want := f.id(255), "cache/3vu8jsEh6lBiMnogJ85AOZJ2eyMvfwZs/ff"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestEachNameVersionAndSizeHasItsOwnBytes(t *testing.T) {
	c := newCache(t, blockd.Options{Memory: 16 * mib})
	long := strings.Repeat("n", 100_000)
	files := []struct {
		name, version string
		size          int
	}{
		{"", "", 99}, {"a", "", 99}, {"", "a", 99}, {"a", "1", 99}, {"a", "2", 99}, {"a1", "", 99},
		{"a/b", "c", 99}, {"a", "b/c", 99}, {"a\x00", "b", 99}, {"a", "\x00b", 99}, {"\x02\n\xff", "\xfe", 99}, {"\x02\n\xfe", "\xfe", 99},
		{long, "1", 99}, {long + "n", "1", 99}, {"a", long, 99}, {"a", long + "n", 99},
		{"grown", "", 2 * pageSize}, {"grown", "", 3 * pageSize},
	}
	for _, wantFetches := range []int{1, 0} {
		for i, file := range files {
			r := newRemote(uint64(i), file.size)
			must(t, r.check(c.Open(t.Context(), file.name, file.version, int64(file.size), r.fetch), 0, file.size))
			if got, _ := r.taken(); len(got) != wantFetches {
				t.Errorf("file %d took %d fetches, want %d", i, len(got), wantFetches)
			}
		}
	}
}

func TestNeighbouringMissesMerge(t *testing.T) {
	c, r := newCache(t, blockd.Options{Memory: 16 * mib}), newRemote(1, 10*mib+5)
	must(t, r.check(r.open(t.Context(), c), 3*pageSize+9, 1))
	r.wantRequests(t, request{3 * pageSize, pageSize})

	must(t, r.check(r.open(t.Context(), c), 9, len(r.data)-10))
	const after = 4 * pageSize
	r.wantRequests(t, request{0, 3 * pageSize}, request{after, 4 * mib}, request{after + 4*mib, 4 * mib}, request{after + 8*mib, 2*mib + 5 - after})
}

func TestTheCacheIsWarmAfterARestart(t *testing.T) {
	for name, options := range map[string]blockd.Options{
		"plain": {Memory: 2 * mib},
		"coded": {Memory: 2 * mib, Compression: blockd.CompressionS2, Key: blocktest.Data(0, blockd.KeySize)},
	} {
		t.Run(name, func(t *testing.T) {
			dir, r := t.TempDir(), newRemote(1, 6*mib+5)
			c := cacheIn(t, dir, options)
			f := r.open(t.Context(), c)
			must(t, r.scan(f, 50*kib))
			must(t, c.store.Close())
			blocktest.WantError(t, r.check(f, 0, 1), blockd.ErrClosed)
			r.taken()

			must(t, r.scan(r.open(t.Context(), cacheIn(t, dir, options)), 30*kib))
			r.wantRequests(t)
		})
	}
}

func TestAFailedOrShortFetchCachesNothing(t *testing.T) {
	c, r := newCache(t, blockd.Options{Memory: 16 * mib}), newRemote(1, mib)
	for _, failure := range []struct{ says, want error }{
		{errSource, errSource},
		{io.ErrUnexpectedEOF, io.ErrUnexpectedEOF},
		{io.EOF, io.ErrUnexpectedEOF},
		{fmt.Errorf("get: %w", io.EOF), io.ErrUnexpectedEOF},
		{nil, io.ErrUnexpectedEOF},
	} {
		f := r.openWith(t.Context(), c, func(_ context.Context, p []byte, off int64) error {
			copy(p[:len(p)-100], r.data[off:])
			return failure.says
		})
		err := r.check(f, 0, mib)
		blocktest.WantError(t, err, failure.want)
		if errors.Is(err, io.EOF) || !strings.Contains(err.Error(), "s3://bucket/file") || c.store.Stats().Blocks > 0 {
			t.Errorf("%v left %d blocks, and gave: %v", failure.says, c.store.Stats().Blocks, err)
		}
	}
	must(t, r.check(r.open(t.Context(), c), 0, mib))
}

func TestConcurrentMissesShareAFetch(t *testing.T) {
	const readers = 16
	c, r := newCache(t, blockd.Options{Memory: 16 * mib}), newRemote(1, mib)
	proceed := make(chan struct{})
	wait := start(func() error {
		awaitMisses(t, c, readers)
		close(proceed)
		return nil
	})
	blocktest.InParallel(t, readers, func(i int) error {
		return r.check(r.openWith(t.Context(), c, func(ctx context.Context, p []byte, off int64) error {
			<-proceed
			return r.fetch(ctx, p, off)
		}), i, 3*pageSize-i)
	})
	must(t, wait())
	r.wantRequests(t, request{0, 3 * pageSize})
}

func TestAFetchThatGoesWrongCostsOnlyItsCaller(t *testing.T) {
	const others = 8
	for _, mishap := range []string{"error", "panic", "cancel", "cancel and hang"} {
		t.Run(mishap, func(t *testing.T) {
			c, r := newCache(t, blockd.Options{Memory: 16 * mib}), newRemote(1, mib)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			fetching, othersDone := make(chan struct{}), make(chan struct{})
			first := r.openWith(ctx, c, func(ctx context.Context, _ []byte, _ int64) error {
				close(fetching)
				awaitMisses(t, c, 1+others)
				switch mishap {
				case "error":
					return errSource
				case "panic":
					panic(errSource)
				}
				cancel()
				if mishap == "cancel and hang" {
					<-othersDone
				}
				return errors.Join(errSource, ctx.Err())
			})
			wait := start(func() (err error) {
				defer func() {
					if cause := recover(); cause != nil {
						err = cause.(error)
					}
				}()
				return r.check(first, 0, mib)
			})
			<-fetching
			blocktest.InParallel(t, others, func(int) error { return r.check(r.open(t.Context(), c), 0, mib) })
			close(othersDone)
			blocktest.WantError(t, wait(), errSource)
			r.wantRequests(t, request{0, mib})
		})
	}
}

func TestAWaitEndsWithItsContextOrTheStore(t *testing.T) {
	c, r := newCache(t, blockd.Options{Memory: 16 * mib}), newRemote(1, mib)
	fetching, proceed := make(chan struct{}), make(chan struct{})
	fetcher := start(func() error {
		return r.check(r.openWith(t.Context(), c, func(ctx context.Context, p []byte, off int64) error {
			close(fetching)
			<-proceed
			return r.fetch(ctx, p, off) // The buffer outlasts the store.
		}), 0, mib)
	})
	<-fetching
	ctx, cancel := context.WithCancel(t.Context())
	cancelled := start(func() error { return r.check(r.open(ctx, c), 0, 1) })
	closed := start(func() error { return r.check(r.open(t.Context(), c), 0, 1) })
	awaitMisses(t, c, 3)

	cancel()
	blocktest.WantError(t, cancelled(), context.Canceled)
	must(t, c.store.Close())
	blocktest.WantError(t, closed(), blockd.ErrClosed)
	close(proceed)
	must(t, fetcher())
}
