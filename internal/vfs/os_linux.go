package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// xfsInodeCost covers an inode, which XFS takes from the free space, 64 at a time.
const xfsInodeCost = 1024

// A filesystem is what has to be known about the one that a directory lies on.
type filesystem struct {
	magic uint32
	block int64
}

func filesystemOf(stat *unix.Statfs_t) filesystem {
	return filesystem{magic: uint32(stat.Type), block: int64(stat.Bsize)} //nolint:unconvert // its type varies with the machine
}

// local reports whether a lock on a directory is seen by all who can reach it.
func (on filesystem) local() bool {
	switch on.magic {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.V9FS_MAGIC, unix.FUSE_SUPER_MAGIC:
		return false
	}
	return true
}

func (d *osDir) Footprint(size int64) int64 {
	switch d.on.magic {
	case unix.BTRFS_SUPER_MAGIC:
		return plainFootprint(btrfs{d.on.block}.occupies(size))
	case unix.XFS_SUPER_MAGIC:
		return plainFootprint(size) + xfsInodeCost
	}
	return plainFootprint(size)
}

func (f *osFile) allocate(from, to int64) error {
	if f.on.magic == unix.BTRFS_SUPER_MAGIC {
		return btrfs{f.on.block}.allocate(f, from, to)
	}
	return f.allocateRange(from, to)
}

func (f *osFile) allocateRange(from, to int64) error {
	err := f.call("allocate", func() error { return unix.Fallocate(f.fd, 0, from, to-from) })
	if errors.Is(err, errors.ErrUnsupported) {
		return f.fill(from, to)
	}
	return err
}

func (f *osFile) Sync() error {
	return f.call("sync", func() error { return unix.Fdatasync(f.fd) })
}

// SendBack does not wait, so the kernel keeps any error for the next Sync.
func (f *osFile) SendBack(from, to int64) {
	_ = unix.SyncFileRange(f.fd, from, to-from, unix.SYNC_FILE_RANGE_WRITE)
}

// lockForHosts takes a record lock, which is what a flock by a client of NFS becomes
// on the server. So it also keeps a store on the server and one on a client apart.
func lockForHosts(f *os.File, exclusive bool) error {
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	if exclusive {
		lock.Type = unix.F_WRLCK
	}
	err := unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &lock)
	if errors.Is(err, unix.EACCES) { // as SMB reports a conflict
		return ErrLocked
	}
	return err
}

func unlockForHosts(f *os.File) error {
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
}
