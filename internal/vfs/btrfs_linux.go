package vfs

import (
	"math/bits"

	"golang.org/x/sys/unix"
)

// btrfs frees an extent only when no byte of it is in use. So the end that is cut off
// a file stays allocated, and so does the old place of a page that is overwritten,
// which needs new room besides. Files there are therefore overwritten in place, and
// allocated in pieces that grow with the offset. A cut then strands no more than the
// rest of its piece, which the size of the file alone tells, also after a restart.
type btrfs struct {
	sector int64
}

const (
	// Flags of an inode, from linux/fs.h.
	flagCompress      = 0x4
	flagNoCopyOnWrite = 0x800000

	// These cover two copies of the items in the filesystem's trees, in half-full leaves.
	btrfsInodeCost = 2048
	btrfsPieceCost = 640
)

// piece returns the length of the piece that holds an offset, of which its start is
// a multiple. It is a sector, or at most an eighth of the offset.
func (b btrfs) piece(off int64) int64 {
	power := int64(1) << bits.Len64(uint64(off)) >> 1
	return max(b.sector, min(power/8, 64<<20))
}

// occupies returns the bytes of a file's pieces and of what describes them.
func (b btrfs) occupies(size int64) int64 {
	bySectors := size/b.sector + 1
	byDoublings := 8*int64(bits.Len64(uint64(size>>15))) + 8
	return alignUp(size, b.piece(size)) + min(bySectors, byDoublings)*btrfsPieceCost + btrfsInodeCost
}

func (b btrfs) allocate(f *osFile, from, to int64) error {
	if from == 0 {
		overwriteInPlace(f)
	}
	for from < to {
		end := min(to, alignUp(from+1, b.piece(from)))
		if err := f.allocateRange(from, end); err != nil {
			return err
		}
		from = end
	}
	return nil
}

// overwriteInPlace turns off copy-on-write for an empty file. A zoned device refuses,
// and its files have to do without.
func overwriteInPlace(f *osFile) {
	if flags, err := unix.IoctlGetUint32(f.fd, unix.FS_IOC_GETFLAGS); err == nil {
		_ = unix.IoctlSetPointerInt(f.fd, unix.FS_IOC_SETFLAGS, int(flags&^flagCompress|flagNoCopyOnWrite))
	}
}
