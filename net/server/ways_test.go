package server_test

import (
	"context"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/net/internal/servertest"
	"github.com/blockd/blockd/net/server"
)

// A suite holds the tests of HTTP, as its methods, for one way of serving plain requests.
type suite struct{ way server.Way }

func TestHTTP(t *testing.T) {
	for _, w := range []server.Way{server.Directly, server.ByNetHTTP} {
		t.Run(string(w), func(t *testing.T) {
			for method, test := range reflect.ValueOf(suite{w}).Methods() {
				t.Run(strings.TrimPrefix(method.Name, "Test"), test.Interface().(func(*testing.T)))
			}
		})
	}
}

// start returns a server with real sockets, and fails the test if a plain request reaches
// its store in another way than the suite's.
func (h suite) start(t testing.TB, config servertest.Config) *servertest.Server {
	t.Helper()
	config.Uncounted = !config.NoSocket
	return h.startCounted(t, config)
}

// startCounted is start for a test that needs the counts of a [servertest.Server].
func (h suite) startCounted(t testing.TB, config servertest.Config) *servertest.Server {
	t.Helper()
	h.way.Apply(&config.Server)
	w, wrap := &witness{way: h.way}, config.Wrap
	config.Wrap = func(store *blockd.Store) server.Store {
		w.Store = store
		if wrap != nil {
			w.Store = wrap(store)
		}
		return w
	}
	t.Cleanup(func() {
		if n := w.astray.Load(); n > 0 {
			t.Errorf("%d plain requests were not served %s", n, h.way)
		}
	})
	return servertest.Start(t, config)
}

// A witness is a store that sees by which way each call comes.
type witness struct {
	server.Store
	way    server.Way
	astray atomic.Int64
}

func (w *witness) see(ctx context.Context) {
	if taken := server.WayOf(ctx); taken != w.way && taken != server.Natively {
		w.astray.Add(1)
	}
}

func (w *witness) Get(ctx context.Context, id string, options ...blockd.ReadOption) (*blockd.Block, error) {
	w.see(ctx)
	return w.Store.Get(ctx, id, options...)
}

func (w *witness) Stat(ctx context.Context, id string, options ...blockd.ReadOption) (blockd.Info, error) {
	w.see(ctx)
	return w.Store.Stat(ctx, id, options...)
}

func (w *witness) Create(ctx context.Context, id string, options ...blockd.PutOption) (*blockd.Writer, error) {
	if backend.Apply(options).HasSize && id != "chunked" { // a chunked put is not plain
		w.see(ctx)
	}
	return w.Store.Create(ctx, id, options...)
}
