package server_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/net/internal/servertest"
	"github.com/blockd/blockd/net/server"
)

const (
	stall = 300 * time.Millisecond
	// large is more than a connection's socket buffers hold.
	large = 16 << 20
)

var impatient = servertest.Config{Server: server.Options{StallTimeout: stall}}

func awaitClosed(t *testing.T, s *servertest.Server, n int64) {
	t.Helper()
	blocktest.Eventually(t, "the server has hung up", func() bool { return s.Closed.Load() >= n })
}

func (h suite) TestABrokenUploadChangesNothing(t *testing.T) {
	s := h.start(t, impatient)
	old := []byte("old")
	must(t, s.Store.Put(t.Context(), "a", old))
	for name, c := range map[string]struct {
		header, body string
		hangUp       bool
		status       int
	}{
		"short":         {"Content-Length: 10", "12345", true, 400},
		"no last chunk": {"Transfer-Encoding: chunked", "5\r\n12345\r\n", true, 400},
		"bad chunk":     {"Transfer-Encoding: chunked", "5\r\n12345\r\nzz\r\n", false, 400},
		"stalled":       {"Content-Length: 10", "12345", false, 408},
	} {
		p := connect(t, s)
		p.send("PUT /v1/blocks/a", []byte(c.body), c.header)
		if c.hangUp {
			must(t, p.Conn.(*net.TCPConn).CloseWrite())
		}
		if r := p.receive("PUT"); r.status != c.status || !bytes.Contains(r.body, []byte("nothing was stored")) {
			t.Errorf("%s: %d %s, %v", name, r.status, r.body, r.err)
		}
		connect(t, s).wantBlock("a", old)
	}
}

func (h suite) TestStalledPeersAreCutOffAndLetGo(t *testing.T) {
	s := h.startCounted(t, impatient)
	must(t, s.Store.Put(t.Context(), "memory", make([]byte, large), blockd.WithLevel(blockd.MemoryOnly)))
	must(t, s.Store.Put(t.Context(), "disk", make([]byte, large), onDisk...))
	connect(t, s).send("GET /v1/blocks/memory", nil)
	connect(t, s).send("GET /v1/blocks/disk", nil)
	connect(t, s).send("PUT /v1/blocks/b", []byte("x"), fmt.Sprint("Content-Length: ", large))
	connect(t, s).send("PUT /v1/blocks/refused?level=tape", []byte("x"), "Content-Length: 10")
	fmt.Fprint(connect(t, s), "GET /v1/blo")
	connect(t, s)
	awaitClosed(t, s, 6)

	must(t, s.Store.Delete(t.Context(), "memory"))
	blocktest.Eventually(t, "the memory is free", func() bool { return s.Store.Stats().MemoryUsed < large/2 })
}

func (h suite) TestSlowPeersAreNotCutOff(t *testing.T) {
	data := blocktest.Data(1, large)
	for _, level := range []string{"memory", "disk"} {
		t.Run(level, func(t *testing.T) {
			t.Parallel()
			const steps = 16
			p := connect(t, h.start(t, servertest.Config{Server: server.Options{StallTimeout: 2 * stall}}))
			p.send("PUT /v1/blocks/a?level="+level, nil, fmt.Sprint("Content-Length: ", large))
			for source := bytes.NewReader(data); source.Len() > 0; time.Sleep(stall / 4) {
				_, err := io.CopyN(p, source, large/steps)
				must(t, err)
			}
			if r := p.receive("PUT"); r.status != 201 {
				t.Fatalf("a slow upload: %d %s, %v", r.status, r.body, r.err)
			}

			// The kernel must not take the whole reply off the server's hands.
			must(t, p.Conn.(*net.TCPConn).SetReadBuffer(256<<10))
			p.send("GET /v1/blocks/a", nil)
			var early bytes.Buffer
			for range steps {
				time.Sleep(stall / 3)
				_, err := io.CopyN(&early, p.Conn, 256<<10)
				must(t, err)
			}
			p.replies.Reset(io.MultiReader(&early, p.Conn))
			if r := p.receive("GET"); r.err != nil || !bytes.Equal(r.body, data) {
				t.Errorf("a slow download: %d bytes, %v", len(r.body), r.err)
			}
		})
	}
}

func (h suite) TestShutdownDrainsWithinABound(t *testing.T) {
	s := h.startCounted(t, servertest.Config{Server: server.Options{ShutdownTimeout: time.Second}})
	unused, finishing, stuck := connect(t, s), connect(t, s), connect(t, s)
	finishing.beginPut()
	stuck.beginPut()
	stopped := make(chan error, 1)
	go func() { stopped <- s.Stop() }()
	awaitClosed(t, s, 1)

	fmt.Fprint(finishing, "x")
	if r := finishing.receive("PUT"); r.status != 201 {
		t.Errorf("an upload during the drain: status %d, %v", r.status, r.err)
	}
	must(t, <-stopped)
	for _, p := range []*peer{unused, stuck} {
		if r := p.receive("PUT"); r.err == nil || errors.Is(r.err, os.ErrDeadlineExceeded) {
			t.Errorf("after the drain: status %d, %v", r.status, r.err)
		}
	}
	if blocks := s.Store.Stats().Blocks; blocks != 1 {
		t.Errorf("%d blocks were stored, want 1", blocks)
	}
}

func (h suite) TestTransfersTakeNoCopyOnTheHeap(t *testing.T) {
	s := h.start(t, servertest.Config{})
	p := connect(t, s)
	data := make([]byte, 4*large)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	p.send("PUT /v1/blocks/a?level=disk", nil, fmt.Sprint("Content-Length: ", len(data)))
	_, err := p.Write(data)
	must(t, err)
	if r := p.receive("PUT"); r.status != 201 {
		t.Fatalf("%d %s, %v", r.status, r.body, r.err)
	}
	p.send("GET /v1/blocks/a", nil)
	_, err = io.ReadFull(p.replies, data)
	must(t, err)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > large {
		t.Errorf("moving %d bytes each way allocated %d", len(data), allocated)
	}
}

// The bound for the direct way also shows that net/http has had no part in it.
func (h suite) TestAReadAllocatesLittle(t *testing.T) {
	s := h.start(t, servertest.Config{})
	must(t, s.Store.Put(t.Context(), "a", bytes.Repeat([]byte("x"), 4096), onDisk...))
	p := connect(t, s)
	request, buf := []byte("GET /v1/blocks/a HTTP/1.1\r\nHost: localhost\r\n\r\n"), make([]byte, 4096)
	allocations := testing.AllocsPerRun(200, func() {
		_, err := p.Write(request)
		for line := request; err == nil && len(line) > len("\r\n"); {
			line, err = p.replies.ReadSlice('\n')
		}
		must(t, err)
		_, err = io.ReadFull(p.replies, buf)
		must(t, err)
	})
	if allocations > map[server.Way]float64{server.Directly: 10, server.ByNetHTTP: 26}[h.way] {
		t.Errorf("a read makes %v allocations", allocations)
	}
}

// A trickle is a socket that sends a hundred bytes at a time.
type trickle struct{ net.Conn }

func (c trickle) Write(p []byte) (n int, err error) {
	for piece := range slices.Chunk(p, 100) {
		time.Sleep(stall / 15)
		if _, err := c.Conn.Write(piece); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}

func (h suite) TestAChunkOrATLSRecordMayTakeLongerThanTheStallTimeout(t *testing.T) {
	data := blocktest.Data(1, 6000)
	h.withAndWithoutTLS(t, impatient, func(t *testing.T, s *servertest.Server, _ func(*testing.T) *peer) {
		p := connect(t, s)
		socket := &struct{ net.Conn }{p.Conn}
		p.Conn = socket
		if strings.HasPrefix(s.URL, "https:") {
			p.secure(socket)
		}
		p.send("PUT /v1/blocks/a", nil, "Transfer-Encoding: chunked")
		socket.Conn = trickle{socket.Conn}
		fmt.Fprintf(p, "%x\r\n%s\r\n0\r\n\r\n", len(data), data)
		if r := p.receive("PUT"); r.status != 201 {
			t.Fatalf("%d %s, %v", r.status, r.body, r.err)
		}
		p.wantBlock("a", data)
	})
}
