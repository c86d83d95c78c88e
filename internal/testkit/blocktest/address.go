package blocktest

import (
	"fmt"
	"runtime"
	"syscall"
	"testing"
)

// FreeAddr returns a loopback address on which nothing listens, for a server that has to be
// told its port.
//
// On Linux a socket stays bound to it until the test ends, so that the kernel gives the port
// to nobody who asks for any. A server that names it, with SO_REUSEADDR, still gets it.
func FreeAddr(t testing.TB) string {
	t.Helper()
	syscall.ForkLock.RLock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	syscall.CloseOnExec(socket)
	syscall.ForkLock.RUnlock()
	Must(t, err)
	release := func() { Must(t, syscall.Close(socket)) }
	if runtime.GOOS == "linux" {
		t.Cleanup(release)
	} else {
		defer release()
	}
	Must(t, syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	Must(t, syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := syscall.Getsockname(socket)
	Must(t, err)
	return fmt.Sprint("127.0.0.1:", bound.(*syscall.SockaddrInet4).Port)
}
