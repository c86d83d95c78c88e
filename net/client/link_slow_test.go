package client_test

import (
	"bytes"
	"crypto/tls"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/certtest"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/internal/servertest"
	"github.com/blockd/blockd/net/server"
)

// crawl passes one connection on to target. While slow is set, that carries a hundred
// bytes every 10 ms in each direction.
func crawl(t *testing.T, target string, slow *atomic.Bool) (addr string) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	far, err := net.Dial("tcp", target)
	must(t, err)
	pass := func(to, from net.Conn) {
		defer to.Close()
		buf := make([]byte, 4096)
		for n, err := 0, error(nil); err == nil; {
			n, err = from.Read(buf)
			for piece := range slices.Chunk(buf[:n], 100) {
				if slow.Load() {
					time.Sleep(10 * time.Millisecond)
				}
				_, _ = to.Write(piece) // the other direction notices
			}
		}
	}
	var passing sync.WaitGroup
	passing.Go(func() {
		if near, err := l.Accept(); err == nil {
			passing.Go(func() { pass(far, near) })
			pass(near, far)
		}
	})
	t.Cleanup(func() {
		l.Close()
		far.Close()
		passing.Wait()
	})
	return l.Addr().String()
}

// A TLS record takes longer than either end may be silent, and a frame longer than a call
// may stall.
func TestASlowLinkIsNotAStall(t *testing.T) {
	const patience = 750 * time.Millisecond
	authority, data := certtest.New(), blocktest.Data(1, 3<<20)
	config := func(name string) *tls.Config {
		c := authority.Config(name)
		c.DynamicRecordSizingDisabled = true
		return c
	}
	for name, transfer := range map[string]func(*testing.T, *client.Client) error{
		"put": func(t *testing.T, c *client.Client) error { return c.Put(t.Context(), "b", data) },
		"view": func(t *testing.T, c *client.Client) error {
			return c.View(t.Context(), "a", func(b []byte) error {
				if !bytes.Equal(b, data) {
					t.Error("those are not the block's bytes")
				}
				return nil
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := servertest.Start(t, servertest.Config{Server: server.Options{TLS: config("server"), StallTimeout: patience}})
			must(t, s.Store.Put(t.Context(), "a", data))
			var slow atomic.Bool
			c := dial(t, "https://"+crawl(t, s.Addr, &slow), client.Options{TLS: config(""), Retries: -1, KeepAlive: patience, StallTimeout: 3 * patience})
			_, err := c.Stat(t.Context(), "a")
			must(t, err)
			slow.Store(true)
			defer time.AfterFunc(7*patience, func() { slow.Store(false) }).Stop()
			must(t, transfer(t, c))
		})
	}
}
