package index

import "github.com/blockd/blockd/internal/lockorder"

// This file lets several writers insert at once. While the tree's lock is shared, all
// above the twigs, which are the branches of level 1, stands still. A twig and its leaves
// are then guarded by the lock of a zone, over which the twigs are spread at random.

// There are few zones, so that a batch has enough keys in each for their misses to overlap.
const (
	zoneBits = 3
	numZones = 1 << zoneBits
)

type zone struct {
	mu lockorder.Mutex
	_  [56]byte // the rest of a cache line
}

func zoneOf(twig ref) int { return int(twig * 0x9e3779b1 >> (32 - zoneBits)) }

// insertShared adds up to [orderBatch] entries that are not in the tree, if they change
// nothing above a twig. It moves the others, about one in some thousands, to the front of
// keys, and returns their number. It needs t.mu, shared.
//
// A lone descent waits for one cache miss after another. Here the keys take each step
// together, so that their misses overlap.
func (t *tree) insertShared(keys []ref) (left int) {
	if t.level == 0 || len(keys) == 0 {
		return len(keys)
	}
	var room [orderBatch]ref
	twigs := room[:len(keys)]
	for i := range twigs {
		twigs[i] = t.root
	}
	prefetch(t.pool, keys)
	for level := t.level; level > 1; level-- {
		t.descend(level, twigs, keys)
	}

	first := zoneOf(twigs[0]) // Writers start in different zones.
	for n, from := 0, 0; from < len(keys); n++ {
		z, to := (first+n)%numZones, from
		for i := from; i < len(keys); i++ {
			if zoneOf(twigs[i]) == z {
				keys[i], keys[to] = keys[to], keys[i]
				twigs[i], twigs[to] = twigs[to], twigs[i]
				to++
			}
		}
		for range t.insertInZone(&t.zones[z], twigs[from:to], keys[from:to]) {
			keys[from], keys[left] = keys[left], keys[from]
			from, left = from+1, left+1
		}
		from = to
	}
	t.count.Add(int64(len(keys) - left))
	return left
}

// insertInZone is insertShared for keys whose twigs are known, and all in one zone.
func (t *tree) insertInZone(z *zone, twigs, keys []ref) (left int) {
	if len(keys) == 0 {
		return 0
	}
	var room [orderBatch]ref
	var ties [orderBatch]tie
	leaves := append(room[:0], twigs...)
	z.mu.Lock()
	defer z.mu.Unlock()
	t.descend(1, leaves, keys)
	t.findTies(0, leaves, keys, ties[:])

	var split bool // If so, a key past the end of its leaf may belong in a new one.
	for i, key := range keys {
		id, twig, leaf := t.pool.id(key), t.at(twigs[i], 1), t.at(leaves[i], 0)
		place := leaf.rank(t.pool, id)
		least := place == 0 // of all ids, which every level names
		switch {
		case !least && leaf.count < fanout && (!split || place < int(leaf.count)):
			leaf.insertAt(t.pool, place, key, noRef)
		case !least && twig.count < fanout && t.insertBelow(twig, 1, key, id) == nil:
			split = true
		default:
			keys[i], keys[left] = keys[left], key
			left++
		}
	}
	return left
}

// descend replaces each branch of a level with its child for the key in the same place.
func (t *tree) descend(level int, nodes, keys []ref) {
	var ties [orderBatch]tie
	t.findTies(level, nodes, keys, ties[:])
	for i, key := range keys {
		c := t.at(nodes[i], level)
		nodes[i] = c.children[max(c.settle(t.pool, t.pool.id(key), ties[i])-1, 0)]
	}
}

// findTies searches the hints of each key's node, and loads the ids that they tie with.
func (t *tree) findTies(level int, nodes, keys []ref, ties []tie) {
	var room [4 * orderBatch]ref
	wanted := room[:0]
	prefetchNodes(t.pool, nodes)
	for _, r := range nodes {
		wanted = append(wanted, t.at(r, level).keys[0])
	}
	prefetch(t.pool, wanted)
	wanted = wanted[:0]
	for i, key := range keys {
		c := t.at(nodes[i], level)
		ties[i] = c.tie(t.pool, t.pool.id(key))
		if tied := c.keys[ties[i].lo:ties[i].hi]; len(tied) <= min(maxPrefetch, cap(wanted)-len(wanted)) {
			wanted = append(wanted, tied...)
		}
	}
	prefetch(t.pool, wanted)
}

// ascend yields, in order, the entries whose ids are not less than from, until
// yield returns false.
func (t *tree) ascend(from string, yield func(ref) bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.closed || t.root == noRef {
		return
	}
	var room [fanout]ref
	for {
		keys, next := t.readLeaf(room[:0], from)
		for _, key := range keys {
			if !yield(key) {
				return
			}
		}
		if next == noRef {
			return
		}
		from = t.pool.id(next)
	}
}

// readLeaf appends to dst the keys that are not less than from, of the leaf that holds from
// or would. It also returns the first key of the next leaf, or noRef. It needs t.mu, shared.
func (t *tree) readLeaf(dst []ref, from string) (keys []ref, next ref) {
	r, level := t.root, t.level
	down := func() {
		c := t.at(r, level)
		i := t.childFor(c, from)
		if i+1 < int(c.count) {
			next = c.keys[i+1]
		}
		r, level = c.children[i], level-1
	}
	for level > 1 {
		down()
	}
	z := &t.zones[zoneOf(r)]
	z.mu.Lock()
	defer z.mu.Unlock()
	if level == 1 {
		down()
	}
	leaf := t.at(r, 0)
	i := leaf.rank(t.pool, from)
	if i > 0 && t.pool.id(leaf.keys[i-1]) == from {
		i--
	}
	return append(dst, leaf.keys[i:leaf.count]...), next
}
