package vfs

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheLockFileIsMadeOnlyWhereWritingIsSafe(t *testing.T) {
	path := t.TempDir()
	want := func(readOnly, hasLockFile bool, listed ...string) {
		t.Helper()
		d, err := OpenDir(path, readOnly)
		must(t, err)
		names, err := d.List()
		must(t, err)
		must(t, d.Close())
		_, err = os.Stat(filepath.Join(path, lockName))
		if (err == nil) != hasLockFile || !slices.Equal(names, listed) {
			t.Errorf("the directory lists %q, and its lock file gives %v", names, err)
		}
	}
	want(false, false) // it may be a disk that is not mounted
	must(t, os.WriteFile(filepath.Join(path, "file"), nil, 0o600))
	want(true, false, "file")
	want(false, true, "file")
	want(true, true, "file")
}
