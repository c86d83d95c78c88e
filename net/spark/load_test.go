package spark

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/sparktest"
	"github.com/blockd/blockd/net/server"
)

// The disk is as slow as can be: no read ends until the test is over.
func TestControlDuringAStorm(t *testing.T) {
	var atDisk atomic.Int64
	disk := make(chan struct{})
	f := start(t, withSecret, func(s *setup) {
		s.beforeRead = func() {
			atDisk.Add(1)
			<-disk
		}
	})
	var running sync.WaitGroup
	defer running.Wait()
	defer close(disk)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	running.Go(func() { _ = server.Serve(ctx, l, f.store, server.Options{}) })

	const clients = 250
	e := f.executor("storm", "1")
	fetch := e.Fetch(0, []int64{5}, [][]int{make([]int, 50)}, false)
	for range clients {
		c := f.login("storm")
		running.Go(func() {
			if got, err := c.Blocks(fetch, toMemory); !slices.Equal(got, slices.Repeat([]string{"aaa"}, 50)) {
				t.Errorf("after the storm: %q, error %v", got, err)
			}
		})
	}
	f.await("the storm is up", func(s Stats) bool { return s.Streams == clients && atDisk.Load() >= 128 })

	// One quick turn shows that nothing waits for the disk; the others allow for a busy machine.
	newcomer := f.unregistered("new", "1")
	blocktest.Eventually(t, "a newcomer is served within a second", func() bool {
		began, c := time.Now(), f.dial()
		defer c.Close()
		must(t, c.AES("new", secret, 2))
		wantReply(t, c, newcomer.Register())
		resp, err := http.Get("http://" + l.Addr().String() + "/healthz")
		must(t, err)
		defer resp.Body.Close()
		return resp.StatusCode == http.StatusOK && time.Since(began) < time.Second
	})
	if n := atDisk.Load(); n > 128 {
		t.Errorf("%d threads are at the disk", n)
	}
}

func TestReadersThatStall(t *testing.T) {
	for name, size := range map[string]int{"copied": sendfileFrom - 1, "by sendfile": mebibyte} {
		t.Run(name, func(t *testing.T) {
			const clients = 40 // more than there are buffers
			f := start(t, func(s *setup) { s.stall = time.Second })
			e := f.executor("app", "1")
			must(t, e.WriteMap(1, 0, make([]byte, size)))
			for range clients {
				c := f.dial()
				s, err := c.Open(e.Fetch(1, []int64{0}, [][]int{make([]int, 2000)}, false))
				must(t, errors.Join(err, c.Send(s.Requests(toMemory))))
			}
			checkRandomFetches(t, e, f.dial())
			f.await("they are cut off", func(s Stats) bool {
				if s.MemoryUsed > testLimit/8+testLimit/16 {
					t.Fatalf("the service holds %d bytes", s.MemoryUsed)
				}
				return s.Dropped == clients && s.Streams == 0
			})
		})
	}
}

// A slowReader takes 64 KiB every 100 ms for a while. Within the stall timeout of a
// second, that frees too little of a full socket for the kernel to wake the sender.
type slowReader struct {
	net.Conn
	until time.Time
	taken int // since the last pause
}

func (r *slowReader) Read(p []byte) (int, error) {
	const step = 64 << 10
	if r.taken == step {
		r.taken = 0
		if time.Now().Before(r.until) {
			time.Sleep(100 * time.Millisecond)
		}
	}
	n, err := r.Conn.Read(p[:min(len(p), step-r.taken)])
	r.taken += n
	return n, err
}

func TestASlowButLiveReaderIsServed(t *testing.T) {
	serverTLS, clientTLS := tlsConfigs()
	for name, mode := range map[string]struct {
		blockSize int
		tls       bool
	}{"by sendfile": {mebibyte, false}, "copied": {sendfileFrom - 1, false}, "under TLS": {mebibyte, true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := start(t, func(s *setup) {
				s.stall = time.Second
				if mode.tls {
					s.TLS = serverTLS
				}
			})
			e := f.unregistered("app", "1")
			must(t, e.WriteMap(1, 0, make([]byte, mode.blockSize)))
			socket := f.dial().Conn.(*net.TCPConn)
			must(t, socket.SetReadBuffer(128<<10))
			var link net.Conn = &slowReader{Conn: socket, until: time.Now().Add(3 * time.Second)}
			if mode.tls {
				link = tls.Client(link, clientTLS)
			}
			c := sparktest.NewClient(link)
			wantReply(t, c, e.Register())

			blocks, received := 16*mebibyte/mode.blockSize, 0
			fetch := e.Fetch(1, []int64{0}, [][]int{make([]int, blocks)}, false)
			err := c.Fetch(fetch, toMemory, func(_ int, data []byte) { received += len(data) })
			if err != nil || received != blocks*mode.blockSize {
				t.Errorf("got %d bytes of %d, and the error %v", received, blocks*mode.blockSize, err)
			}
		})
	}
}

func TestPassingTroubleClosesTheConnection(t *testing.T) {
	t.Run("descriptors", func(t *testing.T) {
		f := start(t)
		e, c := f.executor("app", "1"), f.dial()
		must(t, errorOf(c.Call(e.GetDirs())))
		var files unix.Rlimit
		must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &files))
		must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: files.Max}))
		_, err := c.Blocks(e.Open("rdd_2_0"), toMemory)
		must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &files))
		wantClosed(t, err)
		f.wantLog("too many open files")
		wantBlocks(t, f.dial(), e.Open("rdd_2_0"), "hello")
	})
	t.Run("memory", func(t *testing.T) {
		f := start(t, func(s *setup) { s.store.Memory = 8 * mebibyte })
		e, c := f.executor("app", "1"), f.dial()
		large := e.Fetch(0, []int64{5}, [][]int{make([]int, 300_000)}, false)
		must(t, errorOf(c.Open(large)))
		if used := f.store.Stats().MemoryUsed; used < int64(len(large)) {
			t.Errorf("the store counts %d bytes for a request of %d", used, len(large))
		}
		wantClosed(t, errorOf(c.Open(large)))
		f.wantLog("raise the memory limit")
		must(t, errorOf(f.dial().Open(large)))
	})
	t.Run("streams", func(t *testing.T) {
		f := start(t, func(s *setup) { s.connStreams, s.streams = 2, 3 })
		open, a, b, c := f.executor("app", "1").Open("rdd_2_0"), f.dial(), f.dial(), f.dial()
		must(t, errors.Join(errorOf(a.Open(open)), errorOf(a.Open(open))))
		wantClosed(t, errorOf(a.Open(open)))
		must(t, errors.Join(errorOf(b.Open(open)), errorOf(b.Open(open)), errorOf(c.Open(open))))
		wantClosed(t, errorOf(c.Open(open)))
	})
	t.Run("registry", func(t *testing.T) {
		f := start(t, func(s *setup) { s.registry = 2000 })
		f.executor("old", "1")
		e := f.unregistered("new", "1")
		wantClosed(t, errorOf(f.dial().Call(e.Register())))
		must(t, errorOf(f.RemoveApp(t.Context(), "old")))
		wantReply(t, f.dial(), e.Register())
	})
	t.Run("store", func(t *testing.T) {
		f := start(t)
		must(t, f.store.Close())
		wantClosed(t, errorOf(f.dial().Call(f.unregistered("app", "1").Register())))
		f.wantApps("")
	})
	t.Run("file cut short during a reply", func(t *testing.T) {
		for _, size := range []int{100, mebibyte} {
			var reads atomic.Int64
			var path atomic.Pointer[string]
			f := start(t, func(s *setup) {
				s.beforeRead = func() {
					if reads.Add(1) == 2 { // the first opened it
						_ = os.Truncate(*path.Load(), 10)
					}
				}
			})
			e := f.executor("app", "1")
			must(t, e.Write("rdd_3_0", make([]byte, size)))
			path.Store(new(e.Path("rdd_3_0")))
			wantClosed(t, errorOf(f.dial().Blocks(e.Open("rdd_3_0"), toMemory)))
		}
	})
}

func TestANewcomerDisplacesTheQuietestConnection(t *testing.T) {
	f := start(t, func(s *setup) { s.conns = 2 })
	e := f.unregistered("app", "1")
	busy, quiet := f.dial(), f.dial()
	wantReply(t, quiet, e.Register())
	wantReply(t, busy, e.Register())
	wantReply(t, f.dial(), e.Register())
	wantClosed(t, errorOf(quiet.Receive()))
	wantBlocks(t, busy, e.Open("rdd_2_0"), "hello")
}

func TestQuietConnectionsAreClosed(t *testing.T) {
	f := start(t, func(s *setup) { s.stall = 20 * time.Millisecond })
	halfAFrame, openStream := f.dial(), f.dial()
	must(t, halfAFrame.Send(sparktest.Encode(int64(mebibyte), sparktest.RPCRequest)))
	must(t, errorOf(openStream.Open(sparktest.Executor{}.Open("rdd_0_0"))))
	idle := start(t, func(s *setup) { s.idle = 20 * time.Millisecond }).dial()
	for _, c := range []*sparktest.Client{halfAFrame, openStream, idle} {
		wantClosed(t, errorOf(c.Receive()))
	}
}
