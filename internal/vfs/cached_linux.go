package vfs

import "golang.org/x/sys/unix"

// ReadCached fills parts from offset off if that takes no wait for the disk, and reports
// whether it has. Whatever fails here is left to ReadAt.
func (f *osFile) ReadCached(off int64, parts ...[]byte) bool {
	n, err := unix.Preadv2(f.fd, parts, off, unix.RWF_NOWAIT)
	for _, part := range parts {
		n -= len(part)
	}
	return err == nil && n == 0
}
