package faultfs

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/blockd/blockd/internal/vfs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// withFile returns a durable file of two sectors of a's.
func withFile(t *testing.T, fs *FS) (path string, d vfs.Dir, f vfs.File) {
	path = t.TempDir()
	d, err := fs.OpenDir(path, false)
	must(t, err)
	f, err = d.Create("f")
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(f.Close(), d.Close())) })
	must(t, errors.Join(f.WriteAt(0, sectorsOf("aa")), f.Sync(), d.Sync()))
	return filepath.Join(path, "f"), d, f
}

func sectorsOf(letters string) (b []byte) {
	for _, letter := range []byte(letters) {
		b = append(b, bytes.Repeat([]byte{letter}, sectorSize)...)
	}
	return b
}

// outcomes returns all that a power cut may leave of the file after some calls.
func outcomes(t *testing.T, calls func(*FS, vfs.Dir, vfs.File)) map[string]bool {
	seen := map[string]bool{}
	for seed := range uint64(100) {
		fs := NewVolatile(seed)
		path, d, f := withFile(t, fs)
		calls(fs, d, f)
		must(t, fs.CutPower())
		content, _ := os.ReadFile(path)
		seen[string(content)] = true
	}
	return seen
}

func TestAPowerCutKeepsWhatWasSyncedAndSomeOfTheRest(t *testing.T) {
	for name, c := range map[string]struct {
		calls func(*FS, vfs.Dir, vfs.File)
		want  []string
	}{
		"unsynced write": {func(_ *FS, _ vfs.Dir, f vfs.File) {
			must(t, f.WriteAt(0, sectorsOf("bb")))
		}, []string{"aa", "ab", "ba", "bb"}},
		"synced write": {func(_ *FS, _ vfs.Dir, f vfs.File) {
			must(t, errors.Join(f.WriteAt(0, sectorsOf("bb")), f.Sync()))
		}, []string{"bb"}},
		"sync after a failed one": {func(fs *FS, _ vfs.Dir, f vfs.File) {
			fs.SetHook(Failing(syscall.EIO, Sync))
			must(t, f.WriteAt(0, sectorsOf("b")))
			if err := f.Sync(); !errors.Is(err, syscall.EIO) {
				t.Fatal(err)
			}
			fs.SetHook(nil)
			must(t, f.Sync())
		}, []string{"aa", "ba"}},
		"unsynced append": {func(_ *FS, _ vfs.Dir, f vfs.File) {
			must(t, f.WriteAt(2*sectorSize, sectorsOf("b")))
		}, []string{"aa", "aa\x00", "aab"}},
		"unsynced removal": {func(_ *FS, d vfs.Dir, _ vfs.File) { must(t, d.Remove("f")) }, []string{"aa", ""}},
		"synced rename": {func(_ *FS, d vfs.Dir, _ vfs.File) {
			must(t, errors.Join(d.Rename("f", "g"), d.Sync()))
		}, []string{""}},
		"halted": {func(fs *FS, _ vfs.Dir, f vfs.File) {
			fs.Halt()
			if err := f.WriteAt(0, sectorsOf("b")); !errors.Is(err, ErrHalted) {
				t.Fatal(err)
			}
		}, []string{"aa"}},
	} {
		seen := outcomes(t, c.calls)
		for _, want := range c.want {
			if !seen[string(sectorsOf(want))] {
				t.Errorf("%s: never left %q", name, want)
			}
		}
		if len(seen) != len(c.want) {
			t.Errorf("%s: %d outcomes, want only %q", name, len(seen), c.want)
		}
	}
}

func TestAFullFilesystemAllowsOnlyOverwrites(t *testing.T) {
	fs := New()
	_, d, f := withFile(t, fs)
	fs.SetCapacity(8192)
	must(t, f.Allocate(0, 8192))
	if _, free, _ := d.Space(); free != 0 || !errors.Is(f.WriteAt(8192, []byte{1}), syscall.ENOSPC) {
		t.Errorf("a file grew, or %d bytes are free", free)
	}
	must(t, f.WriteAt(8191, []byte{1}))
}
