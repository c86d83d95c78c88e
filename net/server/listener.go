package server

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/internal/sockopt"
)

const (
	maxConns = 8192
	// turnTimeout is how long a connection waits for a slot before idle ones
	// are closed to make room.
	turnTimeout = time.Second
)

// A listener hands net/http connections of our own type, and bounds their
// number so that a crowd cannot take the descriptors that the store needs.
// Callers beyond the bound wait in the kernel's backlog.
type listener struct {
	entrances []entrance
	srv       *http.Server
	stall     time.Duration
	traffic   traffic
	cutOff    context.Context // see conn.cutOff

	// slots has an element for each connection being served. It is no wake.Turn, because
	// one goroutine takes a slot and another gives it back.
	slots   chan struct{}
	crowded atomic.Bool // a connection is waiting for a slot
	line    sync.Mutex  // held by that connection
	served  sync.WaitGroup
	unused  sync.Map // the set of *conn that have not brought a request yet

	parsers chan struct{} // has an element for each long head being parsed

	closeOnce sync.Once
	closed    chan struct{}
}

// An entrance is a socket on which callers arrive.
type entrance struct {
	net.Listener
	tls *tls.Config // nil if they speak in the clear
}

// A door is one entrance, as net/http sees it. Closing one closes all.
type door struct {
	*listener
	entrance entrance
}

func (d door) Accept() (net.Conn, error) { return d.accept(d.entrance) }
func (d door) Addr() net.Addr            { return d.entrance.Addr() }

func newListener(cutOff context.Context, entrances []entrance, srv *http.Server, stall time.Duration) *listener {
	for _, e := range entrances {
		sockopt.TuneListener(e.Listener)
	}
	limit := uint64(maxConns)
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err == nil {
		limit = max(1, min(limit, files.Cur/3))
	}
	return &listener{
		entrances: entrances, srv: srv, stall: stall, cutOff: cutOff,
		slots: make(chan struct{}, limit), parsers: make(chan struct{}, longHeadsAtOnce), closed: make(chan struct{}),
	}
}

func (l *listener) accept(e entrance) (net.Conn, error) {
	accepted, err := e.Accept()
	if err != nil {
		return nil, err
	}
	if !l.takeSlot() {
		accepted.Close()
		return nil, net.ErrClosed
	}
	c := newConn(accepted, l.stall, &l.traffic)
	if e.tls != nil {
		c = c.secured(e.tls, l.slots)
	}
	c.cutOff, c.parsers = l.cutOff, l.parsers
	c.awaitRequest()
	l.served.Add(1)
	l.unused.Store(c, nil)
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
			l.srv.SetKeepAlivesEnabled(false) // closes the idle connections
			l.srv.SetKeepAlivesEnabled(true)
		}
	}
}

// track is the server's ConnState hook.
func (l *listener) track(nc net.Conn, state http.ConnState) {
	c := nc.(*conn)
	if state != http.StateNew && !c.used {
		c.used = true
		l.unused.Delete(c)
	}
	switch state {
	case http.StateNew:
	case http.StateActive:
		c.endHead()
	case http.StateIdle:
		c.awaitRequest()
	case http.StateHijacked:
		c.requestEnded()
	case http.StateClosed:
		c.endHead()
		c.linger()
		l.release()
	}
}

// release frees the slot of a connection that has ended. Whoever hijacks one
// has to call it.
func (l *listener) release() {
	<-l.slots
	l.served.Done()
}

// closeUnused closes the connections that clients opened ahead of need, for
// which net/http's Shutdown would wait five seconds.
func (l *listener) closeUnused() {
	for c := range l.unused.Range {
		c.(*conn).Close()
	}
}

func (l *listener) Close() (err error) {
	l.closeOnce.Do(func() {
		close(l.closed)
		for _, e := range l.entrances {
			err = errors.Join(err, e.Close())
		}
	})
	return err
}
