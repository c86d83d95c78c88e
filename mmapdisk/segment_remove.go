package mmapdisk

import (
	"errors"
	"sync/atomic"
	"time"
)

// A remover unlinks the files of retired segments.
type remover struct {
	ledger  *ledger
	files   *files
	closing *atomic.Bool // once it is set, readers no longer keep a file from going
}

// removeRetired reports whether it gave any space back.
func (r *remover) removeRetired() (freed bool) {
	for _, s := range r.ledger.snapshot(r.ledger.toRemove) {
		if r.remove(s) {
			freed = true
		}
	}
	return freed
}

// remove unlinks a retired segment unless it is still in use, and reports whether
// the file is gone.
func (r *remover) remove(s *segment) bool {
	if s.pins.Load() > 0 && !r.closing.Load() {
		return false
	}
	if !s.removing.TryLock() {
		return false
	}
	if s.unlinked {
		s.removing.Unlock()
		return true
	}
	err := r.unlink(s)
	s.unlinked = err == nil
	s.removing.Unlock()

	l := r.ledger
	if err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		s.retryAt = time.Now().Add(l.tick + time.Second)
		err = l.blameLocked(s.dir, err)
		l.log.Warn("cannot remove a segment", "error", err)
		return false
	}
	r.files.unmapIdle(s)
	r.files.closeFile(s)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.move(s, removed)
	return true
}

func (r *remover) unlink(s *segment) error {
	if s.dir.isAside() {
		return nil
	}
	defer s.dir.syncs.note()
	err := s.dir.fs.Remove(s.name)
	// A file that is missing along with its directory may come back with it.
	if errors.Is(err, errMissing) && (len(r.ledger.dirs) == 1 || s.dir.present()) {
		return nil
	}
	return err
}

// anyAboutToGo reports whether a retired segment only waits for a call to return.
func (r *remover) anyAboutToGo() bool {
	r.ledger.mu.Lock()
	defer r.ledger.mu.Unlock()
	now := time.Now()
	for s := range r.ledger.toRemove {
		if s.pins.Load() == 0 && now.After(s.retryAt) {
			return true
		}
	}
	return false
}
