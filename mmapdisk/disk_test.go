package mmapdisk

import (
	"errors"
	"testing"

	"github.com/blockd/blockd/internal/testkit/faultfs"
	"github.com/blockd/blockd/internal/vfs"
)

func ignore(Meta, int64, Loc) (Loc, error) { return 0, nil }

func TestADirectoryIsOpenOnce(t *testing.T) {
	dir, other := t.TempDir(), t.TempDir()
	k := openKeeper(t, small(Options{}), dir)
	if _, err := Open([]string{other, dir}, Options{}, ignore); !errors.Is(err, ErrLocked) {
		t.Fatalf("the second Open gives %v", err)
	}
	check(t, k.Close())
	openKeeper(t, small(Options{}), other, dir)
}

// While the disk closes, a segment can be removed under a call that still has its file open.
func TestClosingFilesOverlooksNoneThatTheLedgerHasDropped(t *testing.T) {
	fs := faultfs.New()
	k := openKeeper(t, small(Options{Env: vfs.Env{OpenDir: fs.OpenDir}}), t.TempDir())
	check(t, k.put("a", noise(1, 1000)))
	k.stop()
	k.workers.Wait()
	k.ledger.files.close(nil)
	if open, _ := fs.OpenFiles(); open > 0 {
		t.Errorf("%d files are still open", open)
	}
}
