package vfs

import (
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The bytes that these functions are given start a page. Whatever fails here is left
// to page faults.

// requestStep is the least to which a kernel, with its usual settings, cuts a request.
const requestStep = 128 << 10

// InMemory reports whether mapped bytes can be read without waiting for the disk.
func InMemory(m Mapping) bool {
	var status [1024]byte
	for part := range slices.Chunk(m, len(status)*os.Getpagesize()) {
		if missing(part, &status) > 0 {
			return false
		}
	}
	return true
}

// missing counts the pages that are not in memory, of no more than status has room for.
func missing(m Mapping, status *[1024]byte) (pages int) {
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&m[0])), uintptr(len(m)), uintptr(unsafe.Pointer(status)))
	if errno != 0 {
		return 0
	}
	size := os.Getpagesize()
	for _, b := range status[:(len(m)+size-1)/size] {
		pages += int(^b & 1)
	}
	return pages
}

// Request starts reading mapped bytes, and nothing around them.
func Request(m Mapping) {
	for part := range slices.Chunk(m, requestStep) {
		_ = unix.Madvise(part, unix.MADV_WILLNEED)
	}
}

// PageIn is [Request], and then waits for the bytes.
func PageIn(m Mapping) {
	Request(m)
	_ = unix.Madvise(m, unix.MADV_POPULATE_READ)
}

// ReadAround says whether a fault in a mapping also reads the pages around it.
func ReadAround(m Mapping, on bool) {
	advice := unix.MADV_RANDOM
	if on {
		advice = unix.MADV_NORMAL
	}
	_ = unix.Madvise(m, advice)
}

// Preload takes one fault in a mapping that asks for huge pages. No other call has the
// kernel read a given range into one folio, and it is by the folio that caching costs.
func (f *osFile) Preload(off int64) {
	m, err := unix.Mmap(f.fd, off, Stride, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return
	}
	ReadAround(m, false)
	// With larger pages, a huge one would be many strides.
	if os.Getpagesize() == 4<<10 && unix.Madvise(m, unix.MADV_HUGEPAGE) == nil {
		f.dropStrays(m, off)
		_ = unix.Madvise(m[:1], unix.MADV_POPULATE_READ)
	}
	_ = unix.Munmap(m)
}

// dropStrays uncaches the pages of a stride that has only a few, such as a file's header. One
// of them is enough to have all the rest read singly. The kernel drops only folios that lie
// within the range, so by halves this spares the one that another Preload has just brought.
func (f *osFile) dropStrays(stride Mapping, off int64) {
	var status [1024]byte
	pages := Stride / os.Getpagesize()
	if cached := pages - missing(stride, &status); cached > 0 && cached <= pages/4 {
		_ = unix.Fadvise(f.fd, off, Stride/2, unix.FADV_DONTNEED)
		_ = unix.Fadvise(f.fd, off+Stride/2, Stride/2, unix.FADV_DONTNEED)
	}
}

func (f *osFile) Uncache() { _ = unix.Fadvise(f.fd, 0, 0, unix.FADV_DONTNEED) }
