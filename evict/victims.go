package evict

// A Victim is a block that should leave memory.
type Victim struct {
	Node *Node
	// History is for [Policy.Miss] or [Policy.Add] if the block goes to disk,
	// and for [Policy.Remember] if it is dropped.
	History History
}

// Victims removes blocks that add up to need bytes and appends them to dst. It
// stops early if it fills dst's spare capacity, when there is any, or if all
// that is left is pinned.
//
// Claim is called for each block about to be named, under the policy's lock, so
// it must not call the policy. True makes the block a victim; false means that
// it is pinned, and it stays.
func (p *Policy) Victims(dst []Victim, need int64, claim func(*Node) bool) []Victim {
	if need <= 0 {
		return dst
	}
	p.mu.Lock()
	defer p.unlock()
	q := &p.queues
	bounded := cap(dst) > len(dst)
	s := sweep{Policy: p, capacity: p.steadyCapacity(need), reprieves: 2 * q.count}
	// Parked blocks come back one for each victim, so that a long pinned run
	// costs little, and all together only when nothing else is left.
	untried := q.of[parked].count
	for need > 0 && (!bounded || len(dst) < cap(dst)) {
		n := s.next()
		switch {
		case n == nil && untried == 0:
			return dst
		case n == nil:
		case claim(n):
			dst = append(dst, p.name(n))
			need -= n.size
		default:
			q.move(parked, n)
			continue
		}
		if untried > 0 {
			untried--
			p.unpark()
		}
	}
	if n := s.incumbent(); n != nil {
		p.coldest.Store(n.usage().time())
	}
	return dst
}

// steadyCapacity returns what will be left after a sweep, or what was after a recent one if
// that is a little less. A caller's free memory rises and falls, as when its evictions
// overlap. If main followed that, each fall would cost it proven blocks, and each rise let
// in new ones without a contest.
func (p *Policy) steadyCapacity(need int64) int64 {
	left := max(p.queues.bytes-need, 0)
	p.lowWater = min(max(p.lowWater+need/256, left-left/32), left)
	return p.lowWater
}

// name removes a victim.
func (p *Policy) name(n *Node) Victim {
	side := leftMain
	if n.queue == window {
		side = leftWindow
	}
	p.queues.remove(n)
	return Victim{n, newHistory(n.usage().time(), side, p.split.spill(side, n.size, p.budget.Load()))}
}

// unpark makes the block that was parked first, if any is left, the next incumbent.
func (p *Policy) unpark() {
	q := &p.queues
	if n := q.of[parked].oldest; n != nil {
		q.remove(n)
		q.insert(probation, n, nil, q.of[probation].oldest)
	}
}

// A sweep is one call of Victims.
type sweep struct {
	*Policy
	// capacity is about what will be left afterwards. Shares are parts of this and
	// not of the budget, of which the caller may keep any amount free.
	capacity int64
	// reprieves bounds the blocks moved for their hits and the contests held
	// again, as other callers could otherwise keep a sweep going for ever.
	reprieves int64
}

// next returns the block that least deserves to stay, or nil if all are parked.
func (s *sweep) next() *Node {
	q := &s.queues
	for {
		windowShare, mainShare := s.shares()
		if q.of[window].bytes <= windowShare {
			if n := s.incumbent(); n != nil {
				return n
			}
			return s.oldestInWindow()
		}
		candidate := q.of[window].oldest
		if q.of[probation].bytes+q.of[protected].bytes+candidate.size <= mainShare {
			q.move(probation, candidate) // with its hits, which will protect it
			continue
		}
		if s.reprieve(candidate) {
			q.move(window, candidate)
			continue
		}
		if !candidate.returned {
			return candidate
		}
		incumbent := s.incumbent()
		if incumbent == nil {
			return candidate
		}
		won := s.wins(candidate, incumbent)
		if q.of[window].oldest != candidate || q.of[probation].oldest != incumbent {
			s.reprieves-- // One of them left while the judge was out.
			continue
		}
		if !won {
			return candidate
		}
		q.move(probation, candidate)
		return incumbent
	}
}

func (s *sweep) shares() (windowShare, mainShare int64) {
	capacity := max(s.capacity-s.queues.of[parked].bytes, 0)
	windowShare = s.split.windowBytes(capacity)
	return windowShare, capacity - windowShare
}

// oldestInWindow passes over blocks that have had a hit since they were last
// looked at.
func (s *sweep) oldestInWindow() *Node {
	for {
		n := s.queues.of[window].oldest
		if n == nil {
			return nil
		}
		if spared := s.reprieve(n); !spared {
			return n
		}
		s.queues.move(window, n)
	}
}

// incumbent does the same for main, where a hit earns protection.
func (s *sweep) incumbent() *Node {
	q := &s.queues
	_, mainShare := s.shares()
	for {
		n, to := q.of[probation].oldest, probation
		if n == nil || q.of[protected].bytes > mainShare/2 {
			n = q.of[protected].oldest
		}
		switch {
		case n == nil:
			return nil
		case s.reprieve(n):
			to = protected
		case n.queue == probation:
			return n
		}
		q.move(to, n)
	}
}

// reprieve reports whether n has had hits, and tells the judge of them.
func (s *sweep) reprieve(n *Node) bool {
	hits := n.takeHits()
	if hits == 0 || s.reprieves <= 0 {
		return false
	}
	s.reprieves--
	s.judge.count(n.key, hits)
	return true
}

// wins holds the contest of a candidate that has been in use before. It may let go
// of the policy's lock for a while.
func (s *sweep) wins(candidate, incumbent *Node) bool {
	now := s.clock.now()
	// Both are in bytes times time: the memory that one more hit would cost.
	gap := float64(since(candidate.earlier, now)) * float64(candidate.size)
	idle := float64(now-min(incumbent.usage().time(), now)) * float64(max(incumbent.size, 1)) // or an empty block could never lose
	switch {
	case gap < idle:
		return true
	case gap > 8*idle, s.reprieves <= 0, !s.judge.prepare(s.queues.count):
		return false
	}
	candidateKey, incumbentKey := candidate.key, incumbent.key
	s.unlock()
	defer s.mu.Lock()
	return s.judge.prefers(candidateKey, incumbentKey)
}
