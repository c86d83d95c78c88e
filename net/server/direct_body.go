package server

import (
	"errors"
	"io"
	"net/http"
	"time"
)

// maxSkipped is the rest of a body from which a refusal ends the connection, as in net/http.
const maxSkipped = 256 << 10

// A directBody is the body of a request that is served directly.
type directBody struct {
	conn    *conn
	lookout *lookout
	left    int64
	expects bool // the peer has said that it waits for "100 Continue"
	invited bool // it has been sent
}

func (b *directBody) begin(c *conn, l *lookout, r *http.Request) {
	*b = directBody{conn: c, lookout: l, left: r.ContentLength, expects: r.Header["Expect"] != nil}
	if b.left == 0 {
		l.allow()
	}
}

func (b *directBody) Read(p []byte) (int, error) {
	if b.left == 0 {
		return 0, io.EOF
	}
	if b.expects && !b.invited {
		b.invited = true
		if _, err := io.WriteString(b.conn, "HTTP/1.1 100 Continue\r\n\r\n"); err != nil {
			return 0, err
		}
	}
	n, err := b.conn.read(p[:min(int64(len(p)), b.left)])
	b.left -= int64(n)
	switch {
	case b.left == 0:
		b.lookout.allow()
		return n, io.EOF
	case errors.Is(err, io.EOF):
		return n, io.ErrUnexpectedEOF
	}
	return n, err
}

func (*directBody) Close() error { return nil }

// skip discards what the handler has left of the body, if that is little and comes soon.
// It reports whether the next request can be read.
func (b *directBody) skip() bool {
	if b.left == 0 {
		return true
	}
	if b.expects || b.left >= maxSkipped || b.conn.SetReadDeadline(time.Now().Add(b.conn.stall)) != nil {
		return false
	}
	_, err := io.Copy(io.Discard, b)
	return err == nil
}
