package index

import (
	"math/bits"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/blockd/blockd/arena"
)

const (
	orderBatch = 128 // ids that are ordered under one hold of the tree's lock
	minBacklog = 16
)

// A pace says when ids leave the backlogs for the tree.
type pace struct {
	// A Set that leaves so many ids in its shard's backlog orders a batch of them.
	backlog int
	// A Scan orders about so many ids, and searches those that are left.
	scan int
}

// usualPace keeps the extra work of any one Scan to some milliseconds.
var usualPace = pace{backlog: 1024, scan: 8 << 10}

// A backlog holds a shard's present entries that are not in the tree, in no order.
// It takes at most 12 bytes for each, which is less than the tree may.
type backlog struct {
	span  arena.Span
	count int
}

func (b *backlog) room() []ref { return sliceIn[ref](b.span.Bytes()) }
func (b *backlog) refs() []ref { return b.room()[:b.count] }

// resize leaves room for half as many again. On failure nothing changes.
func (b *backlog) resize(mem *memory) error {
	span, err := mem.alloc(max(b.count+b.count/2, minBacklog) * refBytes)
	if err != nil {
		return err
	}
	copy(sliceIn[ref](span.Bytes()), b.refs())
	mem.free(b.span)
	b.span = span
	return nil
}

// A shardSet has a bit for each shard, which changes under that shard's lock.
type shardSet [numShards / 64]atomic.Uint64

func (set *shardSet) add(n uint8)    { set[n/64].Or(1 << (n % 64)) }
func (set *shardSet) remove(n uint8) { set[n/64].And(^(1 << (n % 64))) }

// backlogged yields the shards that have a backlog.
func (ix *Index) backlogged(yield func(*shard) bool) {
	for i := range ix.backlogs {
		for word := ix.backlogs[i].Load(); word != 0; word &= word - 1 {
			if !yield(&ix.shards[64*i+bits.TrailingZeros64(word)]) {
				return
			}
		}
	}
}

// postpone puts an entry that is about to be present in the backlog. It needs s.mu.
func (ix *Index) postpone(s *shard, r ref) error {
	if ix.tree.loading {
		return nil
	}
	b := &s.backlog
	if b.count == len(b.room()) {
		if err := b.resize(&ix.mem); err != nil {
			return err
		}
	}
	if b.count == 0 {
		ix.backlogs.add(s.number)
	}
	b.room()[b.count] = r
	b.count++
	ix.pool.entry(r)[atState] |= unordered
	return nil
}

// forget takes an entry out of the backlog. It needs s.mu.
func (ix *Index) forget(s *shard, r ref) {
	refs := s.backlog.refs()
	refs[slices.Index(refs, r)] = refs[len(refs)-1]
	ix.shorten(s, 1)
}

// shorten drops the last n entries of the backlog. It needs s.mu.
func (ix *Index) shorten(s *shard, n int) {
	b := &s.backlog
	b.count -= n
	if b.count == 0 {
		ix.backlogs.remove(s.number)
	}
	if len(b.room()) > max(3*b.count, minBacklog) {
		_ = b.resize(&ix.mem) // without memory, the larger one will do
	}
}

// orderBacklogs does a Scan's share of the ordering.
func (ix *Index) orderBacklogs() {
	left := ix.pace.scan
	for s := range ix.backlogged {
		for n := orderBatch; n == orderBatch; left -= n {
			if left <= 0 {
				return
			}
			n = ix.orderSome(s)
		}
	}
}

// orderSome moves up to a batch of entries from a backlog to the tree, and returns
// their number. Those that the tree has no memory for stay.
func (ix *Index) orderSome(s *shard) int {
	t := &ix.tree
	t.mu.RLock()
	moved, left := ix.orderLast(s, orderBatch, t.insertShared)
	t.mu.RUnlock()
	if left == 0 {
		return moved
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	more, _ := ix.orderLast(s, left, t.insertAll)
	return moved + more
}

// orderLast offers the last n entries of a backlog to insert, and leaves at its end those
// that were refused. It needs the tree's lock, as insert does.
func (ix *Index) orderLast(s *shard, n int, insert func([]ref) (left int)) (moved, left int) {
	if ix.tree.closed {
		return 0, 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	refs := s.backlog.refs()
	batch := refs[max(len(refs)-n, 0):]
	left = insert(batch)
	ordered := batch[left:]
	for _, r := range ordered {
		ix.pool.entry(r)[atState] &^= unordered
	}
	ix.shorten(s, len(ordered))
	return len(ordered), left
}

// scanBacklogs is [Index.Scan] for the ids that are not in the tree.
func (ix *Index) scanBacklogs(prefix, after string, limit int) (found []Item) {
	var bound string // Once it is set, limit ids up to it have been found.
	for s := range ix.backlogged {
		s.mu.Lock()
		if s.closed {
			s.mu.Unlock()
			return nil
		}
		prefetch(&ix.pool, s.backlog.refs())
		for _, r := range s.backlog.refs() {
			e := ix.pool.entry(r)
			if id := e.id(); (bound == "" || id < bound) && strings.HasPrefix(id, prefix) && id > after {
				found = append(found, Item{ID: strings.Clone(id)})
				e.read(&found[len(found)-1].Block)
			}
		}
		s.mu.Unlock()
		if len(found)/2 >= limit {
			found = firstItems(found, limit)
			bound = found[limit-1].ID
		}
	}
	return found
}

// firstItems sorts items, and returns up to limit of them with no id twice.
func firstItems(items []Item, limit int) []Item {
	slices.SortFunc(items, func(a, b Item) int { return strings.Compare(a.ID, b.ID) })
	items = slices.CompactFunc(items, func(a, b Item) bool { return a.ID == b.ID })
	return items[:min(len(items), limit)]
}
