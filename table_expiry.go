package blockd

import (
	"context"
	"math"
	"sync/atomic"
	"time"
)

// nextExpiry is a time before which no block in the table expires.
type nextExpiry struct{ unixMilli atomic.Int64 }

func newNextExpiry() *nextExpiry {
	n := new(nextExpiry)
	n.reset()
	return n
}

func (n *nextExpiry) reset() { n.unixMilli.Store(math.MaxInt64) }

func (n *nextExpiry) due(now time.Time) bool { return n.unixMilli.Load() <= now.UnixMilli() }

// note takes in the expiry of a block that is in the index. Zero means none.
func (n *nextExpiry) note(expiry int64) {
	for expiry != 0 {
		next := n.unixMilli.Load()
		if next <= expiry {
			return
		}
		if n.unixMilli.CompareAndSwap(next, expiry) {
			return
		}
	}
}

// removeExpired removes the blocks that have expired. Until then, reads pass over them.
func (t *table) removeExpired(ctx context.Context) error {
	t.expiry.reset()
	for id, e := range t.scan("", "") {
		if err := ctx.Err(); err != nil {
			return err
		}
		if !e.expired() {
			t.expiry.note(e.Expiry)
			continue
		}
		if _, err := t.removeIf(ctx, id, entry.expired); err != nil {
			t.expiry.note(e.Expiry)
			return err
		}
	}
	return nil
}
