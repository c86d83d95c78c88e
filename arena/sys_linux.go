package arena

import "golang.org/x/sys/unix"

// mapAnonymous maps n bytes of private memory in small pages, whatever the
// system's default. A shared map would be shmem, which MADV_DONTNEED does not free.
func mapAnonymous(n int) ([]byte, error) {
	b, err := unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	if err == nil {
		madviseHuge(b, false)
	}
	return b, err
}

// madviseHuge allows or forbids huge pages in b, and reports whether it could.
func madviseHuge(b []byte, on bool) bool {
	if !on {
		return unix.Madvise(b, unix.MADV_NOHUGEPAGE) == nil
	}
	// With larger pages a huge page is many chunks, and could not be counted.
	return unix.Getpagesize() == pageSize && unix.Madvise(b, unix.MADV_HUGEPAGE) == nil
}

// discard gives b's pages back. The kernel refuses only if the program has
// locked its memory, and has thereby asked for every page to stay.
func discard(b []byte) { _ = unix.Madvise(b, unix.MADV_DONTNEED) }
