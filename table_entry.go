package blockd

import (
	"time"

	"github.com/blockd/blockd/index"
	"github.com/blockd/blockd/mmapdisk"
)

// An entry is the index's block as the store reads it. It is in one of four states:
//
//	               Copy   Disk
//	memory only    set    zero
//	unsaved        set    zero, or with flagStale an earlier version's record
//	saved          set    its record
//	on disk        nil    its record
type entry index.Block

const (
	levelMask = 0b11
	// flagStale says that the record is an earlier version's. It is kept, for a
	// crash to fall back on, until this version has been synced.
	flagStale = 0b100
	// flagRecent says that no earlier version had a record in an absent directory when
	// this one was published, nor was about to get one.
	flagRecent = 0b1000
	// flagCounted says that the quota which the id is under has the entry in its tally.
	flagCounted = 0b10000
)

func (e entry) level() Level      { return Level(e.Flags & levelMask) }
func (e entry) stale() bool       { return e.Flags&flagStale != 0 }
func (e entry) loc() mmapdisk.Loc { return mmapdisk.Loc(e.Disk) }
func (e entry) copy() *resident   { return residentOf(e.Copy) }

// since returns the version from which on the id's records may lie in a directory that is
// set aside later, or zero if older ones may lie in one already.
func (e entry) since() uint64 {
	if e.Flags&flagRecent == 0 {
		return 0
	}
	return e.Version
}

// saved reports whether this very version has a record.
func (e entry) saved() bool { return e.Disk != 0 && !e.stale() }

func (e entry) expired() bool { return e.Expiry != 0 && e.Expiry <= time.Now().UnixMilli() }

// savedAt returns the entry with a record of its own version, or with none.
func (e entry) savedAt(at mmapdisk.Loc) entry {
	e.Disk, e.Flags = uint64(at), e.Flags&^flagStale
	return e
}

func (e entry) counted() bool { return e.Flags&flagCounted != 0 }

func (e entry) countedIf(counted bool) entry {
	e.Flags &^= flagCounted
	if counted {
		e.Flags |= flagCounted
	}
	return e
}

// beyond returns what the entry adds to a quota in the place of old, which may be the zero entry.
func (e entry) beyond(old entry) (blocks, bytes int64) {
	if old.counted() {
		return 0, e.Size - old.Size
	}
	return 1, e.Size
}

func (e entry) meta(id []byte) mmapdisk.Meta {
	return mmapdisk.Meta{ID: id, Version: e.Version, Expiry: e.Expiry, Tag: uint8(e.level())}
}

func (e entry) info(id string) Info {
	info := Info{ID: id, Size: e.Size, Tier: TierDisk, Level: e.level(), Version: e.Version}
	if e.Copy != nil {
		info.Tier = TierMemory
	}
	if e.Expiry != 0 {
		info.Expires = time.UnixMilli(e.Expiry)
	}
	return info
}
