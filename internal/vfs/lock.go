package vfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/internal/lockorder"
)

// A directory is locked twice. The lock on the directory itself needs no file, and
// so no room, but NFS, SMB, 9p and FUSE keep it to one host. They pass a lock on a
// regular file to their server, so this empty one is locked too. It is never removed.
const lockName = "LOCK"

type lockFile struct {
	mu      lockorder.Mutex
	file    *os.File // nil unless it is locked
	pending bool     // it is to be made before any other file
}

// lock takes both locks. The file is left for later in a directory that is full, and
// in an empty one, which may stand for a disk that is not mounted.
func (d *osDir) lock() error {
	d.lockFile.mu.SetRank(lockorder.LockFile)
	if err := unix.Flock(int(d.file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return d.lockError(err)
	}
	err := d.takeLockFile(0)
	if !errors.Is(err, fs.ErrNotExist) {
		return d.unlessLocal(err)
	}
	if d.mode == os.O_RDONLY {
		return nil
	}
	d.lockFile.pending = true
	if names, err := d.List(); err != nil || len(names) == 0 {
		return err
	}
	err = d.takeLockFile(os.O_CREATE)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return nil
	}
	return d.unlessLocal(err)
}

// finishLocking makes the lock file if that was left for later. If there is one by now,
// another host has been here, and what was read of the directory is out of date.
func (d *osDir) finishLocking() error {
	d.lockFile.mu.Lock()
	defer d.lockFile.mu.Unlock()
	if !d.lockFile.pending {
		return nil
	}
	return d.unlessLocal(d.takeLockFile(os.O_CREATE | os.O_EXCL))
}

func (d *osDir) takeLockFile(flags int) error {
	f, err := os.OpenFile(d.path(lockName), d.mode|flags, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return d.lockError(ErrLocked)
	}
	if err != nil {
		return d.lockError(err)
	}
	if err := lockForHosts(f, d.mode == os.O_RDWR); err != nil {
		f.Close()
		return d.lockError(err)
	}
	d.lockFile.file, d.lockFile.pending = f, false
	return nil
}

func (d *osDir) lockError(err error) error {
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = ErrLocked
	}
	return fmt.Errorf("lock %s: %w", d.file.Name(), err)
}

// unlessLocal does without a lock file that cannot be had where the other lock is enough.
func (d *osDir) unlessLocal(err error) error {
	switch {
	case err == nil, errors.Is(err, ErrLocked):
		return err
	case d.on.local():
		d.lockFile.pending = false
		return nil
	}
	return fmt.Errorf("%w; other hosts may share this filesystem, and only a lock on the file %s keeps them out", err, lockName)
}

// unlock releases both locks. A child process between fork and exec shares them,
// so closing alone would not always do that.
func (d *osDir) unlock() (err error) {
	d.lockFile.mu.Lock()
	defer d.lockFile.mu.Unlock()
	if f := d.lockFile.file; f != nil {
		err = errors.Join(unlockForHosts(f), f.Close())
	}
	d.lockFile.file, d.lockFile.pending = nil, false
	return errors.Join(err, unix.Flock(int(d.file.Fd()), unix.LOCK_UN))
}
