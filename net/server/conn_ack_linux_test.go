package server_test

import (
	"context"
	"fmt"
	"net"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/net/server"
)

// An ackSpy is a listener, whose connections tell before each long read whether the kernel
// would put off acknowledgements. After a write they see to it that it would, as it does by
// itself once requests and replies alternate.
type ackSpy struct {
	net.Listener
	delays chan bool
}

func (l ackSpy) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return spiedConn{c.(*net.TCPConn), l.delays}, nil
}

type spiedConn struct {
	*net.TCPConn
	delays chan bool
}

func (c spiedConn) control(f func(fd int)) {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}

func (c spiedConn) Read(p []byte) (int, error) {
	if len(p) > 1 { // the others watch for a hang-up
		c.control(func(fd int) {
			quick, _ := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK)
			c.delays <- quick == 0
		})
	}
	return c.TCPConn.Read(p)
}

func (c spiedConn) Write(p []byte) (int, error) {
	defer c.control(func(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0) })
	return c.TCPConn.Write(p)
}

// ccache sends a put's head and its body apart, and leaves Nagle's rule on.
func (h suite) TestAHeadIsAcknowledgedBeforeItsBodyIsAwaited(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	spy := ackSpy{l, make(chan bool, 100)}
	var options server.Options
	h.way.Apply(&options)
	store := blocktest.Open(t, t.TempDir(), blockd.Options{Memory: 8 << 20})
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- server.Serve(ctx, spy, store, options) }()
	defer func() {
		stop()
		must(t, <-served)
	}()

	p := connectTo(t, "tcp", l.Addr().String())
	<-spy.delays
	p.do(404, "GET /v1/blocks/a", nil)
	if !<-spy.delays {
		t.Fatal("the kernel would not have waited anyway")
	}
	// The body of a refused put is read in another place, and as soon.
	p.send("PUT /v1/blocks/a?level=tape", nil, "Content-Length: 5")
	if <-spy.delays {
		t.Error("the body of a refused put is awaited with the head unacknowledged")
	}
	fmt.Fprint(p, "hello")
	p.receive("PUT")
	<-spy.delays
	p.send("PUT /v1/blocks/a", []byte("h"), "Content-Length: 5")
	if <-spy.delays {
		t.Error("the rest of a body is awaited with the head unacknowledged")
	}
	fmt.Fprint(p, "ello")
	if r := p.receive("PUT"); r.status != 201 {
		t.Errorf("status %d, %v", r.status, r.err)
	}
}
