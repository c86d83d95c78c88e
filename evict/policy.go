package evict

import (
	"fmt"
	"sync/atomic"

	"github.com/blockd/blockd/internal/lockorder"
)

// Options configure a [Policy].
type Options struct {
	// Budget is the number of bytes that blocks may fill. The policy does not
	// enforce it: it names victims when asked.
	Budget int64
}

// A Policy orders the blocks in memory by how much they deserve to stay. It is
// safe for concurrent use.
type Policy struct {
	clock   clock
	pattern pattern

	// What Miss needs to know of the state under the lock.
	budget  atomic.Int64
	coldest atomic.Uint64 // the last use of main's oldest block
	split   split
	_       cacheLine
	// newcomers counts the new blocks that no reload has matched yet.
	newcomers atomic.Int64
	_         cacheLine

	// What an Add changes lies beside the lock, and so comes to its core with that.
	mu     lockorder.Mutex
	queued atomic.Int64 // queues.bytes
	blocks atomic.Int64 // queues.count
	queues queues
	ghosts ghosts
	judge  judge
	// lowWater is the least that recent sweeps have left, and drifts upward.
	lowWater int64
}

// New returns an empty policy. Close it when done.
func New(o Options) (*Policy, error) {
	if o.Budget < 0 {
		return nil, fmt.Errorf("eviction budget of %d bytes is negative", o.Budget)
	}
	p := &Policy{}
	p.mu.SetRank(lockorder.Policy)
	p.budget.Store(o.Budget)
	p.split.share.Store(startShare)
	return p, nil
}

// Add queues a block that has come into memory. The key is a hash of its id. If
// h is zero, the history given to [Policy.Remember] is used, if any is left.
func (p *Policy) Add(n *Node, key uint64, size int64, h History) {
	blocks := p.blocks.Load()
	now := p.clock.tick(blocks)
	p.mu.Lock()
	isNew := p.add(n, key, size, h, now)
	p.unlock()
	if isNew && p.newcomers.Load() < (blocks+1)/2 {
		p.newcomers.Add(1)
	}
}

// add reports whether nothing is known of the block.
func (p *Policy) add(n *Node, key uint64, size int64, h History, now uint64) (isNew bool) {
	if h == 0 {
		h = p.ghosts.take(ghostTag(key))
	}
	p.queues.remove(n)
	n.key, n.size = key, max(size, 0)
	n.earlier, n.returned = h.earlierUse()
	u := usedAt(now)
	if h.departure() == readOnDisk {
		u |= justReloaded
	}
	n.use.Store(uint64(u))
	p.queues.push(window, n)
	if n.returned {
		p.split.regret(h, size, p.budget.Load())
		p.judge.count(key, 1)
	}
	return h == 0
}

// Replace gives n the place and key of old, which leaves the policy, and counts
// a use. If old has left already, n is added under old's key.
func (p *Policy) Replace(old, n *Node, size int64) {
	p.mu.Lock()
	defer p.unlock()
	if old.queue == unqueued {
		p.add(n, old.key, size, 0, p.clock.tick(p.queues.count))
		return
	}
	if n != old {
		p.queues.remove(n)
	}
	id, older, newer := old.queue, old.older, old.newer
	p.queues.remove(old)
	n.key, n.size = old.key, max(size, 0)
	n.earlier, n.returned = old.earlier, old.returned
	n.use.Store(uint64(old.usage().hit(p.clock.now()) &^ (maxHits << totalShift)))
	p.queues.insert(id, n, older, newer)
}

// Touch records a hit. It takes no lock and keeps no reference to n, so it may
// race with the node's removal.
func (p *Policy) Touch(n *Node) {
	// Racing hits may count as one. A hot node is rarely written at all, so
	// its cache line stays shared between cores.
	old := n.usage()
	now := p.clock.now()
	u := old.hit(now)
	if u == old {
		return
	}
	n.use.Store(uint64(u))
	if old&justReloaded != 0 {
		p.pattern.firstHit(now-old.time(), p.blocks.Load())
	}
}

// Remove takes n out of the policy, if it is there.
func (p *Policy) Remove(n *Node) {
	p.mu.Lock()
	defer p.unlock()
	p.queues.remove(n)
}

// Remember keeps the history of a victim that has no other place for it. Only
// the latest histories are kept, several for each block in memory.
func (p *Policy) Remember(key uint64, h History) {
	if h == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ghosts.grow(p.queues.count)
	p.ghosts.put(ghostTag(key), h)
}

// SetBudget changes [Options.Budget]. A negative budget counts as zero.
func (p *Policy) SetBudget(budget int64) { p.budget.Store(max(budget, 0)) }

// Close stops the policy's goroutines. All other calls still work during and
// after it, without ristretto's advice.
func (p *Policy) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.judge.retire()
}

func (p *Policy) unlock() {
	p.queued.Store(p.queues.bytes)
	p.blocks.Store(p.queues.count)
	p.mu.Unlock()
}
