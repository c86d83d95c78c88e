package vfs

import "golang.org/x/sys/unix"

// Release unmaps the pages of mapped bytes, which start one, until they are next touched.
func Release(m Mapping) { _ = unix.Madvise(m, unix.MADV_DONTNEED) }
