package client

import "net"

// Connected reports whether c takes its connection for alive.
func Connected(c *Client) bool { return c.daemon.current.Load().alive() }

// ShrinkSocket leaves c's connection too little room for the largest request.
func ShrinkSocket(c *Client) error {
	return c.daemon.current.Load().socket.Conn.(*net.TCPConn).SetWriteBuffer(8 << 10)
}
