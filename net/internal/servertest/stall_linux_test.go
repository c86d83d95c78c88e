//go:build system

package servertest_test

import (
	"bufio"
	"fmt"
	"math"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/net/internal/frame"
)

var must = blocktest.Must

func TestMain(m *testing.M) { daemontest.Main(m) }

func TestFiveHundredStalledReadersStayWithinADaemonsLimit(t *testing.T) {
	const memory, blocks = 32 << 20, 400
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--memory", fmt.Sprint(memory)))
	d.LimitMemory(memory + 2*64<<20) // 64 MiB is the allowance for 256 connections
	c := d.Client()
	for i := range blocks {
		must(t, c.Put(t.Context(), fmt.Sprint("b", i), make([]byte, 256<<10)))
	}
	var frames, requests []byte
	for i := range uint64(2000) {
		id := fmt.Sprint("b", blocks-1-i%blocks)
		frames = frame.Append(frames, &frame.Message{Type: frame.Get, Tag: i + 1, ID: id, Length: math.MaxInt64, Limit: 1 << 20})
		requests = fmt.Appendf(requests, "GET /v1/blocks/%s HTTP/1.1\r\nHost: localhost\r\n\r\n", id)
	}
	for i := range 500 {
		conn, err := net.Dial("tcp", strings.TrimPrefix(d.URL, "http://"))
		must(t, err)
		defer conn.Close()
		must(t, conn.(*net.TCPConn).SetReadBuffer(4096))
		asked := requests
		if i%5 > 0 {
			fmt.Fprint(conn, "GET /v1/native HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: blockd/1\r\n\r\n")
			reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
			must(t, err)
			reply.Body.Close()
			asked = frames
		}
		go conn.Write(asked) //nolint:errcheck // the daemon need not take it all
	}
	for i := range blocks {
		must(t, c.Put(t.Context(), "healthy", blocktest.Data(uint64(i), 100_000)))
		must(t, c.View(t.Context(), fmt.Sprint("b", i), func([]byte) error { return nil }))
	}
	_, err := c.DeletePrefix(t.Context(), "b")
	must(t, err)
	var s blockd.Stats
	for start := time.Now(); s.Blocks == 0 || s.MemoryUsed > 200_000 || s.DiskAllocated > 64<<20; time.Sleep(100 * time.Millisecond) {
		if s, err = c.Stats(t.Context()); err != nil || time.Since(start) > 2*time.Minute {
			t.Fatalf("the pins are not released: %+v, %v", s, err)
		}
	}
	d.Stop()
}
