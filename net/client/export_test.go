package client

// Connected reports whether c takes its connection for alive.
func Connected(c *Client) bool { return c.daemon.current.Load().alive() }
