package rangecache

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func TestScansReadAhead(t *testing.T) {
	const size = 24 * mib
	r := newRemote(1, size)
	for _, test := range []struct{ columns, step, mostRequests int }{{1, 4 * kib, 16}, {1, 3 * mib / 2, 8}, {4, 24 * kib, 40}} {
		c := newCache(t, blockd.Options{Memory: 128 * mib})
		f, column := r.open(t.Context(), c), size/test.columns
		for off := 0; off < column; off += test.step {
			for i := range test.columns {
				must(t, r.check(f, i*column+off, test.step))
			}
		}
		if requests, total := r.taken(); total != size || len(requests) > test.mostRequests {
			t.Errorf("%+v fetched %d bytes in %d requests", test, total, len(requests))
		}
		must(t, c.store.Close())
	}
}

func TestRandomReadsFetchLittle(t *testing.T) {
	const reads = 200
	var fetched atomic.Int64
	c, random := newCache(t, blockd.Options{Memory: 64 * mib}), rand.New(rand.NewPCG(1, 1))
	f := c.Open(t.Context(), "zeros", "", 1<<30, func(_ context.Context, p []byte, _ int64) error {
		fetched.Add(int64(len(p)))
		clear(p)
		return nil
	})
	for range reads {
		_, err := f.ReadAt(make([]byte, 4*kib), random.Int64N(1<<30-4*kib))
		must(t, err)
	}
	settle(t, c)
	if pages := fetched.Load() / pageSize; pages > reads*11/10 {
		t.Errorf("%d reads fetched %d pages", reads, pages)
	}
}

func TestReadingAheadRunsBesideTheReaderAndEnds(t *testing.T) {
	for _, ender := range []string{"context", "store"} {
		t.Run(ender, func(t *testing.T) {
			c, r := newCache(t, blockd.Options{Memory: 16 * mib}), newRemote(1, 4*mib)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			hanging := make(chan struct{})
			f := r.openWith(ctx, c, func(ctx context.Context, p []byte, off int64) error {
				if off < 2*pageSize {
					return r.fetch(ctx, p, off)
				}
				close(hanging)
				<-ctx.Done()
				return ctx.Err()
			})
			must(t, r.check(f, 0, pageSize))
			must(t, r.check(f, pageSize, pageSize))
			<-hanging
			if ender == "context" {
				cancel()
			} else {
				must(t, c.store.Close())
			}
			settle(t, c)
		})
	}
}

// A panicLog counts the records about panics.
type panicLog struct{ atomic.Int64 }

func (l *panicLog) Write(p []byte) (int, error) {
	l.Add(int64(strings.Count(string(p), "a fetch panicked")))
	return len(p), nil
}

func TestAScanOutlivesFailuresInReadingAhead(t *testing.T) {
	var log panicLog
	c := newCache(t, blockd.Options{Memory: 16 * mib, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	r := newRemote(1, 8*mib)
	var failures atomic.Int64
	must(t, r.scan(r.openWith(t.Context(), c, func(ctx context.Context, p []byte, off int64) error {
		switch {
		case len(p) == pageSize:
			return r.fetch(ctx, p, off)
		case failures.Add(1) == 1:
			panic("too large")
		}
		return errSource
	}), 64*kib))
	if n := failures.Load(); n > 8 {
		t.Errorf("the scan failed to read ahead %d times", n)
	}
	blocktest.Eventually(t, "the panic is logged", func() bool { return log.Load() == 1 })
}
