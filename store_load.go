package blockd

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/blockd/blockd/index"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/mmapdisk"
)

// An inventory is a disk that has just been opened, and what was found on it.
type inventory struct {
	disk   *mmapdisk.Disk
	index  *index.Index
	hidden *hiddenCount
	quotas quotas
}

// load opens the directories and fills an index from them.
func load(dirs []string, options mmapdisk.Options, quotas quotas, replicas *atomic.Int64) (*inventory, error) {
	ix, err := index.New()
	if err != nil {
		return nil, err
	}
	found := &inventory{index: ix, hidden: &hiddenCount{replicas: replicas}, quotas: quotas}
	err = ix.Load(func() (err error) {
		found.disk, err = mmapdisk.Open(dirs, options, found.add)
		return err
	})
	if err == nil {
		return found, nil
	}
	if found.disk != nil {
		err = errors.Join(err, found.disk.Close())
	}
	return nil, errors.Join(err, ix.Close())
}

// add is a [mmapdisk.Found]. An expired record is entered like any other,
// because it still has to supersede earlier versions.
func (inv *inventory) add(meta mmapdisk.Meta, size int64, at mmapdisk.Loc) (superseded mmapdisk.Loc, err error) {
	if meta.ID[0] == backend.Scratch[0] {
		return at, nil
	}
	id := borrowString(meta.ID)
	l, err := lockID(context.Background(), inv.index, id)
	if err != nil {
		return 0, err
	}
	defer l.unlock()
	old, exists := l.entry()
	if exists && old.Version >= meta.Version {
		return at, nil
	}
	if !exists {
		inv.hidden.add(id, 1)
	}
	e := entry{Version: meta.Version, Size: size, Expiry: meta.Expiry, Disk: uint64(at), Flags: meta.Tag & levelMask}
	q := inv.quotas.of(id)
	if q != nil {
		q.add(e.beyond(old))
	}
	err = l.set(e.countedIf(q != nil))
	return old.loc(), err
}
