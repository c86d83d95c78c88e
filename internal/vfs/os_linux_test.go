//go:build system

package vfs

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// It needs a kernel that reports on its page cache, which some sandboxes lack.
func TestPageInFetchesWhatIsAsked(t *testing.T) {
	const size, piece = 8 << 20, 64 << 10
	f, err := os.Create(filepath.Join(t.TempDir(), "sparse"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if err := f.Truncate(size); err != nil {
		t.Fatal(err)
	}
	m, err := unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(m) }()

	for at, readAhead := range []bool{false, true} {
		rest := m[at*size/2:]
		if InMemory(rest[:piece]) {
			t.Fatal("pages that nobody has read are in memory")
		}
		if PageIn(rest[:piece], readAhead); !InMemory(rest[:piece]) {
			t.Errorf("readAhead %t: the pages did not come", readAhead)
		}
		if !readAhead && InMemory(rest[:piece+1]) {
			t.Error("a neighbour came too")
		}
	}
}
