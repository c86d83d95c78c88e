package sockopt

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// MsgMore keeps a header in the kernel until the body follows.
const MsgMore = unix.MSG_MORE

// useReno picks a congestion control that every kernel has. A refusal costs
// only speed.
func useReno(raw syscall.RawConn) {
	_ = raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
	})
}

func quickAck(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) }
func cork(fd uintptr)     { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_CORK, 1) }
func uncork(fd uintptr)   { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_CORK, 0) }
