package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/sockopt"
)

// A conn is a connection whose writes time out only for lack of progress, and
// which can hold back a reply's header to send it with the start of the body.
// Its fields belong to the goroutine that serves it.
type conn struct {
	net.Conn
	raw   syscall.RawConn // nil unless Conn is a socket
	stall time.Duration
	used  bool // see listener.unused

	loopback bool
	traffic  *traffic
	under    *conn // if Conn is TLS

	holding bool   // writes go to header
	header  []byte // held back; the next bytes to send
	body    span   // what sendBlock is sending

	// The arguments of writev live here because they would escape to the heap.
	vector  [2][]byte
	buffers net.Buffers
}

func newConn(nc net.Conn, stall time.Duration, counts *traffic) *conn {
	c := &conn{Conn: nc, stall: stall, traffic: counts}
	if local, ok := nc.LocalAddr().(*net.TCPAddr); ok {
		c.loopback = local.IP.IsLoopback()
	}
	if socket, ok := nc.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			c.raw = raw
		}
	}
	sockopt.TuneAccepted(nc)
	return c
}

// secured returns TLS over c. TLS cannot go on after a timeout, so it is c's writes
// that wait for as long as there is progress.
func (c *conn) secured(config *tls.Config) *conn {
	return &conn{Conn: tls.Server(c, config), stall: c.stall, loopback: c.loopback, traffic: new(traffic), under: c}
}

// tls returns nil on a plain connection.
func (c *conn) tls() *tls.ConnectionState {
	if secure, ok := c.Conn.(*tls.Conn); ok {
		return new(secure.ConnectionState())
	}
	return nil
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.traffic.received.Add(int64(n))
	if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil {
		fmt.Fprint(c.under, "HTTP/1.0 400 Bad Request\r\n\r\n"+`{"error":"this port speaks TLS: use https://"}`+"\n")
		c.under.Close()
	}
	return n, err
}

func (c *conn) Close() error {
	if c.under != nil { // TLS says goodbye, which a stalled peer would not take
		defer time.AfterFunc(100*time.Millisecond, func() { c.under.Close() }).Stop()
	}
	return c.Conn.Close()
}

type connKey struct{}

func withConn(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, c)
}

func connOf(r *http.Request) *conn { return r.Context().Value(connKey{}).(*conn) }

// sendBlock sends w's header and n bytes of block from offset off.
//
// Writing to the socket behind net/http's back would make it close the
// connection, for a body that it thinks is missing. But it passes the argument
// of w's ReadFrom on to the connection's, and counts what that returns.
func (c *conn) sendBlock(w http.ResponseWriter, block *blockd.Block, off, n int64) error {
	c.holding = true
	w.(http.Flusher).Flush()
	c.holding = false

	c.body = span{block, off, n}
	_, err := w.(io.ReaderFrom).ReadFrom(&c.body)
	c.body, c.header = span{}, c.header[:0]
	return err
}

// ReadFrom is how net/http hands back the body of sendBlock.
func (c *conn) ReadFrom(r io.Reader) (int64, error) {
	body, ok := r.(*span)
	if !ok {
		return io.Copy(struct{ io.Writer }{c}, r)
	}
	var w io.Writer = direct{c}
	if c.raw != nil {
		w = socket{direct{c}}
	}
	return c.persist(func() (int64, error) {
		n, err := body.block.WriteRangeTo(w, body.off, body.n)
		body.advance(n)
		return n, err
	})
}

func (c *conn) Write(p []byte) (int, error) {
	if c.holding {
		c.header = append(c.header, p...)
		return len(p), nil
	}
	n, err := c.persist(func() (int64, error) {
		n, err := c.Conn.Write(p)
		p = p[n:]
		return int64(n), err
	})
	return int(n), err
}

// persist calls send, which carries on where it left off, until it ends in
// anything but a timeout, or the peer has made no room for the stall timeout.
// The kernel wakes us only once a third of the send buffer is free, so it takes
// a new try to notice a slow reader: the last one starts when the time is up.
func (c *conn) persist(send func() (int64, error)) (total int64, err error) {
	const triesPerStall = 4
	for futile := 0; ; {
		if err := c.SetWriteDeadline(time.Now().Add(c.stall / triesPerStall)); err != nil {
			return total, err
		}
		n, err := send()
		total += n
		c.traffic.sent.Add(n)
		if futile++; n > 0 {
			futile = 0
		}
		if futile > triesPerStall || !errors.Is(err, os.ErrDeadlineExceeded) {
			return total, err
		}
	}
}

// CloseWrite lets net/http finish a refusal before it drops an unread upload,
// whose reset might otherwise overtake the reply.
func (c *conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}

// direct is the connection as a block sees it: the first write takes the held
// header along, and deadlines are left to the caller.
type direct struct{ *conn }

func (d direct) Write(p []byte) (int, error) {
	if len(d.header) == 0 {
		return d.Conn.Write(p)
	}
	d.vector = [2][]byte{d.header, p}
	d.buffers = d.vector[:]
	n, err := d.buffers.WriteTo(d.Conn)
	d.vector = [2][]byte{} // p is the block's, and valid only during this call
	return int(n) - d.dropHeader(int(n)), err
}

// dropHeader notes that n bytes were sent, and returns how many were header.
func (c *conn) dropHeader(n int) int {
	n = min(n, len(c.header))
	c.header = c.header[:copy(c.header, c.header[n:])]
	return n
}

// socket adds the method by which a block finds the descriptor for sendfile.
type socket struct{ direct }

// SyscallConn first queues the held header, to go out with what follows.
func (s socket) SyscallConn() (syscall.RawConn, error) {
	if len(s.header) == 0 {
		return s.raw, nil
	}
	var sendErr error
	err := s.raw.Write(func(fd uintptr) (done bool) {
		for len(s.header) > 0 && (sendErr == nil || errors.Is(sendErr, syscall.EINTR)) {
			var n int
			if n, sendErr = syscall.SendmsgN(int(fd), s.header, nil, nil, sockopt.MsgMore); errors.Is(sendErr, syscall.EAGAIN) {
				sendErr = nil
				return false
			}
			s.dropHeader(n)
		}
		return true
	})
	return s.raw, errors.Join(err, os.NewSyscallError("sendmsg", sendErr))
}

// A span is what is left to send of a block.
type span struct {
	block  *blockd.Block
	off, n int64
}

func (s *span) advance(n int64) { s.off, s.n = s.off+n, s.n-n }

// Read makes a span the io.Reader that net/http asks for.
func (s *span) Read(p []byte) (int, error) {
	if s.n == 0 {
		return 0, io.EOF
	}
	n, err := s.block.ReadAt(p[:min(int64(len(p)), s.n)], s.off)
	s.advance(int64(n))
	return n, err
}
