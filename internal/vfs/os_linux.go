package vfs

import (
	"errors"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

func (f *osFile) allocate(from, to int64) error {
	err := f.call("allocate", func() error { return unix.Fallocate(f.fd, 0, from, to-from) })
	if errors.Is(err, errors.ErrUnsupported) {
		return f.fill(from, to)
	}
	return err
}

func (f *osFile) Sync() error {
	return f.call("sync", func() error { return unix.Fdatasync(f.fd) })
}

func (f *osFile) Uncache() { _ = unix.Fadvise(f.fd, 0, 0, unix.FADV_DONTNEED) }

// InMemory reports whether mapped bytes, which start a page, can be read without
// waiting for the disk. It looks at no more than 1,024 pages.
func InMemory(m Mapping) bool {
	var status [1024]byte
	size := os.Getpagesize()
	pages := min((len(m)+size-1)/size, len(status))
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&m[0])), uintptr(pages*size), uintptr(unsafe.Pointer(&status)))
	return errno != 0 || !slices.ContainsFunc(status[:pages], func(b byte) bool { return b&1 == 0 })
}

// PageIn brings mapped bytes, which start a page, into memory. If readAhead is set,
// the kernel may read what lies around them too. Whatever fails here is left to
// page faults.
func PageIn(m Mapping, readAhead bool) {
	if !readAhead {
		_ = unix.Madvise(m, unix.MADV_WILLNEED)
	}
	_ = unix.Madvise(m, unix.MADV_POPULATE_READ)
}
