package mmapdisk

import (
	"context"
	"errors"

	"github.com/dustin/go-humanize"

	"github.com/blockd/blockd/internal/lockorder"
)

// Space is room for one record. It holds no pointer, so it can be kept
// off-heap. The zero value is no room.
type Space struct {
	bytes uint32 // in whichever shared segment comes next, or
	slot  uint32 // a private segment
}

// Shared reports whether a block is small enough to share a segment with others.
func (d *Disk) Shared(idLength int, size int64) bool { return d.ledger.shared(idLength, size) }

// TryReserve is Reserve for a small block when there is room at hand. It never
// waits and does no I/O.
func (d *Disk) TryReserve(idLength int, size int64) (Space, bool) {
	cost := maxCost(idLength, size)
	if cost > d.ledger.maxShared {
		return Space{}, false
	}
	if !d.ledger.takeRoom(cost, d.ledger.margin()) {
		return Space{}, false
	}
	return Space{bytes: uint32(cost)}, true
}

// Reserve sets aside room for a block, until Append uses it or Release returns
// it. If the disk is full it compacts or evicts first, so the caller must hold
// nothing that [Owner.Claim] waits for.
func (d *Disk) Reserve(ctx context.Context, idLength int, size int64) (Space, error) {
	lockorder.MayWait(lockorder.Reclaim)
	cost := maxCost(idLength, size)
	if cost > d.ledger.maxShared {
		s, err := d.reclaimer.createPrivate(ctx, cost, cost)
		if err != nil {
			return Space{}, err
		}
		return Space{slot: s.slot}, nil
	}
	if err := d.reclaimer.takeRoom(ctx, cost); err != nil {
		return Space{}, err
	}
	return Space{bytes: uint32(cost)}, nil
}

// Release returns room that will not be used.
func (d *Disk) Release(space Space) { d.ledger.release(space) }

func (l *ledger) release(space Space) {
	switch {
	case space.slot != 0:
		l.abandon(l.segmentAt(space.slot))
	case space.bytes != 0:
		l.returnRoom(int64(space.bytes))
	}
}

func isFull(err error) bool { return errors.Is(err, ErrFull) }

func bytesText(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }
