package blockd

import (
	"context"
	"errors"
)

// saveAll writes the blocks that are unsaved now, or later versions of them. They stay
// in memory.
func (sp *spiller) saveAll(ctx context.Context) error {
	upTo := sp.memory.unsaved.latest()
	for sp.memory.unsaved.anyUpTo(upTo) {
		if err := sp.saveSome(ctx, upTo); err != nil {
			return err
		}
	}
	return nil
}

// saveSome writes one batch of the oldest unsaved blocks, up to a ticket.
func (sp *spiller) saveSome(ctx context.Context, upTo uint64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := sp.slots.Take(ctx); err != nil {
		return err
	}
	b := sp.takeBatch()
	sp.begin()
	defer sp.finish(b)
	defer b.unlock()

	lockErr := b.lockOldest(ctx, upTo)
	return errors.Join(lockErr, sp.save(ctx, b))
}
