package client

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/sockopt"
	"github.com/blockd/blockd/internal/unixsock"
	"github.com/blockd/blockd/net/internal/frame"
	"github.com/blockd/blockd/net/internal/peer"
	"github.com/blockd/blockd/net/internal/wire"
)

// An endpoint is a daemon's address, and the connection to it that is in use.
type endpoint struct {
	client     *Client
	url        *url.URL
	current    atomic.Pointer[link]
	avoidUntil atomic.Int64 // in Unix nanoseconds; a holder that has failed is not tried before then

	mu      lockorder.Mutex
	dialing *dial
}

// A dial is one try at connecting, which all who need a connection share.
type dial struct {
	done chan struct{}
	link *link
	err  error
}

func newEndpoint(c *Client, address string) (*endpoint, error) {
	u, err := parseAddress(address)
	if err != nil {
		return nil, err
	}
	e := &endpoint{client: c, url: u}
	e.mu.SetRank(lockorder.ClientDial)
	return e, nil
}

func parseAddress(address string) (*url.URL, error) {
	full := strings.TrimSpace(address)
	if path, local := unixsock.PathOf(full); local {
		if err := unixsock.Check(path); err != nil {
			return nil, fmt.Errorf("%w: %q: %w", blockd.ErrInvalidOption, address, err)
		}
		return &url.URL{Scheme: unixsock.Scheme, Path: path}, nil
	}
	if !strings.Contains(full, "://") {
		full = "http://" + full
	}
	u, err := url.Parse(full)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(full, "?#") {
		return nil, fmt.Errorf("%w: a daemon's address looks like http://127.0.0.1:7070 or unix:///run/blockd.sock, not %q", blockd.ErrInvalidOption, address)
	}
	u.Path, u.RawPath = strings.TrimRight(u.Path, "/"), ""
	return u, nil
}

// local reports whether the endpoint is a Unix socket.
func (e *endpoint) local() bool { return e.url.Scheme == unixsock.Scheme }

// holder returns the endpoint of another node, or nil if that has failed lately or
// going there would mean giving up TLS.
func (c *Client) holder(address string) *endpoint {
	e, err := newEndpoint(c, address)
	if err != nil || e.local() || e.url.Scheme != c.daemon.url.Scheme {
		return nil
	}
	known, _ := c.holders.LoadOrStore(address, e)
	e = known.(*endpoint)
	if e.avoided() {
		return nil
	}
	return e
}

func (e *endpoint) avoid()        { e.avoidUntil.Store(time.Now().Add(time.Minute).UnixNano()) }
func (e *endpoint) avoided() bool { return time.Now().UnixNano() < e.avoidUntil.Load() }

// link returns a connection that has not failed yet.
func (e *endpoint) link(ctx context.Context) (*link, error) {
	if err := e.client.admit(ctx); err != nil {
		return nil, err
	}
	if l := e.current.Load(); l != nil && l.alive() {
		return l, nil
	}
	d := e.redial()
	select {
	case <-d.done:
		return d.link, d.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// redial starts an attempt to connect, unless one is under way or has just succeeded.
func (e *endpoint) redial() *dial {
	e.mu.Lock()
	defer e.mu.Unlock()
	if d := e.dialing; d != nil && (d.link == nil || d.link.alive()) {
		return d
	}
	d := &dial{done: make(chan struct{})}
	e.dialing = d
	started := e.client.spawn(func() {
		l, err := e.connect()
		e.mu.Lock()
		e.endDial(d, l, err)
		e.mu.Unlock()
		if err == nil {
			l.run()
		}
	})
	if !started {
		e.endDial(d, nil, blockd.ErrClosed)
	}
	return d
}

// endDial gives the outcome of d to all who wait for it. It needs e.mu.
func (e *endpoint) endDial(d *dial, l *link, err error) {
	d.link, d.err = l, err
	if err != nil {
		e.dialing = nil
	}
	e.current.Store(l)
	close(d.done)
}

// connect marks its error as worth a retry, unless the daemon has refused the client
// or the client does not trust the daemon.
func (e *endpoint) connect() (*link, error) {
	l, err := e.open()
	if err == nil {
		return l, nil
	}
	if e.client.life.Err() != nil {
		return nil, blockd.ErrClosed
	}
	_, refused := errors.AsType[*wire.Error](err)
	_, distrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if !refused && !distrusted {
		err = transportError{err}
	}
	return nil, fmt.Errorf("connect to %s: %w", e.url, err)
}

// open dials a socket and upgrades it, both within Options.KeepAlive.
func (e *endpoint) open() (*link, error) {
	ctx, cancel := context.WithTimeout(e.client.life, e.client.options.KeepAlive)
	defer cancel()
	dialed, err := e.dial(ctx)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { dialed.Close() })
	l, err := e.upgrade(dialed)
	if inTime := stop(); !inTime {
		return nil, fmt.Errorf("no answer in %v", e.client.options.KeepAlive)
	}
	if err != nil {
		dialed.Close()
		return nil, err
	}
	return l, nil
}

func (e *endpoint) dial(ctx context.Context) (net.Conn, error) {
	if e.local() {
		return new(net.Dialer).DialContext(ctx, "unix", e.url.Path)
	}
	dialer := net.Dialer{Control: sockopt.TuneDialed}
	return dialer.DialContext(ctx, "tcp", net.JoinHostPort(e.url.Hostname(), cmp.Or(e.url.Port(), e.url.Scheme)))
}

// upgrade takes a connection from HTTP to the native protocol.
func (e *endpoint) upgrade(dialed net.Conn) (*link, error) {
	socket, err := newSocket(dialed)
	if err != nil {
		return nil, err
	}
	var conn net.Conn = socket
	if e.url.Scheme == "https" {
		config := cmp.Or(e.client.options.TLS, new(tls.Config)).Clone()
		config.ServerName, config.NextProtos = cmp.Or(config.ServerName, e.url.Hostname()), nil
		conn = tls.Client(readAhead{socket, bufio.NewReaderSize(socket, tlsBuffer)}, config)
	}
	target := *e.url
	if e.local() {
		target = url.URL{Scheme: "http", Host: "localhost"}
	}
	target.Path += wire.NativePath
	request := &http.Request{URL: &target, Header: http.Header{"Connection": {"Upgrade"}, "Upgrade": {frame.Protocol}}}
	if token := strings.TrimSpace(e.client.options.Token); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	} else if e.client.peer != nil {
		request.Header.Set(peer.Header, "1")
	}
	if err := request.Write(conn); err != nil {
		return nil, err
	}
	// Frames follow the reply's header, and must not end up in its buffer.
	const maxReply = 64 << 10
	reply, err := http.ReadResponse(bufio.NewReader(byteByByte{io.LimitReader(conn, maxReply)}), request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusSwitchingProtocols {
		refusal := wire.ReadError(reply)
		if reply.StatusCode >= http.StatusInternalServerError { // as from a proxy whose daemon is down
			return nil, errors.New(refusal.Message)
		}
		return nil, refusal
	}
	return newLink(e.client, socket, conn)
}

// start sends a request that has no payload. If to is not nil, the answer has data.
func (e *endpoint) start(ctx context.Context, m *frame.Message, to *landing) (*exchange, error) {
	l, err := e.link(ctx)
	if err != nil {
		return nil, err
	}
	return l.start(ctx, m, nil, to)
}

func (e *endpoint) roundTrip(ctx context.Context, m *frame.Message) (reply, error) {
	x, err := e.start(ctx, m, nil)
	if err != nil {
		return reply{}, err
	}
	return x.finish(ctx, nil)
}

// tlsBuffer saves TLS a system call for each record that it reads.
const tlsBuffer = 128 << 10

type readAhead struct {
	net.Conn
	in *bufio.Reader
}

func (c readAhead) Read(p []byte) (int, error) { return c.in.Read(p) }

type byteByByte struct{ io.Reader }

func (r byteByByte) Read(p []byte) (int, error) { return r.Reader.Read(p[:min(len(p), 1)]) }
