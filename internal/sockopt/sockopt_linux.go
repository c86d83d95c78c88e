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
