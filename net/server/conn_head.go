package server

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"time"
)

const (
	// maxHeaderBytes leaves room for two ids with every byte escaped, as in a
	// listing, and for a browser's cookies.
	maxHeaderBytes = 32 << 10
	// maxHeaderFields is twice what common proxies let through. A field of five
	// bytes takes over a hundred once it is parsed, so bytes alone are no bound.
	maxHeaderFields = 200
	// A head of over longHead bytes is parsed in turns, longHeadsAtOnce at a time. It can
	// make half a megabyte of maps, which many processors would do faster than they are collected.
	longHead        = 4 << 10
	longHeadsAtOnce = 2
)

var tooManyFields = fmt.Sprintf("a request may have at most %d header fields", maxHeaderFields)

// busy and dismissed are the values of conn.spared that are no time.
const (
	busy      = -1
	dismissed = -2
)

// expectRequest begins the wait for the next request on the connection.
func (c *conn) expectRequest(sparedUntil time.Duration) {
	c.inHead, c.headLines, c.headBytes, c.whole = true, 0, 0, false
	c.early.Store(false)
	c.ackDue.Store(false)
	c.spared.Store(int64(sparedUntil))
}

// beginRequest is called when a head has been parsed. It reports false if that is too late.
func (c *conn) beginRequest() bool {
	return c.spared.Swap(busy) != dismissed
}

// dismiss reports whether c is between requests and no longer spared. Then it must be closed.
func (c *conn) dismiss(now time.Duration) bool {
	until := c.spared.Load()
	return until >= 0 && until <= int64(now) && c.spared.CompareAndSwap(until, dismissed)
}

// readHead is Read while net/http parses a request's head, which it would keep for as
// long as the peer takes. A read can bring lines of the body too, so they count
// against the head only when net/http comes back for more.
func (c *conn) readHead(p []byte) (int, error) {
	c.pauseParsing()
	if c.headLines > 1+maxHeaderFields {
		c.refuseUnparsed(http.StatusRequestHeaderFieldsTooLarge, tooManyFields)
		return 0, io.EOF
	}
	n, err := c.read(p)
	c.headLines += bytes.Count(p[:n], []byte{'\n'})
	c.headBytes += n
	if n > 0 && c.headBytes > longHead {
		c.parsers <- struct{}{}
		c.parsing = true
	}
	return n, err
}

// pauseParsing gives back the turn of a long head, which is never held while waiting for the peer.
func (c *conn) pauseParsing() {
	if c.parsing {
		c.parsing = false
		<-c.parsers
	}
}

// endHead is called when the head has been parsed, or given up.
func (c *conn) endHead() {
	if c.inHead { // or else net/http may be reading, and so looking at it
		c.inHead = false
		c.pauseParsing()
	}
}

// refuseUnparsed answers in net/http's place, and keeps it from adding a reply.
func (c *conn) refuseUnparsed(status int, message string) {
	body := fmt.Sprintf("{\"error\":%q}\n", message)
	fmt.Fprintf(c, "HTTP/1.1 %d %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s",
		status, http.StatusText(status), len(body), body)
	_ = c.CloseWrite() // it fails only if the peer is gone
}

// checkHead refuses a head whose last read took it over the limit, and lets go of
// fields that the request would otherwise hold for as long as it runs.
func checkHead(r *http.Request) error {
	r.Trailer = nil // one field can announce thousands
	fields := 0
	for _, values := range r.Header {
		fields += len(values)
	}
	if fields < maxHeaderFields { // Host is not among them
		return nil
	}
	r.Header = nil
	return refuse(http.StatusRequestHeaderFieldsTooLarge, "%s", tooManyFields)
}
