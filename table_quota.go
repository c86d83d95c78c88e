package blockd

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lockorder"
)

// A Quota bounds the blocks whose ids start with a prefix, in memory and on disk together.
// It sets nothing aside for them: Options.Disk and Options.Memory apply as to all others.
// On a node of a cluster it bounds the replicas that this node holds, and its TTL applies
// to the puts that this node is asked for.
type Quota struct {
	// Prefix must be a valid id, and must not start with another quota's.
	Prefix string
	// Size, which must be positive, bounds the sum of the blocks' sizes as Stat gives them.
	// What open writers have been given counts too. So that empty and tiny blocks are bounded
	// as well, the quota is also full at Size/64 blocks, or at 65,536 if that is more.
	Size int64
	// Evict makes a full quota drop its own coldest blocks. Otherwise it refuses a put with
	// [ErrDiskFull], unless that replaces a block which is no smaller.
	Evict bool
	// TTL, unless zero, is the time to live of blocks that are put without [WithTTL].
	TTL time.Duration
}

// quotaProblem says what is wrong with Options.Quotas, if anything.
func quotaProblem(settings []Quota) string {
	sorted := byPrefix(settings)
	for i, q := range sorted {
		switch err := CheckID(q.Prefix); {
		case err != nil:
			return fmt.Sprintf("a quota's prefix must be a valid id: %v", err)
		case q.Size <= 0:
			return fmt.Sprintf("the quota of %q has a size of %d bytes, which must be positive", q.Prefix, q.Size)
		case q.TTL < 0:
			return fmt.Sprintf("the quota of %q has a negative time to live: %v", q.Prefix, q.TTL)
		case i > 0 && strings.HasPrefix(q.Prefix, sorted[i-1].Prefix):
			return fmt.Sprintf("the quotas of %q and %q overlap", sorted[i-1].Prefix, q.Prefix)
		}
	}
	return ""
}

func byPrefix(settings []Quota) []Quota {
	return slices.SortedFunc(slices.Values(settings), func(a, b Quota) int { return strings.Compare(a.Prefix, b.Prefix) })
}

// quotas are a store's, in the order of their prefixes. Nothing of them is stored: they are
// counted anew as the index is loaded.
type quotas []*quota

// A quota keeps count of the entries under its prefix, expired ones too, and of the puts on
// their way there. A put is counted in three steps:
//
//  1. Before it locks its id, it reserves the bytes that it will add. In a quota that
//     evicts, that may overdraw the size.
//  2. Its reservation is granted once used and reserved together fit. Until then it
//     evicts (put_quota.go), and so does every put after it, which is why a large put is not
//     starved by small ones.
//  3. Under the id's lock the reservation turns into use, at one instant.
//
// So used never grows beyond the size, but while the quota is being set. Blocks are not
// reserved, and so the puts that are under way can take their number a little beyond its limit.
type quota struct {
	Quota
	maxBlocks int64
	sweep     *sweep // nil unless it evicts, or has done so
	*tally
}

// A tally outlasts a change of its quota's settings.
type tally struct {
	hits, misses, evicted, refused atomic.Int64

	mu                     lockorder.Mutex
	blocks, used, reserved int64
}

func (t *tally) add(blocks, bytes int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.blocks += blocks
	t.used += bytes
}

// A quotaSet holds the quotas that are in force.
type quotaSet struct {
	current atomic.Pointer[quotas]
	reads   readLog
}

func (s *quotaSet) all() quotas         { return *s.current.Load() }
func (s *quotaSet) set(all quotas)      { s.current.Store(&all) }
func (s *quotaSet) of(id string) *quota { return s.all().of(id) }

const (
	// blockOverhead is about what the index, and a file, spend on a block besides its id.
	blockOverhead = 64
	// fewBlocks are so cheap that any quota may have them.
	fewBlocks = 1 << 16
)

func newQuotas(settings []Quota) (all quotas) {
	for _, s := range byPrefix(settings) {
		all = append(all, &quota{Quota: s, tally: new(tally), maxBlocks: max(s.Size/blockOverhead, fewBlocks)})
	}
	return all
}

// of returns the quota that an id lies under, or nil. A cluster's replica is under its block's.
func (all quotas) of(id string) *quota {
	id = strings.TrimPrefix(id, backend.Replica)
	for len(all) > 0 {
		middle := len(all) / 2
		switch q := all[middle]; {
		case strings.HasPrefix(id, q.Prefix):
			return q
		case id < q.Prefix:
			all = all[:middle]
		default:
			all = all[middle+1:]
		}
	}
	return nil
}

// noteRemoval takes a locked id's entry out of its quota.
func (s *quotaSet) noteRemoval(id string, e entry, why cause) {
	q := s.of(id)
	if q == nil || !e.counted() {
		return
	}
	q.add(-1, -e.Size)
	if why == evicted {
		q.evicted.Add(1)
	}
}

// ttlOf returns the time to live of a block that is put without one, or zero.
func (s *quotaSet) ttlOf(id string) time.Duration {
	if q := s.of(id); q != nil {
		return q.TTL
	}
	return 0
}

func (all quotas) stats() (stats []QuotaStats) {
	for _, q := range all {
		q.mu.Lock()
		stats = append(stats, QuotaStats{
			Prefix: q.Prefix, Size: q.Size, Evict: q.Evict, Usage: Usage{Blocks: q.blocks, Bytes: q.used},
			Hits: q.hits.Load(), Misses: q.misses.Load(), Evicted: q.evicted.Load(), Refused: q.refused.Load(),
		})
		q.mu.Unlock()
	}
	return stats
}

// A quotaShare is what one put has of its quota, which is nil if the id has none.
type quotaShare struct {
	quota    *quota
	reserved int64
	granted  int64 // the part of reserved that is known to fit
}

// A standing says whether there is room for a put.
type standing uint8

const (
	granted   standing = iota
	overdrawn          // blocks have to be evicted for it
	crowded            // other puts have reserved so much that no eviction would do
	refused            // the quota is full, and does not evict
)

// ask says whether there is room for a block in the place of an entry, which may be zero.
func (s *quotaShare) ask(size int64, replaced entry) standing {
	s.quota.mu.Lock()
	defer s.quota.mu.Unlock()
	return s.askLocked(size, replaced)
}

func (s *quotaShare) askLocked(size int64, replaced entry) standing {
	q := s.quota
	need, others := size-replaced.Size, q.reserved-s.reserved
	bytesFit := need <= s.granted || q.used+others+need <= q.Size
	blockFits := replaced != entry{} || q.blocks < q.maxBlocks
	switch {
	case bytesFit && blockFits:
		return granted
	case !q.Evict:
		return refused
	case others+size > q.Size:
		return crowded
	}
	return overdrawn
}

// reserve is ask for a put that takes the room, if it is there or can be made.
func (s *quotaShare) reserve(size int64, replaced entry) standing {
	q := s.quota
	q.mu.Lock()
	defer q.mu.Unlock()
	result := s.askLocked(size, replaced)
	if result == granted || result == overdrawn {
		need := max(size-replaced.Size, s.granted)
		q.reserved += need - s.reserved
		s.reserved = need
	}
	if result == granted {
		s.granted = s.reserved
	}
	return result
}

// settle gives up the reservation, and counts what the put has added in its place.
func (s *quotaShare) settle(blocks, bytes int64) {
	q := s.quota
	if q == nil || s.reserved == 0 && blocks == 0 && bytes == 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.blocks += blocks
	q.used += bytes
	q.reserved -= s.reserved
	s.reserved, s.granted = 0, 0
}

// overdrawn reports whether blocks have to be evicted, if so many more are to come.
func (q *quota) overdrawn(coming int64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.used+q.reserved > q.Size || q.blocks+coming > q.maxBlocks
}

// refusal is the error for a block of at least size bytes that has found no room.
func (s *quotaShare) refusal(size int64) error {
	q := s.quota
	q.refused.Add(1)
	q.mu.Lock()
	defer q.mu.Unlock()
	var count string
	if q.blocks >= q.maxBlocks {
		count = fmt.Sprintf("; it has %d blocks, and its size allows %d", q.blocks, q.maxBlocks)
	}
	return fmt.Errorf("%w: the block has %d bytes or more, and the quota of %q is %d, of which blocks hold %d and other writers %d%s",
		ErrDiskFull, size, q.Prefix, q.Size, q.used, q.reserved-s.reserved, count)
}
