package blockd

import (
	"time"

	"github.com/blockd/blockd/index"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/vfs"
	"github.com/blockd/blockd/mmapdisk"
)

// load opens the directories and fills the index from them.
func (s *Store) load(dir string, env vfs.Env) error {
	if err := s.index.Load(func() (err error) {
		s.disk, err = mmapdisk.Open(s.options.dirs(dir), s.options.forDisk(s.log, env), s.found)
		return err
	}); err != nil {
		return err
	}
	s.version.Store(s.disk.FirstVersion())
	if err := s.replayDeletes(s.ctx); err != nil {
		return err
	}
	if s.nextExpiry.Load() <= time.Now().UnixMilli() {
		return s.expireAll(s.ctx)
	}
	return nil
}

// found is a [mmapdisk.Found]. An expired record is entered like any other,
// because it still has to supersede earlier versions.
func (s *Store) found(meta mmapdisk.Meta, size int64, at mmapdisk.Loc) (superseded mmapdisk.Loc, err error) {
	if meta.ID[0] == backend.Scratch[0] {
		return at, nil
	}
	l, err := s.lock(s.ctx, borrowString(meta.ID))
	if err != nil {
		return 0, err
	}
	defer l.Unlock()
	old, exists := l.entry()
	if exists && old.Version >= meta.Version {
		return at, nil
	}
	if !exists {
		s.countHidden(borrowString(meta.ID), 1)
	}
	s.expiresAt(meta.Expiry)
	return old.loc(), l.Set(index.Block{
		Version: meta.Version, Size: size, Expiry: meta.Expiry, Disk: uint64(at), Flags: meta.Tag & levelMask,
	})
}
