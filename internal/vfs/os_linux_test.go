//go:build system

package vfs

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// It needs a kernel that reports on its page cache, which some sandboxes lack.
func TestPageInFetchesWhatIsAsked(t *testing.T) {
	const size, piece = 16 << 20, 6 << 20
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

	if InMemory(m[:piece]) {
		t.Fatal("pages that nobody has read are in memory")
	}
	if PageIn(m[:piece]); !InMemory(m[:piece]) {
		t.Error("the pages did not come")
	}
	if InMemory(m[:piece+1]) {
		t.Error("a neighbour came too")
	}
}

func run(t *testing.T, name string, args ...string) {
	t.Helper()
	if out, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", name, err, out)
	}
}

func TestAFileThatRefusesWritesIsStillRead(t *testing.T) {
	for cause, protect := range map[unix.Errno]func(t *testing.T, path string){
		unix.EPERM: func(t *testing.T, path string) {
			run(t, "chattr", "+i", path)
			t.Cleanup(func() { run(t, "chattr", "-i", path) })
		},
		unix.EROFS: func(t *testing.T, path string) {
			run(t, "mount", "-o", "bind,ro", path, path)
			t.Cleanup(func() { run(t, "umount", path) })
		},
	} {
		t.Run(unix.ErrnoName(cause), func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "file")
			must(t, os.WriteFile(path, []byte("kept"), 0o600))
			protect(t, path)
			d, err := OpenDir(filepath.Dir(path), false)
			must(t, err)
			defer d.Close()
			f, err := d.Open("file")
			must(t, err)
			defer f.Close()

			for _, err := range []error{f.WriteAt(0, []byte("lost")), f.Allocate(4, 8), f.Truncate(0)} {
				if !errors.Is(err, cause) {
					t.Errorf("a change gave %v, want %v", err, cause)
				}
			}
			must(t, f.Sync())
			got := make([]byte, 4)
			if _, err := f.ReadAt(got, 0); err != nil || string(got) != "kept" {
				t.Errorf("read %q, %v", got, err)
			}
		})
	}
}
