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
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/blockd/blockd/internal/sockopt"
	"github.com/blockd/blockd/net/spark/internal/handshake"
	"github.com/blockd/blockd/net/spark/internal/protocol"
)

const (
	// inputSize takes two hundred chunk requests at one read.
	inputSize = 4 << 10
	// heapAllowance is what a connection's requests may hold before they draw
	// on the budget. So a registration or a usual fetch never waits for memory.
	heapAllowance = 32 << 10
)

// A conn is a client's connection. But for active and cancel, its fields belong
// to the goroutine that serves it.
type conn struct {
	*Service
	ctx    context.Context
	cancel context.CancelCauseFunc // closes the socket
	active atomic.Int64            // when the last request came, in Unix nanoseconds

	socket net.Conn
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
	c := &conn{
		Service: s,
		socket:  socket,
		link:    socket,
		auth:    handshake.New(s.options.Secret),
		trusted: len(s.options.Secret) == 0,
		opened:  time.Now(),
		streams: map[int64]*stream{},
	}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	c.active.Store(c.opened.UnixNano())
	c.in = bufio.NewReaderSize(c, inputSize)
	c.out = output{memory: s.memory, stall: s.limits.stall}
	return c
}

func (c *conn) serve() {
	stop := context.AfterFunc(c.ctx, func() { c.socket.Close() })
	err := c.start()
	for err == nil {
		err = c.next()
	}
	_ = c.out.flush() // what was answered is still of use to the client
	c.out.release()
	for id := range c.streams {
		c.closeStream(id)
	}
	c.report(err)
	c.leave(c)
	c.link.Close()
	stop()
	c.cancel(nil)
}

func (c *conn) start() (err error) {
	var raw syscall.RawConn
	if tcp, ok := c.socket.(*net.TCPConn); ok {
		if raw, err = tcp.SyscallConn(); err != nil {
			return err
		}
		sockopt.TuneAccepted(tcp)
	}
	if c.options.TLS == nil {
		c.out.link, c.out.raw = c.link, raw
		return nil
	}
	secure := tls.Server(c.socket, c.options.TLS)
	c.link, c.out.link = secure, secure
	ctx, cancel := context.WithTimeout(c.ctx, c.limits.handshake)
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
		c.counts.denied.Add(1)
		c.noisy.Warn("a Spark client failed the handshake", "client", c.socket.RemoteAddr(), "error", err)
	case !left && !errors.Is(err, errIdle) && !errors.Is(err, context.Canceled):
		c.counts.dropped.Add(1)
		c.noisy.Warn("closed a Spark connection", "client", c.socket.RemoteAddr(), "error", err)
	}
}

// A denial is a handshake that failed.
type denial struct{ error }

var errIdle = errors.New("the connection is idle")

// Read is what c.in calls when it has run dry. We may be about to wait, so this
// is the moment to send the replies that have gathered.
func (c *conn) Read(p []byte) (int, error) {
	if err := c.out.flush(); err != nil {
		return 0, err
	}
	c.out.release()
	deadline, timedOut := time.Now().Add(c.limits.idle), errIdle
	switch {
	case !c.trusted:
		deadline, timedOut = c.opened.Add(c.limits.handshake), os.ErrDeadlineExceeded
	case !c.begun.IsZero():
		deadline, timedOut = c.begun.Add(c.limits.stall), os.ErrDeadlineExceeded
	case len(c.streams) > 0:
		deadline, timedOut = time.Now().Add(c.limits.stall), os.ErrDeadlineExceeded
	}
	if err := c.link.SetReadDeadline(deadline); err != nil {
		return 0, err
	}
	n, err := c.link.Read(p)
	if c.decipher != nil {
		c.decipher.XORKeyStream(p[:n], p[:n])
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = timedOut
	}
	return n, err
}

// A payload is the bytes of a frame, which all that is decoded from it points
// into. A stream keeps the payload that opened it.
type payload struct {
	bytes  []byte
	onHeap int // its part of heapAllowance
	lease  *lease
}

func (c *conn) newPayload(t protocol.Type, n int) (payload, error) {
	switch {
	case t != protocol.RPC && n <= len(c.small): // so open streams can always be finished
		return payload{bytes: c.small[:n]}, nil
	case c.onHeap+n <= heapAllowance:
		c.onHeap += n
		return payload{bytes: make([]byte, n), onHeap: n}, nil
	}
	ctx, cancel := context.WithTimeout(c.ctx, c.limits.stall)
	defer cancel()
	l, err := c.memory.requests.alloc(ctx, n)
	if err != nil {
		return payload{}, err
	}
	return payload{bytes: l.Bytes(), lease: l}, nil
}

func (c *conn) free(p *payload) {
	if p.lease != nil {
		p.lease.Free()
	}
	c.onHeap -= p.onHeap
	*p = payload{}
}

// read returns the next frame's payload, to be freed even after an error.
func (c *conn) read() (p payload, err error) {
	c.begun = time.Time{}
	head, err := c.in.Peek(protocol.LengthSize)
	if err != nil {
		return p, err
	}
	limit := protocol.MaxFrame
	if !c.trusted {
		limit = handshake.MaxFrame
	}
	size, err := protocol.FrameSize(head, limit)
	if err != nil {
		if head[0] == 22 && head[1] == 3 { // a TLS record of a handshake
			return p, errors.New("the client has spark.ssl.rpc.enabled, and the service has no certificate")
		}
		return p, err
	}
	_, _ = c.in.Discard(protocol.LengthSize) // they were peeked

	c.begun = time.Now()
	c.active.Store(c.begun.UnixNano())
	if err := c.out.flushStale(c.begun); err != nil {
		return p, err
	}
	if head, err = c.in.Peek(1); err != nil {
		return p, err
	}
	if p, err = c.newPayload(protocol.Type(head[0]), size); err == nil {
		_, err = io.ReadFull(c.in, p.bytes)
	}
	return p, err
}

// next reads a frame and answers it. An error ends the connection.
func (c *conn) next() error {
	p, err := c.read()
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
	if err = c.answer(&f, &p); err == nil || !lasting(err) {
		return err
	}
	c.counts.refused.Add(1)
	c.noisy.Warn("refused a request from Spark", "client", c.socket.RemoteAddr(), "error", err)
	if err := c.out.put(f.AppendFailure(c.out.scratch(), err.Error())); err != nil {
		return err
	}
	return c.skip(f.Following)
}

// skip passes over the data of an upload that was refused.
func (c *conn) skip(n int64) error {
	if n < 0 || n > protocol.MaxFrame || n > 0 && !c.trusted {
		return fmt.Errorf("an upload of %d bytes was refused", n)
	}
	_, err := c.in.Discard(int(n))
	return err
}

func (c *conn) shakeHands(f *protocol.Frame) error {
	reply, err := c.auth.Step(f.Body)
	if err != nil {
		_ = c.out.put(f.AppendFailure(nil, err.Error())) // the connection ends either way
		return denial{err}
	}
	if err := c.out.put(f.AppendResponse(nil, reply)); err != nil {
		return err
	}
	if c.auth.Keys != nil {
		if err := c.encrypt(); err != nil {
			return err
		}
	}
	c.trusted = c.auth.Done
	return nil
}

// encrypt waits for the client's next bytes, which show how it encrypts.
//
// The handshake's own deadline does not apply: the client has proved itself,
// and Spark may open a connection before it has anything to ask.
func (c *conn) encrypt() (err error) {
	if c.in.Buffered() > 0 {
		return denial{errors.New("the client went on before the AES handshake was answered")}
	}
	c.trusted, c.begun = true, time.Time{}
	first, err := c.in.Peek(protocol.LengthSize) // sends the answer, still in the clear
	if err != nil {
		return err
	}
	if c.decipher, c.out.cipher, err = c.auth.Keys.Streams([protocol.LengthSize]byte(first)); err != nil {
		return denial{err}
	}
	c.out.raw = nil
	read, err := c.in.Peek(c.in.Buffered())
	c.decipher.XORKeyStream(read, read)
	return err
}
