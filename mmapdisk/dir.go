package mmapdisk

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/vfs"
	"github.com/blockd/blockd/internal/wake"
	"github.com/blockd/blockd/internal/watched"
)

// A dir is one of a disk's directories.
type dir struct {
	fs   *watched.Dir
	path string
	id   string // as the members list it

	readSlots, writeSlots wake.Turn     // for calls on its segments
	aheadSlots            chan struct{} // for the goroutines that read ahead
	appendTurn            wake.Turn
	syncs                 flusher
	syncErr               error // never cleared; guarded by the lead in syncs
	// unsyncedDeletes is the count of syncs.noted when a delete last came to depend on
	// the directory's own sync.
	unsyncedDeletes atomic.Uint64
	// aside says, without a lock, that standing is not inUse. The directory's records
	// may still be readable, but nothing is written there, not even a mark.
	aside atomic.Bool
	// leaving keeps new files out while the directory is being vacated.
	leaving atomic.Bool
	closed  atomic.Bool
	free    atomic.Int64 // what its filesystem had when it was last asked

	// Guarded by ledger.mu.
	standing  standing
	active    *segment
	spares    []*segment
	allocated int64
	health    health
	// spentLists are the lists of the dead whose segments have been unlinked.
	spentLists []string
}

// A standing says whether a directory is written to.
type standing uint8

const (
	inUse standing = iota
	// A hung directory is set aside until it answers. Its space stays counted, and the
	// work on its segments stays queued.
	hung
	// A failed directory is set aside until the next Open.
	failed
	// A forgotten directory is no member any more.
	forgotten
	// Nor is a vacated one, which has no segments and has been let go of.
	vacated
)

// newDir returns one of so many directories.
func (l *ledger) newDir(path string, raw vfs.Dir, of int) *dir {
	return &dir{
		fs: watched.NewDir(raw, of > 1), path: path,
		aheadSlots: make(chan struct{}, maxReadersAhead),
		readSlots:  l.files.newSlots(of), writeSlots: l.files.newSlots(of), appendTurn: wake.NewTurn(lockorder.Append),
	}
}

func (dir *dir) isAside() bool { return dir.aside.Load() }

// close may be called more than once.
func (dir *dir) close() error {
	if dir.closed.Swap(true) {
		return nil
	}
	return dir.fs.Close()
}

// noteDeletes is syncs.note for a change that stands in for marks which were not synced.
func (dir *dir) noteDeletes() {
	dir.syncs.note()
	dir.unsyncedDeletes.Store(dir.syncs.noted.Load())
}

// lacks reports whether a file is known to be missing.
func (dir *dir) lacks(ctx context.Context, name string) bool {
	_, err := dir.fs.Size(ctx, name)
	return errors.Is(err, errMissing)
}

// present tells a lost file from a lost directory.
func (dir *dir) present(ctx context.Context) bool {
	_, err := dir.fs.Size(ctx, identityFile)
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

// dirsForNewFiles is dirsToFill without a directory that is being vacated, unless that is all.
func (l *ledger) dirsForNewFiles() []*dir {
	dirs, isLeaving := l.dirsToFill(), func(dir *dir) bool { return dir.leaving.Load() }
	if len(dirs) == 1 {
		return dirs
	}
	return slices.DeleteFunc(dirs, isLeaving)
}
