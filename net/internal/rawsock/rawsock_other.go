//go:build !linux

package rawsock

import "golang.org/x/sys/unix"

// Elsewhere, system calls go through the C library, and none is hidden.

type incoming struct{ control []byte }

func (in *incoming) receive(fd uintptr, p []byte, _ bool) (n int, control []byte, err error) {
	n, controlLength, _, _, err := unix.Recvmsg(int(fd), p, in.control, 0)
	if err != nil {
		return 0, nil, err
	}
	return n, in.control[:controlLength], nil
}

type outgoing struct{}

func (outgoing) transmit(fd uintptr, vector [][]byte, _ bool) int {
	n, _ := unix.Writev(int(fd), vector)
	return max(n, 0)
}

const canPoll = false

func readable(uintptr) bool { return false }
