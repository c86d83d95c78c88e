// Package outlet sends replies on a connection. A reply's header leaves with the
// start of its body, and a write times out only when the peer stops taking bytes,
// however slowly it takes them until then.
package outlet

import (
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/blockd/blockd/internal/lend"
	"github.com/blockd/blockd/internal/sockopt"
)

// A Conn is a connection that sets its own write deadlines. One goroutine at a time
// may write to it. TLS cannot go on after a timeout, so it belongs on top of a Conn.
type Conn struct {
	net.Conn
	raw   syscall.RawConn // nil unless Conn is a socket
	stall time.Duration
	sent  *atomic.Int64

	// WriteNow, if set, is offered each write first. It returns how many bytes it has
	// sent without waiting, and leaves any failure for the write of the rest to report.
	WriteNow func(vector [][]byte) int

	header []byte // the bytes that have to leave before any more of the body

	// The arguments of a body and of writev live here because they would escape to the heap.
	forBody bodySocket
	vector  [2][]byte
	buffers net.Buffers
}

// New returns a Conn that gives up on a peer that takes no byte for the time stall.
// It adds what it sends, but for headers, to sent, unless that is nil.
func New(nc net.Conn, stall time.Duration, sent *atomic.Int64) Conn {
	c := Conn{Conn: nc, stall: stall, sent: sent}
	if socket, ok := nc.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			c.raw = raw
		}
	}
	return c
}

// IsSocket reports whether c has a descriptor, for writev and sendfile.
func (c *Conn) IsSocket() bool { return c.raw != nil }

// Write sends all of p.
func (c *Conn) Write(p []byte) (int, error) {
	early := c.offer(p)
	if c.sent != nil {
		c.sent.Add(int64(early))
	}
	if p = p[early:]; len(p) == 0 {
		return early, nil
	}
	n, err := c.whileProgressing(func() (int64, error) {
		n, err := c.Conn.Write(p)
		p = p[n:]
		return int64(n), err
	})
	return early + int(n), err
}

// offer hands what is left of the header, and p, to WriteNow. It returns how much of p has gone.
func (c *Conn) offer(p []byte) int {
	if c.WriteNow == nil {
		return 0
	}
	c.vector = [2][]byte{c.header, p}
	return c.advance(c.WriteNow(c.vector[:]))
}

// advance follows a write of n bytes of the vector, and returns how many were the body's.
func (c *Conn) advance(n int) int {
	c.vector = [2][]byte{} // The body's bytes are valid only during its call.
	ofHeader := min(n, len(c.header))
	c.header = c.header[ofHeader:]
	return n - ofHeader
}

// WriteBuffers sends and empties buffers, by writev if c is a socket.
func (c *Conn) WriteBuffers(buffers *net.Buffers) error {
	_, err := c.whileProgressing(func() (int64, error) { return buffers.WriteTo(c.Conn) })
	return err
}

// WriteWithFile sends p on a Unix socket, and with its first byte a copy of file's descriptor.
// If the kernel has too many descriptors under way, p goes alone.
func (c *Conn) WriteWithFile(socket *net.UnixConn, p []byte, file *os.File) error {
	rights := syscall.UnixRights(int(file.Fd()))
	n, err := c.whileProgressing(func() (int64, error) {
		n, _, err := socket.WriteMsgUnix(p, rights, nil)
		return int64(max(n, 0)), err
	})
	if errors.Is(err, syscall.ETOOMANYREFS) || err == nil && int(n) < len(p) {
		_, err = c.Write(p[n:])
	}
	return err
}

// Send sends header and then what body writes, and returns the size of the latter.
// After a timeout body is called again, and has to go on where it left off. Its
// argument is a [lend.Socket] if c is a socket.
func (c *Conn) Send(header []byte, body func(to io.Writer) (int64, error)) (int64, error) {
	var to io.Writer = bodyWriter{c}
	if c.IsSocket() {
		c.forBody = bodySocket{Conn: c.Conn, out: c}
		to = &c.forBody
	}
	c.header = header
	defer func() { c.header = nil }()
	return c.whileProgressing(func() (int64, error) { return body(to) })
}

// SendFile is Send for a body that needs the descriptor, so c must be a socket.
func (c *Conn) SendFile(header []byte, body func(to lend.Socket) (int64, error)) (int64, error) {
	return c.Send(header, func(to io.Writer) (int64, error) { return body(to.(lend.Socket)) })
}

// whileProgressing calls send, which goes on where it left off, until it ends in
// anything but a timeout, or the peer has made no room for the stall timeout.
// The kernel wakes us only once a third of the send buffer is free, so it takes
// a new try to notice a slow reader: the last one starts when the time is up.
func (c *Conn) whileProgressing(send func() (int64, error)) (total int64, err error) {
	const triesPerStall = 4
	futileTries := 0
	for {
		if err := c.SetWriteDeadline(time.Now().Add(c.stall / triesPerStall)); err != nil {
			return total, err
		}
		headerBefore := len(c.header)
		n, err := send()
		total += n
		if c.sent != nil {
			c.sent.Add(n)
		}
		if n > 0 || len(c.header) < headerBefore {
			futileTries = 0
		} else {
			futileTries++
		}
		if futileTries > triesPerStall || !errors.Is(err, os.ErrDeadlineExceeded) {
			return total, err
		}
	}
}

// A bodyWriter is the connection as a body sees it: a write takes what is left of
// the header along, and is tried only once.
type bodyWriter struct{ out *Conn }

func (w bodyWriter) Write(p []byte) (int, error) {
	c := w.out
	early := c.offer(p)
	if p = p[early:]; len(p) == 0 && len(c.header) == 0 {
		return early, nil
	}
	if len(c.header) == 0 {
		n, err := c.Conn.Write(p)
		return early + n, err
	}
	c.vector = [2][]byte{c.header, p}
	c.buffers = c.vector[:]
	n, err := c.buffers.WriteTo(c.Conn)
	return c.advance(int(n)), err
}

// A bodySocket is the socket as a body sees it: it writes as a bodyWriter does, and
// gives the descriptor for sendfile.
type bodySocket struct {
	net.Conn
	out *Conn
}

func (s *bodySocket) Write(p []byte) (int, error) { return bodyWriter{s.out}.Write(p) }

// SyscallConn first queues the header, to go out in one packet with what follows.
func (s *bodySocket) SyscallConn() (syscall.RawConn, error) {
	c := s.out
	if len(c.header) == 0 {
		return c.raw, nil
	}
	var sendErr error
	waitErr := c.raw.Write(func(fd uintptr) (done bool) {
		for len(c.header) > 0 {
			n, err := syscall.SendmsgN(int(fd), c.header, nil, nil, sockopt.MsgMore)
			switch {
			case err == nil:
				c.header = c.header[n:]
			case errors.Is(err, syscall.EAGAIN):
				return false
			case !errors.Is(err, syscall.EINTR):
				sendErr = os.NewSyscallError("sendmsg", err)
				return true
			}
		}
		return true
	})
	return c.raw, errors.Join(waitErr, sendErr)
}
