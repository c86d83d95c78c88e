package blocktest

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

// Snapshot copies a store's directory, as a crash would leave it. Files may come
// and go meanwhile.
func Snapshot(t testing.TB, to, from string) {
	t.Helper()
	entries, err := os.ReadDir(from)
	Must(t, err)
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join(from, entry.Name()))
		if errors.Is(err, os.ErrNotExist) {
			continue
		}
		Must(t, err)
		Must(t, os.WriteFile(filepath.Join(to, entry.Name()), content, 0o600))
	}
}

// Segments returns the paths of the segment files in dir.
func Segments(t testing.TB, dir string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "*.seg"))
	Must(t, err)
	return paths
}

// Locate returns the segment in dir, and the offset in it, that holds the byte
// at offset off of an uncompressed block. At least 32 bytes must follow off.
func Locate(t testing.TB, dir string, block []byte, off int) (path string, offset int64) {
	t.Helper()
	for _, path := range Segments(t, dir) {
		content, err := os.ReadFile(path)
		Must(t, err)
		if i := bytes.Index(content, block[off:off+32]); i >= 0 {
			return path, int64(i)
		}
	}
	t.Fatalf("no segment in %s holds the block", dir)
	return "", 0
}

// Flip damages the byte that Locate finds.
func Flip(t testing.TB, dir string, block []byte, off int) {
	t.Helper()
	path, offset := Locate(t, dir, block, off)
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	Must(t, err)
	defer f.Close()
	_, err = f.WriteAt([]byte{^block[off]}, offset)
	Must(t, err)
}
