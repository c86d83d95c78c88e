// Package servertest serves a real store on a free loopback port, inside the
// process of a test.
package servertest

import (
	"cmp"
	"context"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/net/server"
)

// Config configures Start. The zero value gives a store with 64 MiB of memory.
type Config struct {
	Store  blockd.Options
	Server server.Options
	// Open, if set, is served in place of a new store.
	Open *blockd.Store
	// Wrap, if set, returns what to serve in the store's place.
	Wrap func(*blockd.Store) server.Store
	// NoSocket hides the connections' descriptors, as TLS would.
	NoSocket bool
	// Uncounted leaves the connections as they are, which alone have writev.
	Uncounted bool
	// Unix serves a Unix socket too, whose connections are not counted.
	Unix bool
}

// A Server is a store being served. It stops when the test ends.
type Server struct {
	Store          *blockd.Store
	Dir, Addr, URL string
	// Socket is the path of the Unix socket, if Config.Unix asked for one.
	Socket string
	// Stop shuts the server down, leaving the store open, and returns Serve's error.
	Stop func() error

	// Accepted and Closed count connections, and Copied the bytes that went
	// through their Write method and not straight to the descriptor.
	Accepted, Closed, Copied atomic.Int64
}

// Start opens a store and serves it.
func Start(t testing.TB, config Config) *Server {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	blocktest.Must(t, err)
	s := &Server{Dir: t.TempDir(), Addr: l.Addr().String(), URL: "http://" + l.Addr().String()}
	if config.Server.TLS != nil {
		s.URL = "https://" + s.Addr
	}
	if config.Unix {
		config.Server.Socket = listenUnix(t)
		s.Socket = config.Server.Socket.Addr().String()
	}
	config.Store.Memory = cmp.Or(config.Store.Memory, 64<<20)
	s.Store = config.Open
	if s.Store == nil {
		s.Store = blocktest.Open(t, s.Dir, config.Store)
	}
	var store server.Store = s.Store
	if config.Wrap != nil {
		store = config.Wrap(s.Store)
	}

	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	if !config.Uncounted {
		l = listener{l, s, config.NoSocket}
	}
	go func() { served <- server.Serve(ctx, l, store, config.Server) }()
	s.Stop = sync.OnceValue(func() error {
		cancel()
		return <-served
	})
	t.Cleanup(func() { blocktest.Must(t, s.Stop()) })
	return s
}

// listenUnix does without t.TempDir, whose paths can be too long for a socket.
func listenUnix(t testing.TB) *net.UnixListener {
	dir, err := os.MkdirTemp("", "blockd") //nolint:usetesting // see above
	blocktest.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, "socket"), Net: "unix"})
	blocktest.Must(t, err)
	return l
}

type listener struct {
	net.Listener
	counts   *Server
	noSocket bool
}

func (l listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.counts.Accepted.Add(1)
	c := &conn{accepted.(tcpConn), l.counts}
	if l.noSocket {
		return struct{ net.Conn }{c}, nil
	}
	return c, nil
}

// tcpConn leaves out the methods by which a *net.TCPConn writes without Write.
type tcpConn interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
}

type conn struct {
	tcpConn
	counts *Server
}

func (c *conn) Write(p []byte) (int, error) {
	c.counts.Copied.Add(int64(len(p)))
	return c.tcpConn.Write(p)
}

func (c *conn) Close() error {
	err := c.tcpConn.Close()
	if err == nil {
		c.counts.Closed.Add(1)
	}
	return err
}
