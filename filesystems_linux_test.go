//go:build system

package blockd_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func runTool(t *testing.T, name string, args ...string) {
	t.Helper()
	if out, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", name, err, out)
	}
}

// mountWith runs a command that mounts on its last argument, and returns a path to the
// result. The mount is detached at once and lives by a descriptor, so that it and
// its loop device go with the process, however that ends. It needs root.
func mountWith(t *testing.T, name string, args ...string) string {
	point := t.TempDir()
	runTool(t, name, append(args, point)...)
	root, err := os.Open(point)
	blocktest.Must(t, unix.Unmount(point, unix.MNT_DETACH))
	blocktest.Must(t, err)
	t.Cleanup(func() { root.Close() })
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), root.Fd())
}

// newFilesystem returns the root of an empty filesystem.
func newFilesystem(t *testing.T, kind string, size int64) string {
	if kind == "tmpfs" {
		return mountWith(t, "mount", "-t", "tmpfs", "-o", fmt.Sprint("size=", size), "tmpfs")
	}
	image := filepath.Join(t.TempDir(), "image")
	blocktest.Must(t, os.WriteFile(image, nil, 0o600))
	blocktest.Must(t, os.Truncate(image, size))
	flags := []string{"-q", image}
	if kind == "ext4" {
		flags = append(flags, "-m", "0", "-b", "4096")
	}
	runTool(t, "mkfs."+kind, flags...)
	return mountWith(t, "mount", "-o", "loop", image)
}

func storeIn(root string) func(*rig) {
	return func(r *rig) { r.fs, r.dir = nil, filepath.Join(root, "store") }
}

// inUse returns what a filesystem has in use by its own account. The sizes of its files
// do not show the extents that it keeps for a part of them.
func inUse(t testing.TB, root string) int64 {
	f, err := os.Open(root)
	blocktest.Must(t, err)
	defer f.Close()
	blocktest.Must(t, unix.Syncfs(int(f.Fd())))
	var stat unix.Statfs_t
	blocktest.Must(t, unix.Statfs(root, &stat))
	return int64(stat.Blocks-stat.Bfree) * stat.Bsize
}

// shrinking returns bytes that compress to a fiftieth.
func shrinking(seed, size int) []byte {
	return bytes.Repeat(blocktest.Data(uint64(seed), 1280), size/1280+1)[:size]
}

func TestTheDiskLimitHoldsByTheFilesystemsOwnAccount(t *testing.T) {
	// Each of these puts block i, and is repeated until the store is full or has done enough.
	compressible := func(r *rig, i int) error {
		return r.Put(r.t.Context(), fmt.Sprint(i), shrinking(i, 4<<20), straightToDisk)
	}
	streamed := func(r *rig, i int) error {
		w, err := r.Create(r.t.Context(), fmt.Sprint(i), straightToDisk)
		if err != nil {
			return err
		}
		defer w.Close()
		for range 5 + i%7 {
			if _, err := w.Write(blocktest.Data(uint64(i), 70_000)); err != nil {
				return err
			}
		}
		return w.Commit()
	}
	durable := func(r *rig, i int) error { // the marks and the last page are written again and again
		return r.tryPut(fmt.Sprint(i), 13_000, blockd.Durable())
	}
	restarted := func(r *rig, i int) error {
		r.reopen()
		return r.tryPut(fmt.Sprint(i), 1000)
	}
	key := blocktest.Data(1, 32)
	loads := map[string]struct {
		options blockd.Options
		puts    int
		put     func(r *rig, i int) error
	}{
		"compressed": {blockd.Options{Disk: 100 << 20, Compression: blockd.CompressionZstd}, 40, compressible},
		"evicting":   {blockd.Options{Disk: 8 << 20, Compression: blockd.CompressionS2, Key: key, EvictWhenFull: true}, 80, compressible},
		"streamed":   {blockd.Options{Disk: 16 << 20}, 50, streamed},
		"durable":    {blockd.Options{Disk: 4 << 20}, 400, durable},
		"restarted":  {blockd.Options{Disk: 4 << 20}, 60, restarted},
	}
	for _, kind := range []string{"btrfs", "xfs"} {
		for name, load := range loads {
			t.Run(kind+"/"+name, func(t *testing.T) {
				root := newFilesystem(t, kind, 1<<30)
				empty := inUse(t, root)
				r := newRig(t, load.options, storeIn(root))
				for i := range load.puts {
					if err := load.put(r, i); err != nil {
						r.wantError(err, blockd.ErrDiskFull)
						break
					}
				}
				r.options.EvictWhenFull = false // so that it can be filled
				r.reopen()
				r.fill("rest", int(load.options.Disk/64))
				r.must(r.Close())
				used := inUse(t, root) - empty
				t.Logf("%.3f of the limit", float64(used)/float64(load.options.Disk))
				if used > load.options.Disk || used < load.options.Disk*2/3 {
					t.Errorf("a full store takes %d bytes, with a limit of %d", used, load.options.Disk)
				}
			})
		}
	}
}
