//go:build !linux

package vfs

import (
	"os"

	"golang.org/x/sys/unix"
)

type filesystem struct{ flags uint64 }

func filesystemOf(stat *unix.Statfs_t) filesystem { return filesystem{uint64(stat.Flags)} }

func (on filesystem) local() bool { return on.flags&unix.MNT_LOCAL != 0 }

func (d *osDir) Footprint(size int64) int64 { return plainFootprint(size) }

func (f *osFile) allocate(from, to int64) error { return f.fill(from, to) }

func (f *osFile) SendBack(int64, int64) {}

func lockForHosts(f *os.File, exclusive bool) error {
	if exclusive {
		return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	}
	return unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB)
}

func unlockForHosts(f *os.File) error { return unix.Flock(int(f.Fd()), unix.LOCK_UN) }
