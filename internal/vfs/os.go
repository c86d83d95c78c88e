package vfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/edsrzf/mmap-go"
	"golang.org/x/sys/unix"
)

// A Mapping is a file's bytes in memory. It must be unmapped exactly once.
type Mapping = mmap.MMap

// OpenDir locks a directory, creating it first unless readOnly is set.
func OpenDir(path string, readOnly bool) (Dir, error) {
	mode := os.O_RDONLY
	if !readOnly {
		mode = os.O_RDWR
		if err := makeDir(path); err != nil {
			return nil, err
		}
	}
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	var stat unix.Statfs_t
	if err := unix.Fstatfs(int(f.Fd()), &stat); err != nil {
		f.Close()
		return nil, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	d := &osDir{file: f, mode: mode, on: filesystemOf(&stat)}
	if err := d.lock(); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// makeDir is os.MkdirAll made durable.
func makeDir(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDir(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	parent, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer parent.Close()
	return parent.Sync()
}

type osDir struct {
	file *os.File
	mode int // for opening the files in it
	on   filesystem

	lockFile lockFile
}

func (d *osDir) path(name string) string { return filepath.Join(d.file.Name(), name) }

func (d *osDir) List() ([]string, error) {
	entries, err := os.ReadDir(d.file.Name())
	var names []string
	for _, entry := range entries {
		if !entry.IsDir() && entry.Name() != lockName {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

func (d *osDir) Create(name string) (File, error) {
	if err := d.finishLocking(); err != nil {
		return nil, err
	}
	return d.open(name, d.mode|os.O_CREATE|os.O_TRUNC, nil)
}

func (d *osDir) Open(name string) (File, error) {
	f, err := d.open(name, d.mode, nil)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EROFS) {
		return d.open(name, os.O_RDONLY, err)
	}
	return f, err
}

func (d *osDir) open(name string, flags int, unwritable error) (File, error) {
	f, err := os.OpenFile(d.path(name), flags, 0o600)
	if err != nil {
		return nil, err
	}
	return &osFile{File: f, fd: int(f.Fd()), on: d.on, unwritable: unwritable}, nil
}

func (d *osDir) Size(name string) (int64, error) {
	info, err := os.Stat(d.path(name))
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (d *osDir) Remove(name string) error     { return os.Remove(d.path(name)) }
func (d *osDir) Rename(from, to string) error { return os.Rename(d.path(from), d.path(to)) }

func (d *osDir) Sync() error { return d.file.Sync() }

func (d *osDir) Space() (total, free int64, err error) {
	var stat unix.Statfs_t
	if err := unix.Fstatfs(int(d.file.Fd()), &stat); err != nil {
		return 0, 0, &fs.PathError{Op: "statfs", Path: d.file.Name(), Err: err}
	}
	if stat.Blocks == 0 { // a filesystem that has no size, such as ramfs
		return 1 << 60, 1 << 60, nil
	}
	unit := uint64(stat.Bsize)
	return int64(stat.Blocks * unit), int64(stat.Bavail * unit), nil
}

// plainFootprint is the footprint on a filesystem that keeps only a file's own blocks.
func plainFootprint(size int64) int64 {
	if size < 1<<20 {
		return alignUp(size, 4096) + 256
	}
	return alignUp(size+size>>16, 4096) + 4096
}

func alignUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

func (d *osDir) Close() error { return errors.Join(d.unlock(), d.file.Close()) }

type osFile struct {
	*os.File
	fd         int
	on         filesystem
	unwritable error // why the file could be opened only for reading
}

// call runs a system call until a signal no longer interrupts it.
func (f *osFile) call(op string, call func() error) error {
	for {
		err := call()
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: op, Path: f.Name(), Err: err}
		}
	}
}

func (f *osFile) Truncate(size int64) error {
	if f.unwritable != nil {
		return f.unwritable
	}
	return f.File.Truncate(size)
}

func (f *osFile) Allocate(from, to int64) error {
	if f.unwritable != nil {
		return f.unwritable
	}
	return f.allocate(from, to)
}

func (f *osFile) WriteAt(off int64, parts ...[]byte) error {
	if f.unwritable != nil {
		return f.unwritable
	}
	const maxParts = 1024 // IOV_MAX
	for len(parts) > 0 {
		var n int
		err := f.call("write", func() (err error) {
			n, err = unix.Pwritev(f.fd, parts[:min(len(parts), maxParts)], off)
			return err
		})
		if err != nil {
			return err
		}
		off += int64(n)
		for len(parts) > 0 && n >= len(parts[0]) {
			n, parts = n-len(parts[0]), parts[1:]
		}
		if n > 0 {
			parts[0] = parts[0][n:]
		}
	}
	return nil
}

// fill allocates blocks on a filesystem that can only do so by writing them.
func (f *osFile) fill(from, to int64) error {
	zeros := make([]byte, min(to-from, 256<<10))
	for ; from < to; from += int64(len(zeros)) {
		if err := f.WriteAt(from, zeros[:min(to-from, int64(len(zeros)))]); err != nil {
			return err
		}
	}
	return nil
}

func (f *osFile) Map(size int64) (Mapping, error) {
	m, err := mmap.MapRegion(f.File, int(size), mmap.RDONLY, 0, 0)
	if err == nil {
		ReadAround(m, false)
	}
	return m, err
}

func (f *osFile) Send(socket uintptr, off int64, n int) (int, error) {
	sent, err := unix.Sendfile(int(socket), f.fd, &off, n)
	return max(sent, 0), err
}
