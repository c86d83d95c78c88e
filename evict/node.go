package evict

import "sync/atomic"

// A Node is a block's place in a [Policy]. Embed it in whatever describes the
// block; it takes 48 bytes and must be zero before its first use.
//
// A node points only at other nodes, so it may live on the Go heap or outside
// it. Its owner keeps it valid and in place during any call that is given it,
// and from Add until it is removed, replaced or named as a victim.
type Node struct {
	use atomic.Uint64 // a usage; the only field that Touch reads or writes

	// Guarded by the policy's lock.
	older, newer *Node
	key          uint64
	size         int64
	earlier      uint32 // the last use before the block came to memory, if returned
	returned     bool
	queue        queueID
}

// A usage is the time of a node's last use, above a count of all its hits, a flag, and a
// count of the hits that the queues have not yet seen.
type usage uint64

const (
	maxHits      = 3
	justReloaded = 4 // and not hit since
	totalShift   = 3
	timeShift    = 5
)

func usedAt(time uint64) usage { return usage(time << timeShift) }
func (u usage) time() uint64   { return uint64(u >> timeShift) }
func (u usage) hits() int      { return int(u & maxHits) }

// hit returns u after one more hit, at the given time.
func (u usage) hit(time uint64) usage {
	return usedAt(time) | min(u>>totalShift&maxHits+1, maxHits)<<totalShift | min(u&maxHits+1, maxHits)
}

func (n *Node) usage() usage { return usage(n.use.Load()) }

// Hits returns how often, up to three times, the node has been touched.
func (n *Node) Hits() int { return int(n.usage() >> totalShift & maxHits) }

// takeHits returns the hits since it was last called.
func (n *Node) takeHits() int {
	if n.usage().hits() == 0 {
		return 0
	}
	return usage(n.use.And(^uint64(maxHits))).hits()
}

type queueID uint8

const (
	unqueued queueID = iota
	window
	probation
	protected
	parked // found pinned when it was about to be named
	queueCount
)

// A queue is a list of nodes. It has no sentinel, which would make nodes
// outside the Go heap point into it.
type queue struct {
	oldest, newest *Node
	bytes, count   int64
}

// queues holds every node of a policy.
type queues struct {
	bytes int64
	count int64
	of    [queueCount]queue
}

// push adds n at the new end of a queue.
func (s *queues) push(id queueID, n *Node) { s.insert(id, n, s.of[id].newest, nil) }

// insert adds n between two neighbours; nil stands for an end of the queue.
func (s *queues) insert(id queueID, n, older, newer *Node) {
	q := &s.of[id]
	n.queue, n.older, n.newer = id, older, newer
	q.link(older, n)
	q.link(n, newer)
	q.bytes += n.size
	q.count++
	s.bytes += n.size
	s.count++
}

func (s *queues) remove(n *Node) {
	if n.queue == unqueued {
		return
	}
	q := &s.of[n.queue]
	q.link(n.older, n.newer)
	q.bytes -= n.size
	q.count--
	s.bytes -= n.size
	s.count--
	n.queue, n.older, n.newer = unqueued, nil, nil
}

// move takes n to the new end of a queue.
func (s *queues) move(id queueID, n *Node) {
	s.remove(n)
	s.push(id, n)
}

func (q *queue) link(older, newer *Node) {
	if older == nil {
		q.oldest = newer
	} else {
		older.newer = newer
	}
	if newer == nil {
		q.newest = older
	} else {
		newer.older = older
	}
}
