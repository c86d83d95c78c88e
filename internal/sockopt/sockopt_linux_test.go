package sockopt

import (
	"net"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestLoopbackStartsWithReno(t *testing.T) {
	l := listen(t)
	TuneListener(l)
	near, far := connect(t, l, net.Dialer{Control: TuneDialed})
	if dialed, accepted := congestion(t, near), congestion(t, far); dialed != "reno" || accepted != "reno" {
		t.Errorf("the dialed end has %s, and the accepted end %s", dialed, accepted)
	}
}

// outward is a listener that seems to serve other hosts, without doing so.
type outward struct{ *net.TCPListener }

func (outward) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero} }

func TestOnlyLoopbackPeersOfAnOutwardListenerGetReno(t *testing.T) {
	l := listen(t)
	usual := congestion(t, l)
	TuneListener(outward{l})
	_, far := connect(t, l, net.Dialer{})
	if got := congestion(t, far); got != usual {
		t.Errorf("a connection starts with %s, not the machine's %s", got, usual)
	}
	TuneAccepted(far)
	if got := congestion(t, far); got != "reno" {
		t.Errorf("a connection from loopback has %s", got)
	}
}

func listen(t *testing.T) *net.TCPListener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return l.(*net.TCPListener)
}

func connect(t *testing.T, l *net.TCPListener, dialer net.Dialer) (near, far *net.TCPConn) {
	dialed, err := dialer.Dial("tcp", l.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { dialed.Close() })
	if far, err = l.AcceptTCP(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { far.Close() })
	return dialed.(*net.TCPConn), far
}

func congestion(t *testing.T, socket syscall.Conn) (name string) {
	raw, err := socket.SyscallConn()
	if err != nil {
		t.Fatal(err)
	}
	if closed := raw.Control(func(fd uintptr) {
		name, err = unix.GetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION)
	}); closed != nil || err != nil {
		t.Fatal(closed, err)
	}
	return name
}
