package mmapdisk

import (
	"errors"
	"testing"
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
