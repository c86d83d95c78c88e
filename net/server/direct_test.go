package server_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"strings"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/internal/servertest"
	"github.com/blockd/blockd/net/server"
)

func (h suite) TestAConnectionComesBackAfterAnyOtherRequest(t *testing.T) {
	h.withAndWithoutTLS(t, servertest.Config{}, func(t *testing.T, _ *servertest.Server, dial func(*testing.T) *peer) {
		p := dial(t)
		fmt.Fprint(p, strings.Repeat(message("PUT /v1/blocks/a", "1\r\nx\r\n0\r\n\r\n", "Transfer-Encoding: chunked")+
			message("PUT /v1/blocks/a", "y", "Content-Length: 1")+message("GET /v1/blocks/a", "")+smuggled, 100))
		for i := range 400 {
			if r := p.receive(""); r.status != []int{201, 204, 200, 204}[i%4] || r.status == 200 && string(r.body) != "y" {
				t.Fatalf("reply %d: %d %s, %v", i, r.status, r.body, r.err)
			}
		}
		want := map[server.Way]string{server.Directly: "200", server.ByNetHTTP: "0"}[h.way]
		if text := p.do(200, "GET /metrics", nil).body; !bytes.Contains(text, []byte("\nblockd_http_direct_requests_total "+want+"\n")) {
			t.Errorf("want %s direct requests in:\n%s", want, text)
		}
	})
}

// A hesitant store calls wait for each Get and Create.
type hesitant struct {
	*blockd.Store
	wait func(context.Context) error
}

func (s hesitant) Get(ctx context.Context, id string, options ...blockd.ReadOption) (*blockd.Block, error) {
	if err := s.wait(ctx); err != nil {
		return nil, err
	}
	return s.Store.Get(ctx, id, options...)
}

// Create leaves the waiting to a goroutine, as a cluster's does.
func (s hesitant) Create(ctx context.Context, id string, options ...blockd.PutOption) (*blockd.Writer, error) {
	go s.wait(ctx) //nolint:errcheck // the test hears of it
	return s.Store.Create(ctx, id, options...)
}

func hesitating(wait func(context.Context) error) servertest.Config {
	return servertest.Config{Wrap: func(s *blockd.Store) server.Store { return hesitant{s, wait} }}
}

func (h suite) TestAWaitEndsWhenItsCallerHangsUp(t *testing.T) {
	waiting, ended := make(chan struct{}), make(chan struct{})
	s := h.start(t, hesitating(func(ctx context.Context) error {
		waiting <- struct{}{}
		<-ctx.Done()
		ended <- struct{}{}
		return ctx.Err()
	}))
	for _, said := range []string{message("GET /v1/blocks/a", ""), message("GET /v1/blocks/a", "G"), message("PUT /v1/blocks/a", "x", "Content-Length: 2")} {
		p := connect(t, s)
		fmt.Fprint(p, said)
		<-waiting
		p.Close()
		<-ended
	}
}

func (h suite) TestAWaitEndsWithItsRequest(t *testing.T) {
	waiting, ended := make(chan struct{}), make(chan struct{})
	p := connect(t, h.start(t, hesitating(func(ctx context.Context) error {
		done := ctx.Done()
		close(waiting)
		<-done
		close(ended)
		return nil
	})))
	p.beginPut()
	<-waiting
	fmt.Fprint(p, "x")
	p.receive("PUT")
	<-ended
	p.do(200, "HEAD /v1/blocks/a", nil)
}

func (h suite) TestNoRequestIsLostWhileAnotherWaits(t *testing.T) {
	waiting, goOn := make(chan struct{}), make(chan struct{})
	s := h.start(t, hesitating(func(ctx context.Context) error {
		done := ctx.Done()
		waiting <- struct{}{}
		select {
		case <-goOn:
		case <-done:
		}
		return ctx.Err()
	}))
	must(t, s.Store.Put(t.Context(), "a", nil))
	p := connect(t, s)
	p.send("GET /v1/blocks/a", nil)
	for i := range 50 {
		<-waiting
		if i < 49 {
			p.send("GET /v1/blocks/a", nil)
		}
		goOn <- struct{}{}
		if r := p.receive("GET"); r.status != 200 {
			t.Fatalf("%d %s, %v", r.status, r.body, r.err)
		}
	}
	p.do(200, "HEAD /v1/blocks/a", nil)
}

func (h suite) TestAPanicEndsOnlyItsConnection(t *testing.T) {
	var log bytes.Buffer
	config := hesitating(func(context.Context) error { panic("a bug") })
	config.Server.Logger = slog.New(slog.NewTextHandler(&log, nil))
	s := h.start(t, config)
	p := connect(t, s)
	p.send("GET /v1/blocks/a", nil)
	if r := p.receive("GET"); !errors.Is(r.err, io.ErrUnexpectedEOF) {
		t.Errorf("status %d, %v", r.status, r.err)
	}
	connect(t, s).do(404, "HEAD /v1/blocks/a", nil)
	must(t, s.Stop())
	if !strings.Contains(log.String(), "a bug") {
		t.Errorf("the log: %s", &log)
	}
}

// A hoarder is a store that keeps the ids it is asked for, as a cluster does.
type hoarder struct {
	*blockd.Store
	ids chan string
}

func (s hoarder) Stat(ctx context.Context, id string, options ...blockd.ReadOption) (blockd.Info, error) {
	s.ids <- id
	return s.Store.Stat(ctx, id, options...)
}

func (h suite) TestAnIDThatIsKeptDoesNotKeepItsHead(t *testing.T) {
	const requests, padding = 2000, 3500
	ids := make(chan string, requests)
	p := connect(t, h.start(t, servertest.Config{Wrap: func(s *blockd.Store) server.Store { return hoarder{s, ids} }}))
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	for range requests {
		p.do(404, "HEAD /v1/blocks/a", nil, "Cookie: "+strings.Repeat("x", padding))
	}
	if added := heap() - before; len(ids) != requests || added > requests*padding/2 {
		t.Errorf("%d ids of one byte hold %d bytes", len(ids), added)
	}
}

func (p *peer) wantEnd() {
	p.t.Helper()
	if rest, err := io.ReadAll(p.replies); err != nil || len(rest) > 0 {
		p.t.Errorf("in place of the connection's end: %q, %v", rest, err)
	}
}

// beginPut returns once the server is waiting for a body of one byte.
func (p *peer) beginPut() {
	p.t.Helper()
	p.send("PUT /v1/blocks/a", nil, "Content-Length: 1", "Expect: 100-continue")
	if r := p.receive("PUT"); r.status != 100 {
		p.t.Fatalf("status %d, %v", r.status, r.err)
	}
}

func (h suite) TestIdleConnectionsGiveWayToACrowdAndToShutdown(t *testing.T) {
	config := servertest.Config{Unix: true}
	server.LimitConns(&config.Server, 2)
	s := h.start(t, config)
	idle, busy := connect(t, s), connect(t, s)
	idle.do(404, "GET /v1/blocks/a", nil)
	busy.beginPut()
	local := connectTo(t, "unix", s.Socket)
	local.do(404, "GET /v1/blocks/a", nil)
	idle.wantEnd()

	stopped := make(chan error, 1)
	go func() { stopped <- s.Stop() }()
	local.wantEnd()
	fmt.Fprint(busy, "x")
	if r := busy.receive("PUT"); r.status != 201 {
		t.Errorf("status %d, %v", r.status, r.err)
	}
	busy.wantEnd()
	must(t, <-stopped)
}
