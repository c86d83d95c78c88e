package blockd

import (
	"context"
	"errors"
	"slices"
)

// saveAll writes the blocks that are unsaved now, or later versions of them. They stay
// in memory. The caller holds no lock.
func (sp *spiller) saveAll(ctx context.Context) error {
	upTo := sp.memory.unsaved.latest()
	var renewed []uint64 // tickets
	for sp.memory.unsaved.anyUpTo(upTo) {
		block, err := sp.saveSome(ctx, upTo)
		if block.resident != nil {
			if !slices.Contains(renewed, block.ticket) {
				renewed = append(renewed, block.ticket)
				err = sp.renewRoom(ctx, block)
			}
			sp.memory.unpin(block.resident)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A stranded block is unsaved, and its room on disk lay in a file or a directory that has
// been given up since. Its resident is pinned.
type stranded struct {
	resident *resident
	ticket   uint64
	idLength int
}

// saveSome writes one batch of the oldest unsaved blocks, up to a ticket. If that fails for
// lack of room, it returns the first block that is left.
func (sp *spiller) saveSome(ctx context.Context, upTo uint64) (stranded, error) {
	if err := ctx.Err(); err != nil {
		return stranded{}, err
	}
	if err := sp.slots.Take(ctx); err != nil {
		return stranded{}, err
	}
	b := sp.takeBatch()
	sp.begin()
	defer sp.finish(b)
	defer b.unlock()

	lockErr := b.lockOldest(ctx, upTo)
	err := errors.Join(lockErr, sp.save(ctx, b))
	if !errors.Is(err, ErrDiskFull) {
		return stranded{}, err
	}
	for _, block := range b.blocks {
		if r := block.resident; r.unsaved() {
			r.Pin()
			return stranded{r, r.ticket, len(b.idOf(block.lock))}, err
		}
	}
	return stranded{}, err
}

// renewRoom reserves room for a block once more. A lack of room is no error, because writing
// the block may also use what is kept for compaction.
func (sp *spiller) renewRoom(ctx context.Context, block stranded) error {
	r := block.resident
	space, err := sp.disk.Reserve(ctx, block.idLength, int64(r.Data.Len()))
	if err != nil {
		return ctx.Err()
	}
	l, attached, err := sp.table.lockOwner(ctx, r)
	if attached {
		if r.unsaved() {
			r.space, space = space, r.space
		}
		l.unlock()
	}
	sp.disk.Release(space)
	return err
}
