// Package sockopt holds what both ends of a connection ask of the kernel.
//
// Loopback has no congestion to control, so its connections use Reno. That is
// best settled before the handshake: a connection that starts under BBR stays
// paced whatever it is switched to, which costs large replies up to a third of
// their rate.
package sockopt

import (
	"net"
	"net/netip"
	"syscall"
)

// TuneListener prepares the future connections of a listener on loopback.
func TuneListener(l net.Listener) {
	if socket, ok := l.(syscall.Conn); ok {
		tune(socket, l.Addr())
	}
}

// TuneAccepted does what can still be done for a connection from loopback to a
// listener that serves other peers too.
func TuneAccepted(conn net.Conn) {
	if socket, ok := conn.(syscall.Conn); ok {
		tune(socket, conn.RemoteAddr())
	}
}

// TuneDialed is the Control function of a [net.Dialer].
func TuneDialed(_, address string, raw syscall.RawConn) error {
	if peer, err := netip.ParseAddrPort(address); err == nil && peer.Addr().IsLoopback() {
		useReno(raw)
	}
	return nil
}

// Acknowledge has the kernel acknowledge at once what has come on a TCP connection, and
// what comes until we next write.
func Acknowledge(conn net.Conn) { onTCP(conn, quickAck) }

// Cork keeps a TCP connection from sending packets that are not full, until Uncork.
func Cork(conn net.Conn) { onTCP(conn, cork) }

// Uncork sends what Cork has held back.
func Uncork(conn net.Conn) { onTCP(conn, uncork) }

func onTCP(conn net.Conn, set func(fd uintptr)) {
	_, tcp := conn.LocalAddr().(*net.TCPAddr)
	if socket, ok := conn.(syscall.Conn); ok && tcp {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(set) // it fails only on a closed connection
		}
	}
}

func tune(socket syscall.Conn, addr net.Addr) {
	if tcp, ok := addr.(*net.TCPAddr); ok && tcp.IP.IsLoopback() {
		if raw, err := socket.SyscallConn(); err == nil {
			useReno(raw)
		}
	}
}
