package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/internal/sockopt"
	"github.com/blockd/blockd/net/internal/outlet"
	"github.com/blockd/blockd/net/internal/rawsock"
)

// A conn is a connection that counts its bytes, and can hold back the header of an
// HTTP reply to send it with the start of the body. Its fields, but for the atomic
// ones, belong to the goroutine that serves it.
type conn struct {
	net.Conn
	out   outlet.Conn // for all writes that may have to wait
	stall time.Duration

	raw   *rawsock.Socket // for brief calls; nil unless Conn is a plain socket
	pulse *pulse

	withNetHTTP bool   // it has been handed over, and has not come back
	unread      []byte // what has been read from Conn ahead of need
	// spared is the time by the clock from which c may be closed to make room, while it is
	// between requests.
	spared atomic.Int64

	loopback bool
	traffic  *traffic
	under    *conn                // the plain connection, if Conn is TLS
	state    *tls.ConnectionState // see tls

	// patient gives each read of the socket the stall timeout afresh, until a
	// deadline is set. One read of a chunked body or of TLS can take many of those.
	patient atomic.Bool
	// ackDue has the next read acknowledge what has come so far. A peer under Nagle's rule
	// holds back a body until its head is acknowledged, which the kernel would put off
	// for 40 ms in the hope of a reply to send along.
	ackDue atomic.Bool

	inHead    bool            // we are waiting for a request's head
	headLines int             // see readHead
	headBytes int             // see longHead
	parsers   chan struct{}   // the listener's
	parsing   bool            // c has an element in parsers
	whole     bool            // all of the request has come
	early     atomic.Bool     // something was sent before that, so Close is left to linger
	cutOff    context.Context // ends when the server waits for nobody any more

	holding bool   // writes go to header
	header  []byte // what has been held back
	body    span   // what sendBlock is sending
}

func newConn(nc net.Conn, stall time.Duration, counts *traffic) *conn {
	c := &conn{Conn: nc, out: outlet.New(nc, stall, &counts.sent), stall: stall, traffic: counts, whole: true}
	if local, ok := nc.LocalAddr().(*net.TCPAddr); ok {
		c.loopback = local.IP.IsLoopback()
	}
	sockopt.TuneAccepted(nc)
	return c
}

// secured returns TLS over c. TLS cannot go on after a timeout, so it is c's writes
// that wait for as long as there is progress.
func (c *conn) secured(config *tls.Config, slots chan struct{}) *conn {
	secure := tls.Server(&recordReader{Conn: c, slots: slots}, config)
	return &conn{
		Conn: secure, out: outlet.New(secure, c.stall, nil), stall: c.stall, loopback: c.loopback, under: c,
		traffic: new(traffic), // the bytes that count are c's
	}
}

// socket returns the connection that is on the wire.
func (c *conn) socket() *conn { return cmp.Or(c.under, c) }

// unix returns the Unix socket that c is, which can pass descriptors, or else nil.
func (c *conn) unix() *net.UnixConn {
	socket, _ := c.Conn.(*net.UnixConn)
	return socket
}

// tls returns nil on a plain connection.
func (c *conn) tls() *tls.ConnectionState {
	if secure, ok := c.Conn.(*tls.Conn); ok && (c.state == nil || !c.state.HandshakeComplete) {
		c.state = new(secure.ConnectionState())
	}
	return c.state
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.patient.Store(false)
	return c.Conn.SetReadDeadline(t)
}

func (c *conn) Read(p []byte) (int, error) {
	if c.inHead {
		return c.readHead(p)
	}
	return c.read(p)
}

func (c *conn) read(p []byte) (int, error) {
	if len(c.unread) > 0 {
		n := copy(p, c.unread)
		c.unread = c.unread[n:]
		return n, nil
	}
	return c.receive(p)
}

// receive reads what follows c.unread.
func (c *conn) receive(p []byte) (int, error) {
	if c.ackDue.Load() {
		c.ackDue.Store(false)
		sockopt.Acknowledge(c.socket().Conn)
	}
	if c.patient.Load() {
		if err := c.Conn.SetReadDeadline(time.Now().Add(c.stall)); err != nil {
			return 0, err
		}
	}
	n, err := c.readSocket(p)
	c.traffic.received.Add(int64(n))
	if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil {
		c.under.refuseUnparsed(http.StatusBadRequest, "this port speaks TLS: use https://")
		c.early.Store(true)
	}
	return n, err
}

func (c *conn) Close() error {
	if c.early.Load() && c.cutOff.Err() == nil {
		return nil
	}
	if c.under != nil { // TLS says goodbye, which a stalled peer would not take
		giveUp := time.AfterFunc(100*time.Millisecond, func() { c.under.Close() })
		defer giveUp.Stop()
	}
	return c.Conn.Close()
}

type connKey struct{}

func withConn(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, c)
}

func connOf(r *http.Request) *conn { return r.Context().Value(connKey{}).(*conn) }

func (c *conn) Write(p []byte) (int, error) {
	if c.holding {
		c.header = append(c.header, p...)
		return len(p), nil
	}
	if !c.whole {
		c.early.Store(true)
	}
	return c.out.Write(p)
}

// CloseWrite tells the peer that no more replies will come.
func (c *conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}
