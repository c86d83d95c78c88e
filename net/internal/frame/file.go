package frame

import (
	"os"

	"golang.org/x/sys/unix"
)

// A FileID tells which descriptor belongs to a frame. The kernel passes descriptors in order,
// but drops those that the receiver has no room for.
type FileID struct{ Device, Inode uint64 }

// IDOf returns the same at both ends of a Unix socket.
func IDOf(file *os.File) (FileID, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return FileID{}, os.NewSyscallError("fstat", err)
	}
	return FileID{Device: uint64(stat.Dev), Inode: stat.Ino}, nil //nolint:unconvert // its type depends on the system
}
