package rawsock

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// incoming is what recvmsg is given.
type incoming struct {
	header  unix.Msghdr
	part    unix.Iovec
	control []byte
}

func (in *incoming) receive(fd uintptr, p []byte, hidden bool) (n int, control []byte, err error) {
	in.part = partOf(p)
	in.header = unix.Msghdr{Iov: &in.part, Iovlen: 1, Control: unsafe.SliceData(in.control)}
	in.header.SetControllen(len(in.control))
	n, errno := call(unix.SYS_RECVMSG, fd, unsafe.Pointer(&in.header), unix.MSG_CMSG_CLOEXEC, hidden)
	in.part.Base = nil
	if errno != 0 {
		return 0, nil, errno
	}
	return n, in.control[:in.header.Controllen], nil
}

// outgoing is what writev is given.
type outgoing struct{ parts []unix.Iovec }

func (out *outgoing) transmit(fd uintptr, vector [][]byte, hidden bool) int {
	out.parts = out.parts[:0]
	for _, p := range vector {
		out.parts = append(out.parts, partOf(p))
	}
	n, errno := call(unix.SYS_WRITEV, fd, unsafe.Pointer(unsafe.SliceData(out.parts)), uintptr(len(out.parts)), hidden)
	clear(out.parts)
	if errno != 0 {
		return 0
	}
	return n
}

func partOf(p []byte) unix.Iovec {
	part := unix.Iovec{Base: unsafe.SliceData(p)}
	part.SetLen(len(p))
	return part
}

func call(trap, fd uintptr, what unsafe.Pointer, last uintptr, hidden bool) (int, syscall.Errno) {
	if hidden {
		n, _, errno := unix.RawSyscall(trap, fd, uintptr(what), last)
		return int(n), errno
	}
	n, _, errno := unix.Syscall(trap, fd, uintptr(what), last)
	return int(n), errno
}

const canPoll = true

// readable reports whether a read would return at once. Unlike a read, asking takes no lock
// that the arriving bytes need.
func readable(fd uintptr) bool {
	ask, now := unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}, unix.Timespec{}
	ready, _, errno := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&ask)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
	return errno == 0 && ready > 0
}
