package spark

import (
	"bufio"
	"context"
	"crypto/cipher"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/blockd/blockd/internal/scratch"
	"github.com/blockd/blockd/internal/sockopt"
	"github.com/blockd/blockd/net/internal/outlet"
	"github.com/blockd/blockd/net/spark/internal/handshake"
	"github.com/blockd/blockd/net/spark/internal/protocol"
)

const (
	// inputSize takes two hundred chunk requests at one read.
	inputSize = 4 << 10
	// heapAllowance is what a connection's requests may hold before they draw
	// on the budget. So a registration or a usual fetch never waits for memory.
	heapAllowance = 32 << 10
	// goodbyeTimeout is how long a client gets to take the last message of TLS.
	goodbyeTimeout = 5 * time.Second
)

// A conn is a client's connection. But for active and cancel, its fields belong
// to the goroutine that serves it.
type conn struct {
	service *Service
	ctx     context.Context
	cancel  context.CancelCauseFunc // closes the socket
	active  atomic.Int64            // when the last request came, in Unix nanoseconds

	socket outlet.Conn
	link   net.Conn // the socket, or TLS over it
	in     *bufio.Reader
	out    output

	auth     *handshake.Handshake
	decipher cipher.Stream
	trusted  bool      // the handshake is done, or none is needed
	opened   time.Time // when the connection was accepted
	begun    time.Time // when the frame that is being read began, or zero

	streams map[int64]*stream
	onHeap  int      // bytes of heapAllowance in use
	small   [64]byte // the payload of a request for a chunk
}

func newConn(ctx context.Context, s *Service, socket net.Conn) *conn {
	secret, needed := s.secret()
	c := &conn{
		service: s,
		socket:  outlet.New(socket, s.limits.stall, nil),
		auth:    handshake.New(secret),
		trusted: !needed,
		opened:  time.Now(),
		streams: map[int64]*stream{},
	}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	c.active.Store(c.opened.UnixNano())
	c.in = bufio.NewReaderSize(c, inputSize)
	c.link = &c.socket
	c.out = output{link: c.link, memory: s.memory, buffer: scratch.Buffer{HeapSize: heapBufferSize}}
	return c
}

func (c *conn) serve() {
	stop := context.AfterFunc(c.ctx, func() { c.socket.Close() })
	err := c.start()
	for err == nil {
		err = c.serveFrame()
	}
	_ = c.out.flush() // what was answered is still of use to the client
	c.out.release()
	for id := range c.streams {
		c.closeStream(id)
	}
	c.report(err)
	c.service.leave(c)
	c.close()
	stop()
	c.cancel(nil)
}

// close bounds the time for TLS to say goodbye, as the socket would wait for a stalled client.
func (c *conn) close() {
	giveUp := time.AfterFunc(goodbyeTimeout, func() { c.socket.Close() })
	defer giveUp.Stop()
	c.link.Close()
}

// start prepares the socket, and does the handshake of TLS if the service speaks that.
func (c *conn) start() error {
	tcp, isTCP := c.socket.Conn.(*net.TCPConn)
	if isTCP {
		sockopt.TuneAccepted(tcp)
	}
	if c.service.options.TLS == nil {
		if isTCP && c.socket.IsSocket() {
			c.out.direct = &c.socket
		}
		return nil
	}
	secure := tls.Server(&c.socket, c.service.options.TLS)
	c.link, c.out.link = secure, secure
	ctx, cancel := context.WithTimeout(c.ctx, c.service.limits.handshake)
	defer cancel()
	if err := secure.HandshakeContext(ctx); err != nil {
		return fmt.Errorf("TLS, for which Spark needs spark.ssl.rpc.enabled: %w", err)
	}
	return nil
}

// report logs why the connection ended, unless that is in the usual course.
func (c *conn) report(err error) {
	if c.ctx.Err() != nil {
		err = context.Cause(c.ctx)
	}
	left := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
	_, denied := errors.AsType[denial](err)
	if reason := c.auth.Abandoned(); left && reason != nil {
		err, denied = fmt.Errorf("it left after the SASL challenge, as it does if it wants encryption: %w", reason), true
	}
	switch {
	case denied:
		c.service.counts.denied.Add(1)
		c.service.noisy.Warn("a Spark client failed the handshake", "client", c.socket.RemoteAddr(), "error", err)
	case !left && !errors.Is(err, errIdle) && !errors.Is(err, context.Canceled):
		c.service.counts.dropped.Add(1)
		c.service.noisy.Warn("closed a Spark connection", "client", c.socket.RemoteAddr(), "error", err)
	}
}

// serveFrame reads a frame and answers it. An error ends the connection.
func (c *conn) serveFrame() error {
	p, err := c.readFrame()
	defer c.free(&p)
	if err != nil {
		return err
	}
	f, err := protocol.ParseFrame(p.bytes)
	if err != nil {
		return err
	}
	if f.Type == protocol.RPC && handshake.Is(f.Body) {
		return c.shakeHands(&f)
	}
	err = c.answer(&f, &p)
	if err == nil || !lasting(err) {
		return err
	}
	c.service.counts.refused.Add(1)
	c.service.noisy.Warn("refused a request from Spark", "client", c.socket.RemoteAddr(), "error", err)
	if err := c.out.put(f.AppendFailure(c.out.headerRoom(), err.Error())); err != nil {
		return err
	}
	return c.skip(f.Following)
}
