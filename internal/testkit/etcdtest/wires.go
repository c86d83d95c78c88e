package etcdtest

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
)

// wires carry what etcd's members say to each other. That is HTTP, and each request names
// its sender, so a member can be cut off in both directions.
type wires struct {
	mu       sync.Mutex
	isolated map[string]bool // by the URL that a member advertises
	open     map[*wire]bool
}

type wire struct {
	from, to string
	cut      context.CancelFunc
}

// connect returns the URL to advertise for a member that listens at target.
func (w *wires) connect(t testing.TB, target string) string {
	if w.open == nil {
		w.isolated, w.open = map[string]bool{}, map[*wire]bool{}
	}
	to, err := url.Parse(target)
	blocktest.Must(t, err)
	proxy, transport := httputil.NewSingleHostReverseProxy(to), new(http.Transport)
	proxy.FlushInterval, proxy.Transport, proxy.ErrorLog = -1, transport, log.New(io.Discard, "", 0)
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		ctx, cut := context.WithCancel(r.Context())
		defer cut()
		defer w.lay(&wire{from: r.Header.Get("X-PeerURLs"), to: "http://" + r.Host, cut: cut})()
		proxy.ServeHTTP(reply, r.WithContext(ctx))
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
		transport.CloseIdleConnections()
	})
	return server.URL
}

func (w *wires) lay(one *wire) (remove func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.open[one] = true; w.isolated[one.from] || w.isolated[one.to] {
		one.cut()
	}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.open, one)
	}
}

func (w *wires) isolate(member string, on bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.isolated[member] = on
	for one := range w.open {
		if on && (one.from == member || one.to == member) {
			one.cut()
		}
	}
}
