package server

import (
	"context"
	"errors"
	"net/http"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/blockd/blockd/net/internal/wire"
)

const (
	// directBuffer takes the put of a 4 KiB block in one read.
	directBuffer = 8 << 10
	// firstBytes is how many bytes begin a request, as in net/http. A stray line end does not.
	firstBytes = 4
)

// A direct serves the plain requests of one connection in place of net/http's server.
// It calls the same handler, and reuses for each request what net/http would make anew.
type direct struct {
	handler *handler
	conn    *conn
	from    string
	ctx     *lookout

	parser headParser
	body   directBody
	reply  directReply
	buffer [directBuffer]byte
}

// isPlain reports whether a request can be served directly: it reads or writes a block,
// and there is no doubt about where it ends, or whether the connection ends with it.
func isPlain(r *http.Request) bool {
	switch {
	case r.Method == http.MethodPut && r.ContentLength >= 0:
	case (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.ContentLength == 0:
	default:
		return false
	}
	return r.Proto == "HTTP/1.1" && strings.HasPrefix(r.URL.Path, wire.BlockPath) &&
		absentOrOneOf(r.Header["Connection"], "keep-alive", "close") && absentOrOneOf(r.Header["Expect"], "100-continue")
}

func absentOrOneOf(values []string, words ...string) bool {
	return values == nil || len(values) == 1 && slices.Contains(words, strings.ToLower(values[0]))
}

// serveDirectly serves c until it ends or passes to net/http. It starts with first, if
// net/http has read that request's head already.
func (h *handler) serveDirectly(c *conn, first *http.Request) {
	d := &direct{handler: h, conn: c}
	if from := c.RemoteAddr(); from != nil {
		d.from = from.String()
	}
	d.renewContext()
	defer func() { d.ctx.cancel() }()
	d.reply = directReply{conn: c, conns: h.conns, body: &d.body, header: http.Header{}}

	wait, open := c.stall, true
	if first != nil {
		wait, open = idleTimeout, d.serve(first.WithContext(d.ctx))
	}
	for open && d.await(wait) {
		r, length := d.parser.parse(c.unread)
		if r == nil || !isPlain(r) || h.netHTTPOnly {
			c.unread = slices.Clone(c.unread) // so that the buffer can go
			h.conns.handOver(c)
			return
		}
		c.unread = c.unread[length:]
		wait, open = idleTimeout, c.beginRequest() && d.serve(r)
	}
	c.Close()
	h.conns.end(c)
}

// serveOrTakeBack is net/http's handler. The first plain request that it gets ends its
// time with the connection. That is the only moment at which net/http tells what it has
// read ahead, so nobody has to guess where its requests end.
func (h *handler) serveOrTakeBack(w http.ResponseWriter, r *http.Request) {
	c := connOf(r)
	if !c.beginRequest() {
		cutOff()
	}
	if !isPlain(r) || h.netHTTPOnly {
		h.ServeHTTP(w, r)
		return
	}
	c.withNetHTTP = false
	_, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		c.Close()
		h.conns.end(c)
		return
	}
	ahead, _ := buffered.Peek(buffered.Reader.Buffered()) // it cannot fail
	c.unread = slices.Concat(ahead, c.unread)
	go h.serveDirectly(c, r)
}

func (d *direct) renewContext() {
	ctx, cancel := context.WithCancel(withConn(d.handler.conns.requests, d.conn))
	d.ctx = &lookout{Context: ctx, cancel: cancel, conn: d.conn}
	d.parser.init(d.ctx, d.from)
}

// await reports whether a request has begun in time. It does not wait for the rest of a
// head, which nearly always comes at once: net/http does.
func (d *direct) await(timeout time.Duration) bool {
	c := d.conn
	if len(c.unread) >= firstBytes {
		return true
	}
	err := c.SetReadDeadline(time.Now().Add(timeout))
	c.unread = append(d.buffer[:0], c.unread...)
	for err == nil && len(c.unread) < firstBytes {
		var n int
		n, err = c.receive(d.buffer[len(c.unread):])
		c.unread = d.buffer[:len(c.unread)+n]
	}
	if err != nil && c.under != nil && !c.tls().HandshakeComplete && !errors.Is(err, os.ErrDeadlineExceeded) {
		c.early.Store(true) // TLS has sent its reason, which a reset would destroy
	}
	return len(c.unread) >= firstBytes
}

// serve answers r, and reports whether the connection can take another request.
func (d *direct) serve(r *http.Request) (open bool) {
	defer func() {
		if d.ctx.endRequest() {
			d.renewContext()
		}
		if cause := recover(); cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // it is never wrapped
			d.handler.noisy.Error("a request has panicked", "from", r.RemoteAddr, "cause", cause, "stack", string(debug.Stack()))
		}
	}()
	d.handler.meters.direct.Inc()
	d.body.begin(d.conn, d.ctx, r)
	d.reply.begin(r)
	r.Body = &d.body
	d.handler.ServeHTTP(&d.reply, r)
	return d.reply.finish() && d.handler.conns.awaitRequest(d.conn)
}
