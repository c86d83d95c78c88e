package blockd

import (
	"context"
	"time"
)

// expiryDue reports whether the table holds a block that has expired. It is one atomic load.
func (t *table) expiryDue(now time.Time) bool { return t.index.NextExpiry() <= now.UnixMilli() }

// removeExpired removes the blocks that have expired, which reads pass over until then,
// at a cost that follows their number. It fails only if the context ends.
//
// It waits for no id, so it may run under the turn to spill or to reclaim, and on several
// goroutines at once. A block whose id is locked stays, and stays due.
func (t *table) removeExpired(ctx context.Context) (removed int, err error) {
	for w := range t.index.Expired(time.Now().UnixMilli()) {
		l := lockOf(w, true)
		t.remove(l, w.ID(), expired)
		l.unlock()
		removed++
		if err := ctx.Err(); err != nil {
			return removed, err
		}
	}
	return removed, nil
}
