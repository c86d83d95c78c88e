package localdirs

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// open walks from the root to p, a directory if it ends in a slash. os.Root
// would not do: it follows links that stay inside, and a link with the name of
// a shuffle file could then reach any file under the root.
func (p place) open() (fd int, err error) {
	if p.root == 0 {
		return -1, refusef("%s is not under the directories that the service may read", p.path)
	}
	fd, err = openAt(unix.AT_FDCWD, p.path[:p.root], unix.O_DIRECTORY)
	for rest := p.path[p.root:]; err == nil && rest != ""; {
		name, after, isDir := strings.Cut(rest, "/")
		flags := unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY // a pipe must not hold us up
		if isDir {
			flags |= unix.O_DIRECTORY
		}
		parent := fd
		fd, err = openAt(parent, name, flags)
		closeFD(parent)
		rest = after
	}
	switch {
	case errors.Is(err, unix.ELOOP), errors.Is(err, unix.ENOTDIR):
		return -1, refusef("%s leads through a symbolic link, or a file in place of a directory", p.path)
	case err != nil:
		return -1, &fs.PathError{Op: "open", Path: p.path, Err: err}
	}
	return fd, nil
}

func openAt(dir int, name string, flags int) (int, error) {
	for {
		fd, err := unix.Openat(dir, name, flags|unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

// closeFD has nothing to report: no descriptor here is open for writing.
func closeFD(fd int) { _ = unix.Close(fd) }

func (p place) probe() error {
	fd, err := p.open()
	if err == nil {
		closeFD(fd)
	}
	return err
}

func (p place) split() (dir place, name string) {
	dir.root = p.root
	dir.path, name = filepath.Split(p.path)
	return dir, name
}

// A version tells one state of a file from any other.
type version struct {
	device, inode uint64
	size, changed int64
}

func versionOf(st *unix.Stat_t) version {
	return version{uint64(st.Dev), st.Ino, st.Size, st.Ctim.Nano()} //nolint:unconvert // Dev is narrower on Darwin
}

// current returns the version that p leads to now, or zero. It follows links on
// the way, so it is good only for comparing with a file that open has let pass.
func (p place) current() version {
	var st unix.Stat_t
	if err := unix.Lstat(p.path, &st); err != nil {
		return version{}
	}
	return versionOf(&st)
}

func isRegular(st *unix.Stat_t) bool { return st.Mode&unix.S_IFMT == unix.S_IFREG }

// A file is an open regular file.
type file struct {
	fd      int
	path    string
	version version
	refs    int // guarded by descriptors.mu, if the file is shared
}

func (p place) openFile() (*file, error) {
	fd, err := p.open()
	if err != nil {
		return nil, err
	}
	var st unix.Stat_t
	err = unix.Fstat(fd, &st)
	switch {
	case err != nil:
		err = &fs.PathError{Op: "stat", Path: p.path, Err: err}
	case !isRegular(&st):
		err = refusef("%s is not a regular file", p.path)
	case st.Nlink > 1:
		err = refusef("%s is a hard link, whose other name might lie anywhere", p.path)
	default:
		return &file{fd: fd, path: p.path, version: versionOf(&st)}, nil
	}
	closeFD(fd)
	return nil, err
}

func (f *file) readAt(p []byte, off int64) error {
	for len(p) > 0 {
		n, err := unix.Pread(f.fd, p, off)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if n == 0 && err == nil {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return &fs.PathError{Op: "read", Path: f.path, Err: err}
		}
		p, off = p[n:], off+int64(n)
	}
	return nil
}
