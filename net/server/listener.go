package server

import (
	"context"
	"crypto/tls"
	"errors"
	"math"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/internal/sockopt"
	"github.com/blockd/blockd/net/internal/rawsock"
)

const (
	maxConns = 8192
	// turnTimeout is how long a connection waits for a slot before idle ones
	// are closed to make room.
	turnTimeout = time.Second
	// newcomerGrace is how long a new connection is spared from that.
	newcomerGrace = 5 * time.Second
)

// A listener keeps a server's connections, and bounds their number so that a crowd
// cannot take the descriptors that the store needs. Callers beyond the bound wait in
// the kernel's backlog. As a [net.Listener], it yields those that are handed over.
type listener struct {
	entrances []entrance
	stall     time.Duration
	traffic   traffic
	pulse     pulse
	requests  context.Context // the parent of every request's
	cutOff    context.Context // see conn.cutOff

	// slots has an element for each connection being served. It is no wake.Turn, because
	// one goroutine takes a slot and another gives it back.
	slots    chan struct{}
	crowded  atomic.Bool // a connection is waiting for a slot
	line     sync.Mutex  // held by that connection
	served   sync.WaitGroup
	speaking sync.Map // the set of *conn that speak HTTP, in either way
	draining atomic.Bool

	parsers    chan struct{} // has an element for each long head being parsed
	handedOver chan *conn

	closeOnce sync.Once
	closed    chan struct{}
}

// An entrance is a socket on which callers arrive.
type entrance struct {
	net.Listener
	tls *tls.Config // nil if they speak in the clear
}

func newListener(requests, cutOff context.Context, entrances []entrance, stall time.Duration, limit uint64) *listener {
	for _, e := range entrances {
		sockopt.TuneListener(e.Listener)
	}
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err == nil {
		limit = max(1, min(limit, files.Cur/3))
	}
	return &listener{
		entrances: entrances, stall: stall, requests: requests, cutOff: cutOff, slots: make(chan struct{}, limit),
		parsers: make(chan struct{}, longHeadsAtOnce), handedOver: make(chan *conn), closed: make(chan struct{}),
	}
}

// A door has net/http run the accepting at an entrance, as it knows which failures pass
// and how long to wait after them. It gives net/http nothing but those failures.
type door struct {
	entrance
	handler *handler
}

func (d door) Accept() (net.Conn, error) {
	for {
		c, err := d.handler.conns.admit(d.entrance)
		if err != nil {
			return nil, err
		}
		go d.handler.serveDirectly(c, nil)
	}
}

// Close closes all entrances.
func (d door) Close() error { return d.handler.conns.Close() }

// admit returns the next connection at e, once there is a slot for it.
func (l *listener) admit(e entrance) (*conn, error) {
	accepted, err := e.Accept()
	if err != nil {
		return nil, err
	}
	if !l.takeSlot() {
		accepted.Close()
		return nil, net.ErrClosed
	}
	c := newConn(accepted, l.stall, &l.traffic)
	c.raw, c.pulse = rawsock.New(accepted, &l.pulse.running), &l.pulse
	if c.raw != nil {
		c.out.WriteNow = c.writeNow
	}
	if e.tls != nil {
		c = c.secured(e.tls, l.slots)
	}
	c.cutOff, c.parsers = l.cutOff, l.parsers
	c.expectRequest(clock() + newcomerGrace)
	l.served.Add(1)
	l.speaking.Store(c, nil)
	return c, nil
}

// takeSlot reports false if the listener was closed first. While it waits,
// replies end their connections, so that callers take turns.
func (l *listener) takeSlot() bool {
	select {
	case l.slots <- struct{}{}:
		return true
	default:
	}
	l.line.Lock()
	defer l.line.Unlock()
	l.crowded.Store(true)
	defer l.crowded.Store(false)
	for {
		select {
		case l.slots <- struct{}{}:
			return true
		case <-l.closed:
			return false
		case <-time.After(turnTimeout):
			l.closeIdle(clock())
		}
	}
}

// handOver passes c to net/http.
func (l *listener) handOver(c *conn) {
	c.withNetHTTP = true
	select {
	case l.handedOver <- c:
	case <-l.closed:
		c.Close()
		l.end(c)
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.handedOver:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Addr() net.Addr { return l.entrances[0].Addr() }

// track is net/http's ConnState hook.
func (l *listener) track(nc net.Conn, state http.ConnState) {
	c := nc.(*conn)
	switch state {
	case http.StateNew:
	case http.StateActive:
		c.endHead()
	case http.StateIdle:
		if !l.awaitRequest(c) {
			c.Close()
		}
	case http.StateHijacked:
		if c.withNetHTTP { // so it is for the native protocol
			c.requestEnded()
			l.speaking.Delete(c)
		}
	case http.StateClosed:
		l.end(c)
	}
}

// awaitRequest notes that c has sent a reply, and reports whether it may take another request.
func (l *listener) awaitRequest(c *conn) bool {
	c.expectRequest(0)
	return !l.draining.Load()
}

// end is the last step for a connection that has spoken HTTP, after its Close.
func (l *listener) end(c *conn) {
	c.endHead()
	c.linger()
	l.speaking.Delete(c)
	l.release()
}

// release frees the slot of a connection that has ended. A native session has to call it.
func (l *listener) release() {
	<-l.slots
	l.served.Done()
}

// closeIdle closes the connections that are between requests, and not spared until
// after the given time.
func (l *listener) closeIdle(now time.Duration) {
	for c := range l.speaking.Range {
		if c := c.(*conn); c.dismiss(now) {
			c.Close()
		}
	}
}

// drain closes each connection that speaks HTTP as soon as it is between requests.
func (l *listener) drain() {
	l.draining.Store(true)
	l.closeIdle(math.MaxInt64)
}

// closeAll closes all connections that speak HTTP.
func (l *listener) closeAll() {
	for c := range l.speaking.Range {
		c.(*conn).Close()
	}
}

// Close stops the accepting.
func (l *listener) Close() (err error) {
	l.closeOnce.Do(func() {
		close(l.closed)
		for _, e := range l.entrances {
			err = errors.Join(err, e.Close())
		}
	})
	return err
}
