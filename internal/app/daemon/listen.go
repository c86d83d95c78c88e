package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"strings"

	"github.com/blockd/blockd/internal/sockopt"
	"github.com/blockd/blockd/internal/unixsock"
)

// noPort, as the address to listen on, leaves only the socket.
const noPort = "none"

func (c *Config) hasNoPort() bool { return strings.EqualFold(strings.TrimSpace(c.Listen), noPort) }

func (c *Config) checkNoPort() error {
	if c.Socket.Path == "" || len(c.Cluster.Etcd) > 0 {
		return errors.New("--listen none needs --socket, and is not for a node of a cluster")
	}
	return nil
}

// listen takes the port and the socket. It returns the port's listener, and leaves the
// socket's in c.Server, unless that is the only one.
func (c *Config) listen(g guard) (_ net.Listener, closeAll func(), _ error) {
	log, authenticated := c.Store.Logger, g.rules != nil
	if c.hasNoPort() {
		if err := c.checkNoPort(); err != nil {
			return nil, nil, err
		}
		socket, err := c.Socket.listen(authenticated, log)
		if err != nil {
			return nil, nil, err
		}
		c.Server.TLS = nil
		return socket.Listener, socket.Close, nil
	}
	l, exposed, err := c.Access.listen("--listen", c.Listen, authenticated, "--users", log)
	if err != nil {
		return nil, nil, err
	}
	if exposed && authenticated && g.tls == nil {
		log.Warn("listening beyond loopback without TLS: tokens and blocks can be read on the network")
	}
	if c.Socket.Path == "" {
		return l, func() { l.Close() }, nil
	}
	socket, err := c.Socket.listen(authenticated, log)
	if err != nil {
		l.Close()
		return nil, nil, err
	}
	c.Server.Socket = socket.Listener
	return l, func() {
		l.Close()
		socket.Close()
	}, nil
}

// listen takes a port, unless that would open it to strangers unasked. It looks at
// the address first, so that no such port is open even for a moment.
func (a Access) listen(flag, address string, authenticated bool, remedy string, log *slog.Logger) (_ net.Listener, exposed bool, _ error) {
	resolved, exposed, err := a.resolve(flag, address, authenticated, remedy, log)
	if err != nil {
		return nil, exposed, err
	}
	l, err := net.ListenTCP("tcp", resolved)
	if err != nil {
		return nil, exposed, fmt.Errorf("%s: %w", flag, err)
	}
	sockopt.TuneListener(l) // callers connect long before it is served
	return l, exposed, nil
}

func (a Access) resolve(flag, address string, authenticated bool, remedy string, log *slog.Logger) (_ *net.TCPAddr, exposed bool, _ error) {
	if address == "" { // that would be every interface
		return nil, false, errors.New("the address to listen on is empty: use one such as 127.0.0.1:7070")
	}
	resolved, err := net.ResolveTCPAddr("tcp", strings.TrimSpace(address))
	if err != nil {
		return nil, false, fmt.Errorf("%s: %w", flag, err)
	}
	exposed = !resolved.IP.IsLoopback()
	if exposed && !authenticated {
		if !a.Insecure {
			return nil, true, fmt.Errorf("%s %s is beyond loopback, where anybody could read and delete data: give %s, or else --insecure", flag, address, remedy)
		}
		log.Warn("listening beyond loopback without authentication: whoever can connect may read and delete data", "address", address)
	}
	return resolved, exposed, nil
}

// A Socket is the Unix socket to serve beside the port, unless Path is empty.
type Socket struct {
	Path string
	Mode fs.FileMode
}

func (s Socket) listen(authenticated bool, log *slog.Logger) (*unixsock.Socket, error) {
	socket, err := unixsock.Listen(s.Path, s.Mode)
	if err != nil {
		return nil, fmt.Errorf("--socket %s: %w", s.Path, err)
	}
	if s.Mode&0o002 != 0 && !authenticated {
		log.Warn("every user of this host may read and delete data through the socket", "socket", s.Path)
	}
	return socket, nil
}
