package mmapdisk

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/watched"
)

// A remover unlinks the files of retired segments.
type remover struct {
	ledger  *ledger
	files   *files
	closing *atomic.Bool // once it is set, readers no longer keep a file from going
}

// removeRetired reports whether it gave any space back.
func (r *remover) removeRetired(ctx context.Context) (freed bool) {
	for _, s := range r.ledger.snapshot(r.ledger.toRemove) {
		if r.remove(ctx, s) {
			freed = true
		}
	}
	return freed
}

// remove unlinks a retired segment unless it is still in use, and reports whether
// the file is gone. A file that cannot be unlinked is not held against its directory.
func (r *remover) remove(ctx context.Context, s *segment) bool {
	l := r.ledger
	l.mu.Lock()
	standing, gone := s.dir.standing, s.state == removed
	inUseStill := s.writers > 0 || s.unlinking != nil || (s.pins.Load() > 0 || l.copying.keeps(s)) && !r.closing.Load()
	if s.state != retired || standing == hung || inUseStill {
		l.mu.Unlock()
		return gone
	}
	s.unlinking = make(chan struct{})
	l.mu.Unlock()

	// Whichever call lets go of the file last frees its blocks, and can hang. That should
	// be the unlink, which is watched.
	r.files.unmapIdle(s)
	r.files.closeFile(s)
	var err error
	if standing == inUse {
		err = r.unlink(ctx, s)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	close(s.unlinking)
	s.unlinking = nil
	if err != nil {
		if !watched.Unanswered(err) {
			s.retryAt = time.Now().Add(l.tick + time.Second)
			l.log.Warn("cannot remove a segment", "error", err)
		}
		return false
	}
	if _, unmarked := l.unmarked[s]; unmarked || l.unsynced[s]&changedMarks != 0 {
		s.dir.noteDeletes()
	}
	if s.deadList != nil {
		s.dir.spentLists = append(s.dir.spentLists, deadListName(s.name))
	}
	l.move(s, removed)
	return true
}

func (r *remover) unlink(ctx context.Context, s *segment) error {
	defer s.dir.syncs.note()
	err := s.dir.fs.Remove(ctx, s.name)
	// A file that is missing along with its directory may come back with it.
	if errors.Is(err, errMissing) && (len(r.ledger.dirs) == 1 || s.dir.present(ctx)) {
		return nil
	}
	return err
}

// holdFile keeps the segment's file from being unlinked until releaseFile. It reports false,
// and holds nothing, if the file has been unlinked or the context ends first.
func (s *segment) holdFile(ctx context.Context) (linked bool, err error) {
	lockorder.MayWait(lockorder.Removal)
	l := s.ledger
	for {
		l.mu.Lock()
		unlinking := s.unlinking
		linked = unlinking == nil && s.state != removed
		if linked {
			s.writers++
		}
		l.mu.Unlock()
		if unlinking == nil {
			return linked, nil
		}
		select {
		case <-unlinking:
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
}

func (s *segment) releaseFile() {
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	s.writers--
}

// anyAboutToGo reports whether a retired segment only waits for a call to return.
func (r *remover) anyAboutToGo() bool {
	r.ledger.mu.Lock()
	defer r.ledger.mu.Unlock()
	now := time.Now()
	for s := range r.ledger.toRemove {
		if s.canGo(now) {
			return true
		}
	}
	return false
}

// canGo reports whether the segment's space would come back soon if its records were gone.
// ledger.mu is held.
func (s *segment) canGo(now time.Time) bool {
	return !s.hasReaders() && !s.dir.isAside() && now.After(s.retryAt)
}
