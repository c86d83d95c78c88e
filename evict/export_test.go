package evict

import "fmt"

// Queued returns the bytes in the policy's queues.
func (p *Policy) Queued() int64 { return p.queued.Load() }

// Judging reports whether ristretto is running.
func (p *Policy) Judging() bool { return p.judge.cache != nil }

// StartJudge starts ristretto as the first contest would.
func (p *Policy) StartJudge() { p.judge.prepare(p.queues.count) }

// Check walks the queues and compares them with their totals.
func (p *Policy) Check() error {
	var bytes, count int64
	for id, q := range p.queues.of {
		seen := queue{oldest: q.oldest}
		for n := q.oldest; n != nil; n = n.newer {
			if n.older != seen.newest || n.queue != queueID(id) {
				return fmt.Errorf("queue %d: node %d is wrongly linked", id, seen.count)
			}
			seen.newest = n
			seen.bytes += n.size
			seen.count++
		}
		if seen != q {
			return fmt.Errorf("queue %d is %+v and says %+v", id, seen, q)
		}
		bytes += q.bytes
		count += q.count
	}
	if bytes != p.queued.Load() || count != p.blocks.Load() {
		return fmt.Errorf("%d bytes in %d blocks, published as %d in %d", bytes, count, p.queued.Load(), p.blocks.Load())
	}
	return nil
}
