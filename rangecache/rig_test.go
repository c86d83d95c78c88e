package rangecache

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	kib = 1 << 10
	mib = 1 << 20
)

var (
	must      = blocktest.Must
	errSource = errors.New("the source is down")
)

type fetcher = func(ctx context.Context, p []byte, off int64) error

// A request is what one fetch asked for.
type request struct{ off, n int64 }

// A remote is a file that notes what is fetched of it.
type remote struct {
	data []byte

	mu       sync.Mutex
	requests []request
}

func newRemote(seed uint64, size int) *remote { return &remote{data: blocktest.Data(seed, size)} }

func (r *remote) fetch(_ context.Context, p []byte, off int64) error {
	r.mu.Lock()
	r.requests = append(r.requests, request{off, int64(len(p))})
	r.mu.Unlock()
	copy(p, r.data[off:off+int64(len(p))])
	return nil
}

// taken returns the requests since it was last called, and their bytes.
func (r *remote) taken() (requests []request, total int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	requests, r.requests = r.requests, nil
	for _, q := range requests {
		total += q.n
	}
	return requests, total
}

func (r *remote) wantRequests(t *testing.T, want ...request) {
	t.Helper()
	if got, _ := r.taken(); !slices.Equal(got, want) {
		t.Fatalf("fetched %v, want %v", got, want)
	}
}

func (r *remote) open(ctx context.Context, c *Cache) *File { return r.openWith(ctx, c, r.fetch) }

func (r *remote) openWith(ctx context.Context, c *Cache, fetch fetcher) *File {
	return c.Open(ctx, "s3://bucket/file", "v1", int64(len(r.data)), fetch)
}

// check reads a range, and compares it with the source.
func (r *remote) check(f *File, off, n int) error {
	p := make([]byte, n)
	if _, err := f.ReadAt(p, int64(off)); err != nil {
		return err
	}
	if !bytes.Equal(p, r.data[off:off+n]) {
		return fmt.Errorf("the %d bytes at offset %d are wrong", n, off)
	}
	return nil
}

// scan checks the whole file, in reads of step bytes.
func (r *remote) scan(f *File, step int) error {
	for off := 0; off < len(r.data); off += step {
		if err := r.check(f, off, min(step, len(r.data)-off)); err != nil {
			return err
		}
	}
	return nil
}

func newCache(t *testing.T, options blockd.Options) *Cache { return cacheIn(t, t.TempDir(), options) }

// cacheIn opens a cache, and checks at the test's end that it has given back all it took.
func cacheIn(t *testing.T, dir string, options blockd.Options) *Cache {
	t.Helper()
	c, err := New(blocktest.Open(t, dir, options), Options{Prefix: "cache/"})
	must(t, err)
	t.Cleanup(func() { settle(t, c) })
	return c
}

// settle waits for the end of all fetches.
func settle(t *testing.T, c *Cache) {
	t.Helper()
	blocktest.Eventually(t, "no claim and no buffer is left", func() bool {
		c.claims.mu.Lock()
		claims := len(c.claims.byID)
		c.claims.mu.Unlock()
		stats := c.store.Stats()
		return claims == 0 && onHeap.Load() == 0 && stats.Arena.Storage == stats.Cached
	})
}

// awaitMisses waits until the store has been asked for n missing pages.
func awaitMisses(t *testing.T, c *Cache, n int64) {
	t.Helper()
	blocktest.Eventually(t, "the readers have missed", func() bool { return c.store.Stats().Misses >= n })
}

// start runs work on a goroutine, and returns the wait for its error.
func start(work func() error) (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- work() }()
	return func() error { return <-result }
}
