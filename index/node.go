package index

import "strings"

// fanout makes a leaf eight cache lines.
const fanout = 84

// minFill keeps the tree under 14 bytes for each id. It is short of a half, so that
// a removal does not undo a split.
const minFill = fanout/2 - 2

// A node is a sorted run of keys, each the ref of an entry. On its own it is a
// leaf of the tree.
//
// Following a key is likely a cache miss, so the node keeps two bytes of each
// id, the first two after the prefix that all share. A search follows one key to
// check that prefix, and others only where those two bytes tie.
type node struct {
	count  uint32
	shared uint32 // all the ids agree on at least this many bytes
	hints  [fanout]uint16
	keys   [fanout]ref
}

// A branch is a node with children. Each key is the least id below its child.
type branch struct {
	node
	children [fanout]ref
}

// hint pads a short id with zeros, so hints never disagree with the order of ids.
func hint(id string, shared uint32) (h uint16) {
	rest := id[shared:]
	if len(rest) > 0 {
		h = uint16(rest[0]) << 8
	}
	if len(rest) > 1 {
		h |= uint16(rest[1])
	}
	return h
}

func commonPrefix(a, b string) uint32 {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return uint32(n)
}

// A tie is the keys of a node, from lo up to hi, whose hints do not say whether they
// come before an id or after it.
type tie struct{ lo, hi int }

// maxPrefetch is the longest tie that is worth loading whole.
const maxPrefetch = 16

// rank returns how many of the node's ids are less than or equal to id.
func (n *node) rank(p *pool, id string) int {
	t := n.tie(p, id)
	if t.hi-t.lo > 2 && t.hi-t.lo <= maxPrefetch {
		prefetch(p, n.keys[t.lo:t.hi])
	}
	return n.settle(p, id, t)
}

// tie is the first half of rank, which follows only the least key.
func (n *node) tie(p *pool, id string) tie {
	count := int(n.count)
	if count == 0 {
		return tie{}
	}
	if prefix := p.id(n.keys[0])[:n.shared]; !strings.HasPrefix(id, prefix) {
		if id < prefix {
			return tie{}
		}
		return tie{count, count}
	}
	h := hint(id, n.shared)
	lo := n.hintsBelow(uint32(h))
	hi := lo
	for hi < count && n.hints[hi] == h {
		hi++
	}
	return tie{lo, hi}
}

// settle is the second half of rank.
func (n *node) settle(p *pool, id string, t tie) int {
	for t.lo < t.hi {
		if mid := (t.lo + t.hi) / 2; p.id(n.keys[mid]) <= id {
			t.lo = mid + 1
		} else {
			t.hi = mid
		}
	}
	return t.lo
}

// hintsBelow counts the hints less than h, by a search without branches.
func (n *node) hintsBelow(h uint32) int {
	below := func(i int) int { return int(int32(uint32(n.hints[i])-h) >> 31) } // -1 or 0
	base := 0
	for size := int(n.count); size > 1; size -= size / 2 {
		base += size / 2 & below(base+size/2-1)
	}
	return base - below(base)
}

// rehint recomputes the shared prefix and every hint.
func (n *node) rehint(p *pool) {
	keys := n.keys[:n.count]
	prefetch(p, keys)
	n.shared = commonPrefix(p.id(keys[0]), p.id(keys[len(keys)-1]))
	for i, key := range keys {
		n.hints[i] = hint(p.id(key), n.shared)
	}
}

// setKey stores a key that keeps the node in order.
func (n *node) setKey(p *pool, i int, key ref) {
	n.keys[i] = key
	id, last := p.id(key), int(n.count)-1
	// Only a key at either end can shorten the shared prefix.
	if (i == 0 || i == last) && (last == 0 || !strings.HasPrefix(id, p.id(n.keys[last-i])[:n.shared])) {
		n.rehint(p)
		return
	}
	n.hints[i] = hint(id, n.shared)
}

// A cursor is a node with its children, which are nil for a leaf.
type cursor struct {
	*node
	children *[fanout]ref
}

// move copies the items of src from position from onwards to position to of c,
// which then ends with them.
func (c cursor) move(to int, src cursor, from int) {
	end := int(src.count)
	copy(c.keys[to:], src.keys[from:end])
	copy(c.hints[to:], src.hints[from:end])
	if c.children != nil {
		copy(c.children[to:], src.children[from:end])
	}
	c.count = uint32(to + end - from)
}

// evenOut moves items between c and its right neighbour until they have as many.
func (c cursor) evenOut(right cursor) {
	all := c.count + right.count
	if keep := int(all / 2); keep < int(c.count) {
		right.move(int(c.count)-keep, right, 0)
		right.move(0, c, keep)
	} else {
		taken, had := keep-int(c.count), right.count
		right.count = uint32(taken)
		c.move(int(c.count), right, 0)
		right.count = had
		right.move(0, right, taken)
	}
	c.count, right.count = all/2, all-all/2
}

func (c cursor) insertAt(p *pool, i int, key, child ref) {
	c.move(i+1, c, i)
	if c.children != nil {
		c.children[i] = child
	}
	c.setKey(p, i, key)
}

func (c cursor) removeAt(i int) { c.move(i, c, i+1) }
