package server

import (
	"context"
	"io"
	"time"
)

// A socket that is closed with bytes unread is reset, and a client that is still
// sending then sees a broken pipe in place of its reply. So a connection that ends
// with an early reply lingers: it discards what comes until the peer hangs up.
const (
	maxLingerBytes = 4 << 30
	// maxLingerStalls is the longest linger, in stall timeouts. By default that is
	// as long as anyone may keep a connection idle.
	maxLingerStalls = 4
)

// requestEnded notes that the peer has sent all of the current request.
func (c *conn) requestEnded() {
	c.whole = true
	c.ackDue.Store(false)
	c.early.Store(false)
}

// linger ends a connection that has had its last request, if Close has left it open.
func (c *conn) linger() {
	if !c.early.Swap(false) {
		return
	}
	defer c.Close()
	socket := c.socket() // there is no need to decrypt
	stop := context.AfterFunc(c.cutOff, func() { socket.Conn.Close() })
	defer stop()
	timeUp := time.AfterFunc(maxLingerStalls*c.stall, func() { socket.Conn.Close() })
	defer timeUp.Stop()

	_ = c.CloseWrite() // it fails if TLS never began, or else the reads fail too
	socket.patient.Store(true)
	_, _ = io.CopyN(io.Discard, socket, maxLingerBytes) // however it ends, we have done our part
}
