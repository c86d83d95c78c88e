package mmapdisk

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/vfs"
	"github.com/blockd/blockd/internal/wake"
)

// A dir is one of a disk's directories.
type dir struct {
	fs   vfs.Dir
	path string
	id   string // as the members list it

	appendTurn wake.Turn
	syncs      flusher
	syncErr    error // never cleared; guarded by the lead in syncs
	// aside means set aside until the next Open. The directory's records may still
	// be readable, but nothing is written there, not even a mark.
	aside atomic.Bool

	// Guarded by ledger.mu.
	active    *segment
	spares    []*segment
	allocated int64
	health    health
}

// newDir returns a directory that has yet to be opened.
func newDir(path string) *dir {
	return &dir{path: path, appendTurn: wake.NewTurn(lockorder.Append)}
}

func (dir *dir) isAside() bool { return dir.aside.Load() }

// present tells a lost file from a lost directory.
func (dir *dir) present() bool {
	_, err := dir.fs.Size(identityFile)
	return err == nil
}

// dirsToFill lists the directories that may take new data, the emptiest first.
// Those that failed lately are left out, unless all did.
func (l *ledger) dirsToFill() []*dir {
	if len(l.dirs) == 1 {
		return l.dirs
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	dirs := slices.DeleteFunc(slices.Clone(l.dirs), (*dir).isAside)
	if slices.ContainsFunc(dirs, func(dir *dir) bool { return !dir.health.resting(now) }) {
		dirs = slices.DeleteFunc(dirs, func(dir *dir) bool { return dir.health.resting(now) })
	}
	slices.SortStableFunc(dirs, func(a, b *dir) int { return cmp.Compare(a.allocated, b.allocated) })
	return dirs
}
