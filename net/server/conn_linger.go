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

	_ = c.CloseWrite()                                           // it fails if TLS never began, or else the reads fail too
	_, _ = io.CopyN(io.Discard, remains{socket}, maxLingerBytes) // however it ends, we have done our part
}

// remains reads what still comes on a socket. It keeps clear of the conn's own reading,
// because net/http can leave a read running that watches for the peer to hang up.
type remains struct{ socket *conn }

func (r remains) Read(p []byte) (int, error) {
	c := r.socket
	if err := c.Conn.SetReadDeadline(time.Now().Add(c.stall)); err != nil {
		return 0, err
	}
	n, err := c.Conn.Read(p)
	c.traffic.received.Add(int64(n))
	return n, err
}
