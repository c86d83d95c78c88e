// Package rawsock reads and writes a socket in the ways that package net cannot: without
// waiting, with the descriptors that come along, and without waking the Go runtime.
//
// A system call that Go knows of wakes the runtime's monitor thread, if that sleeps because
// all processors were idle. So it is woken for every request of a lone caller, at both
// ends, which costs more than the request. A call on a non-blocking socket does not need
// the monitor. The goroutine that made the call may need it later, though, to be preempted
// and to have other sockets polled, and the monitor sleeps until the next timer is due.
// So calls are hidden from the runtime only while their owner keeps a short timer running.
package rawsock

import (
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Socket may be read by one goroutine at a time, and written by one.
type Socket struct {
	raw    syscall.RawConn
	ticks  *atomic.Bool
	onFile func(*os.File)

	maySpin bool
	spinner spinner

	// The arguments and results of the calls live here, and their functions are bound
	// once, so that a call allocates nothing.
	in                incoming
	out               outgoing
	tryRead           func(fd uintptr) (done bool)
	tryWrite, trySpin func(fd uintptr)
	room              []byte
	vector            [][]byte
	received, written int
	readErr           error
}

// New returns nil unless conn is a plain TCP or Unix socket. While ticks is set, its owner
// must have a timer that is due within milliseconds.
func New(conn net.Conn, ticks *atomic.Bool) *Socket {
	switch conn.(type) {
	case *net.TCPConn, *net.UnixConn:
	default:
		return nil
	}
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return nil
	}
	s := &Socket{raw: raw, ticks: ticks, maySpin: canPoll && runtime.GOMAXPROCS(0) > 1}
	s.tryRead, s.tryWrite, s.trySpin = s.read, s.write, s.spin
	return s
}

// AcceptFiles has Read pass the descriptors that arrive to take. Otherwise they are dropped.
func (s *Socket) AcceptFiles(take func(*os.File)) {
	const fewDescriptors = 4 * 4
	s.onFile, s.in.control = take, make([]byte, unix.CmsgSpace(fewDescriptors))
}

// Read is the connection's Read, and keeps to its deadline.
func (s *Socket) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	s.room = p
	err := s.raw.Read(s.tryRead)
	s.room = nil
	switch {
	case err != nil:
		return 0, err
	case s.readErr != nil:
		return 0, os.NewSyscallError("read", s.readErr)
	case s.received == 0:
		return 0, io.EOF
	}
	return s.received, nil
}

func (s *Socket) read(fd uintptr) (done bool) {
	var control []byte
	for s.readErr = syscall.EINTR; errors.Is(s.readErr, syscall.EINTR); {
		s.received, control, s.readErr = s.in.receive(fd, s.room, s.ticks.Load())
	}
	if len(control) > 0 {
		s.takeFiles(control)
	}
	return !errors.Is(s.readErr, syscall.EAGAIN)
}

func (s *Socket) takeFiles(control []byte) {
	messages, _ := unix.ParseSocketControlMessage(control) // the kernel wrote them
	for _, m := range messages {
		descriptors, _ := unix.ParseUnixRights(&m) // any other kind has none
		for _, fd := range descriptors {
			unix.CloseOnExec(fd)
			s.onFile(os.NewFile(uintptr(fd), "a block's file"))
		}
	}
}

// WriteNow writes as much of vector as the socket has room for, and returns how many bytes
// that was. It leaves any failure for an ordinary write of the rest to report.
func (s *Socket) WriteNow(vector [][]byte) int {
	s.vector, s.written = vector, 0
	_ = s.raw.Control(s.tryWrite) // see above
	s.vector = nil
	return s.written
}

func (s *Socket) write(fd uintptr) {
	const maxParts = 1024 // IOV_MAX
	s.written = s.out.transmit(fd, s.vector[:min(len(s.vector), maxParts)], s.ticks.Load())
}
