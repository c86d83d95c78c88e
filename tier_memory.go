package blockd

import (
	"context"
	"hash/maphash"
	"math"
	"sync/atomic"

	"github.com/blockd/blockd/arena"
	"github.com/blockd/blockd/evict"
	"github.com/blockd/blockd/index"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/mmapdisk"
	"github.com/blockd/blockd/unified"
)

// A resident is a block's copy in memory. It lies in the arena itself, and is
// freed by whoever drops its last pin.
type resident struct {
	index.Copy
	node evict.Node
	self arena.Span

	// These are set while it is unsaved, and change under the id's lock and the list's.
	older, newer *resident
	ticket       uint64 // zero if it is not on the list
	space        mmapdisk.Space
}

func (r *resident) bytes() []byte { return r.Data.Bytes() }
func (r *resident) cost() int64   { return residentCost(int64(r.Data.Len())) }
func (r *resident) unsaved() bool { return r.ticket != 0 }

func residentCost(size int64) int64 {
	return arena.Footprint(int(size)) + arena.Footprint(residentSize)
}

// The memoryTier holds the residents. It only takes memory back, so none of its methods
// waits. The [allocator] hands memory out, and the [spiller] makes room.
type memoryTier struct {
	arena    *arena.Arena
	account  *unified.Account
	policy   *evict.Policy
	disk     *mmapdisk.Disk // which has set aside room for each unsaved resident
	seed     maphash.Seed
	fraction float64      // Options.StorageFraction
	limit    atomic.Int64 // Options.Memory, as last set
	_        [64]byte     // Readers load the fields above, and writers change those below.

	loanMu lockorder.Mutex
	loan   int64 // what the arena may hand out beyond its limit, as pages that are not touched yet

	unsaved   unsavedList
	residents atomic.Int64 // all that exist
	attached  atomic.Int64 // those that the index holds
	cached    atomic.Int64 // the cost of those
	droppable atomic.Int64 // those of them that are MemoryOnly
}

func newMemoryTier(limit int64, fraction float64, makeRoom func(context.Context, int64) (int64, error)) (*memoryTier, error) {
	policy, err := evict.New(evict.Options{Budget: limit})
	if err != nil {
		return nil, err
	}
	spans, err := arena.New(arena.Options{Limit: arenaLimit(limit), HugePages: true})
	if err != nil {
		return nil, err
	}
	m := &memoryTier{arena: spans, policy: policy, seed: maphash.MakeSeed(), fraction: fraction}
	m.account = unified.NewAccount(unified.Options{Limit: limit, StorageRegion: m.storageRegion(limit), Evict: makeRoom})
	m.limit.Store(limit)
	m.loanMu.SetRank(lockorder.Loan)
	m.unsaved.mu.SetRank(lockorder.Unsaved)
	return m, nil
}

// storageRegion is the part of a budget in which blocks are safe from tasks.
func (m *memoryTier) storageRegion(limit int64) int64 { return int64(float64(limit) * m.fraction) }

// arenaLimit leaves the arena room for slabs that are partly empty.
func arenaLimit(limit int64) int64 { return limit + min(max(limit/4, 256<<10), 8<<20) }

// lendArena changes the loan, and sets the arena's limit to follow that and the store's.
func (m *memoryTier) lendArena(change int64) {
	m.loanMu.Lock()
	defer m.loanMu.Unlock()
	m.loan += change
	m.arena.SetLimit(arenaLimit(m.limit.Load()) + m.loan)
}

// worthCaching reports whether a block that may go to disk should try memory.
func (m *memoryTier) worthCaching(size int64) bool { return size <= m.limit.Load()/2 }

// anyDetached reports whether some residents are outside the index. Most such are on
// their way in, and can be evicted soon.
func (m *memoryTier) anyDetached() bool { return m.residents.Load() > m.attached.Load() }

// key names an id to the eviction policy.
func (m *memoryTier) key(id string) uint64 { return maphash.String(m.seed, id) }

// swap follows a change of an id's entry, under its lock. It returns the bytes freed.
func (m *memoryTier) swap(id string, old, e entry) (freed int64) {
	was, is := old.copy(), e.copy()
	switch {
	case was != nil && is != nil:
		m.policy.Replace(&was.node, &is.node, is.cost())
	case was != nil:
		m.policy.Remove(&was.node)
	case is != nil:
		m.policy.Add(&is.node, m.key(id), is.cost(), evict.History(old.History))
	}
	if is != nil {
		m.attached.Add(1)
		m.cached.Add(is.cost())
	}
	if is != nil && e.level() == MemoryOnly {
		m.droppable.Add(1)
	}
	if was == nil {
		return 0
	}
	if old.level() == MemoryOnly {
		m.droppable.Add(-1)
	}
	return m.detach(was)
}

// detach disposes of residents that have left the index and the policy, and returns the
// bytes freed. A resident that a reader still pins is freed by that reader.
func (m *memoryTier) detach(leaving ...*resident) (freed int64) {
	var cost int64
	spans := make([]arena.Span, 0, 64) // freed together, for one hold of the arena's lock
	for _, r := range leaving {
		if r.unsaved() {
			m.unsaved.remove(r)
		}
		m.disk.Release(r.space)
		cost += r.cost()
		if r.Unpin() {
			freed += r.cost()
			spans = append(spans, r.Data, r.self)
		}
		if len(spans) == cap(spans) {
			m.destroy(spans...)
			spans = spans[:0]
		}
	}
	m.destroy(spans...)
	m.attached.Add(-int64(len(leaving)))
	m.cached.Add(-cost)
	if freed > 0 {
		m.account.ReleaseStorage(freed)
	}
	return freed
}

func (m *memoryTier) unpin(r *resident) {
	if r.Unpin() {
		cost := r.cost()
		m.destroy(r.Data, r.self)
		m.account.ReleaseStorage(cost)
	}
}

// destroy frees residents, each given as its two spans. The account is the caller's to settle.
func (m *memoryTier) destroy(spans ...arena.Span) {
	if len(spans) > 0 {
		m.arena.FreeAll(spans)
		m.residents.Add(-int64(len(spans) / 2))
	}
}

// freeBuffer undoes [allocator.newBuffer].
func (m *memoryTier) freeBuffer(span arena.Span) {
	m.arena.Free(span)
	m.account.ReleaseStorage(arena.Footprint(span.Len()))
}

// close frees the residents of an index that has been closed. What readers and tasks
// still hold stays mapped until they let go.
func (m *memoryTier) close() error {
	victims := make([]evict.Victim, 0, maxBatch)
	for {
		victims = m.policy.Victims(victims[:0], math.MaxInt64, func(*evict.Node) bool { return true })
		if len(victims) == 0 {
			break
		}
		for _, v := range victims {
			m.detach(residentAt(v.Node))
		}
	}
	m.policy.Close()
	return m.arena.Close()
}
