package server

import (
	"io"
	"net/http"
	"slices"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/sockopt"
)

// maxJoined is the largest body that is copied behind its header.
const maxJoined = 8 << 10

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
	if body.n <= maxJoined {
		return c.sendJoined(body)
	}
	if c.under != nil { // or each record would make a packet, and wake the peer
		sockopt.Cork(c.under.Conn)
		defer sockopt.Uncork(c.under.Conn)
	}
	return c.out.Send(c.header, func(to io.Writer) (int64, error) {
		n, err := body.block.WriteRangeTo(to, body.off, body.n)
		body.advance(n)
		return n, err
	})
}

// sendJoined sends a small body in one piece with its header, so that TLS makes one record.
func (c *conn) sendJoined(body *span) (int64, error) {
	start, n := len(c.header), int(body.n)
	c.header = slices.Grow(c.header, n)[:start+n]
	if _, err := body.block.ReadAt(c.header[start:], body.off); err != nil {
		return 0, err
	}
	if _, err := c.out.Write(c.header); err != nil {
		return 0, err
	}
	return body.n, nil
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
