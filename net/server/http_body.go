package server

import (
	"io"
	"net/http"

	"github.com/blockd/blockd"
)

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
	return c.out.Send(c.header, func(to io.Writer) (int64, error) {
		n, err := body.block.WriteRangeTo(to, body.off, body.n)
		body.advance(n)
		return n, err
	})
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
