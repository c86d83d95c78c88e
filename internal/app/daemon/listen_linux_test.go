package daemon

import (
	"log/slog"
	"net"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/internal/testkit/blocktest"
)

// Callers that wait in the backlog during a restart inherit what the port has then.
func TestALoopbackPortHasRenoBeforeItIsServed(t *testing.T) {
	l, _, err := Access{}.listen("--listen", "127.0.0.1:0", false, "", slog.Default())
	blocktest.Must(t, err)
	defer l.Close()
	socket, err := l.(*net.TCPListener).File()
	blocktest.Must(t, err)
	defer socket.Close()

	got, err := unix.GetsockoptString(int(socket.Fd()), unix.IPPROTO_TCP, unix.TCP_CONGESTION)
	blocktest.Must(t, err)
	if got != "reno" {
		t.Errorf("the port has %s", got)
	}
}
