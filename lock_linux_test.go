//go:build system

package blockd_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/vfs"
)

// asAnotherHost returns a view of a directory like that of a client of NFS: a lock on a
// file reaches the directory's own filesystem, and a lock on a directory does not.
func asAnotherHost(t *testing.T, dir string) string {
	return mountWith(t, "bindfs", "--multithreaded", "--enable-lock-forwarding",
		"-o", "attr_timeout=0,entry_timeout=0", dir)
}

func wantLocked(t *testing.T, dir string) {
	t.Helper()
	store, err := blockd.Open(dir, blockd.Options{})
	if err == nil {
		store.Close()
	}
	blocktest.WantError(t, err, blockd.ErrLocked)
	_, err = blockd.Check(t.Context(), dir, blockd.Options{})
	blocktest.WantError(t, err, blockd.ErrLocked)
}

func TestOneHostAtATimeOpensASharedDirectory(t *testing.T) {
	server := t.TempDir()
	hosts := []string{asAnotherHost(t, server), asAnotherHost(t, server), server}
	r := newRig(t, blockd.Options{Disk: 8 << 20}, storeIn(hosts[0]))
	for _, hasLockFile := range []bool{true, false} { // earlier releases made none
		for _, host := range hosts {
			r.must(r.Close())
			if !hasLockFile {
				r.must(os.Remove(filepath.Join(server, "store", "LOCK")))
			}
			storeIn(host)(r)
			r.open()
			r.wantAll()
			r.put(host, 1000, blockd.Durable())
			for _, other := range hosts {
				wantLocked(t, filepath.Join(other, "store"))
			}
		}
	}
}

func TestOfTwoHostsThatFindADirectoryEmptyOneWrites(t *testing.T) {
	server := t.TempDir()
	late, err := vfs.OpenDir(asAnotherHost(t, server), false)
	blocktest.Must(t, err)
	defer late.Close()
	store := blocktest.Open(t, asAnotherHost(t, server), blockd.Options{Disk: 8 << 20})
	_, err = late.Create("file")
	blocktest.WantError(t, err, blockd.ErrLocked)
	blocktest.Must(t, store.Close())
	_, err = late.Create("file")
	blocktest.WantError(t, err, blockd.ErrLocked)
}

func TestALockFileThatCannotBeHadStopsOnlyASharedStore(t *testing.T) {
	server := t.TempDir()
	r := newRig(t, blockd.Options{Disk: 8 << 20}, storeIn(server))
	r.must(r.Close())
	lock := filepath.Join(r.dir, "LOCK")
	r.must(os.Remove(lock))
	r.must(os.Mkdir(lock, 0o700))

	_, err := blockd.Open(filepath.Join(asAnotherHost(t, server), "store"), r.options)
	r.wantError(err, syscall.EISDIR)
	if !strings.Contains(err.Error(), "other hosts") {
		t.Errorf("the error does not give the reason: %v", err)
	}
	r.open()
	r.put("local", 1000, blockd.Durable())
}

func TestASharedStoreOpensWithNoRoomForItsLockFile(t *testing.T) {
	server := mountWith(t, "mount", "-t", "tmpfs", "-o", "size=16m,nr_inodes=64", "tmpfs")
	r := newRig(t, blockd.Options{}, storeIn(asAnotherHost(t, server)))
	r.put("kept", 1000)
	r.must(r.Close())
	r.must(os.Remove(filepath.Join(r.dir, "LOCK")))
	hogs := filepath.Join(server, "hogs")
	err := os.Mkdir(hogs, 0o700)
	for i := 0; err == nil; i++ {
		err = os.Mkdir(filepath.Join(hogs, fmt.Sprint(i)), 0o700)
	}
	r.wantError(err, syscall.ENOSPC)

	r.open()
	r.wantAll()
	r.must(os.RemoveAll(hogs))
	r.put("large", 1<<20, blockd.Durable())
	wantLocked(t, filepath.Join(server, "store"))
}
