package unixsock

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

var errInUse = errors.New("another process is listening there")

// A Socket is a listener, and the sole right to its path.
type Socket struct {
	// Listener removes the socket's file when it is closed.
	Listener *net.UnixListener
	lock     *os.File
}

// Listen makes a socket that never has more permissions than mode. It replaces one that nobody
// listens on, and leaves anything else at path alone. Until Close it holds the file path.lock,
// so that of two daemons that start together, neither takes the other's socket for stale.
func Listen(path string, mode fs.FileMode) (*Socket, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if err := Check(path); err != nil {
		return nil, err
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() != fs.ModeSocket {
		return nil, errors.New("it exists, and is not a socket")
	}
	s := new(Socket)
	if s.lock, err = lock(path + ".lock"); err != nil {
		return nil, err
	}
	if err = removeStale(path); err == nil {
		s.Listener, err = listen(path, mode)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close closes the listener, unless that has been done, and gives up the path.
func (s *Socket) Close() {
	if s.Listener != nil {
		s.Listener.Close()
	}
	if info, err := s.lock.Stat(); err == nil && info.Size() == 0 { // else it is somebody's data
		os.Remove(s.lock.Name())
	}
	s.lock.Close()
}

func lock(path string) (*os.File, error) {
	for {
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("there is no directory %s", filepath.Dir(path))
		}
		if err != nil {
			return nil, err
		}
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil && !removed(file) { // its last holder may have been quicker
			return file, nil
		}
		file.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, errInUse
		}
		if err != nil {
			return nil, &fs.PathError{Op: "flock", Path: path, Err: err}
		}
	}
}

func removed(file *os.File) bool {
	var stat unix.Stat_t
	return unix.Fstat(int(file.Fd()), &stat) == nil && stat.Nlink == 0
}

// removeStale removes a socket that a killed process has left behind.
func removeStale(path string) error {
	conn, err := net.Dial("unix", path)
	switch {
	case err == nil:
		conn.Close()
		return errInUse
	case errors.Is(err, syscall.EAGAIN), errors.Is(err, syscall.EPROTOTYPE): // it is busy, or takes datagrams
		return errInUse
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, syscall.ECONNREFUSED):
		return os.Remove(path)
	}
	return err
}

// listen sets the mode before the socket takes connections. Linux gives the file the mode of
// the unbound socket, less the umask, so there it is never wider even for a moment.
func listen(path string, mode fs.FileMode) (*net.UnixListener, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	unix.CloseOnExec(fd)
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	_ = file.Chmod(mode) // other systems refuse
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: path}); err != nil {
		return nil, os.NewSyscallError("bind", err)
	}
	l, err := listenBound(file, mode)
	if err != nil {
		os.Remove(path)
		return nil, err
	}
	l.SetUnlinkOnClose(true)
	return l, nil
}

func listenBound(file *os.File, mode fs.FileMode) (*net.UnixListener, error) {
	if err := os.Chmod(file.Name(), mode); err != nil {
		return nil, err
	}
	if err := unix.Listen(int(file.Fd()), math.MaxUint16); err != nil { // the kernel lowers it to its limit
		return nil, os.NewSyscallError("listen", err)
	}
	l, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	return l.(*net.UnixListener), nil
}
