package index

import (
	"slices"
	"strings"
)

// nodeFill is how many keys Load gives a node, so that the next inserts split few.
const nodeFill = fanout * 7 / 8

// Load calls fill, which adds ids to an empty index, on any number of goroutines.
// They are put in order together when it returns, which is several times quicker
// than one by one. Until then Scan and Len see none of them.
//
// Fill must unlock all its Writers, and nobody else may use the index. After an
// error, the index is only good for closing.
func (ix *Index) Load(fill func() error) error {
	ix.tree.loading = true
	if err := fill(); err != nil {
		return err
	}
	ix.tree.loading = false
	if err := ix.order(); err != nil {
		return err
	}
	ix.compact()
	return nil
}

// order builds the tree from the tables.
func (ix *Index) order() error {
	var count int
	for i := range ix.shards {
		count += ix.shards[i].table.count
	}
	if count == 0 {
		return nil
	}
	span, err := ix.mem.alloc(count * pairBytes)
	if err != nil {
		return err
	}
	defer ix.mem.free(span)
	pairs := sliceIn[pair](span.Bytes())[:0]
	for i := range ix.shards {
		for refs := range ix.shards[i].table.batches {
			for _, r := range refs {
				pairs = append(pairs, pair(r))
			}
		}
	}
	ix.pool.sort(pairs, 0)
	return ix.tree.build(pairs)
}

// A pair is an entry's ref below four more bytes: of its id while it is sorted,
// and then the ref of the node that it is the least of.
type pair uint64

func pairOf(high uint32, r ref) pair { return pair(high)<<32 | pair(r) }
func (p pair) high() uint32          { return uint32(p >> 32) }

// sort orders ids that agree in their first depth bytes. It compares four bytes
// at a time as integers, so that most comparisons follow no ref.
func (p *pool) sort(pairs []pair, depth int) {
	rest := func(q pair) string {
		id := p.id(ref(q))
		return id[min(depth, len(id)):]
	}
	shared := rest(pairs[0])
	for i := 1; i < len(pairs) && shared != ""; i++ {
		shared = shared[:commonPrefix(shared, rest(pairs[i]))]
	}
	depth += len(shared)

	var longest int
	for batch := range slices.Chunk(pairs, groupSlots) {
		prefetch(p, batch)
		for i, q := range batch {
			id := rest(q)
			longest = max(longest, len(id))
			batch[i] = pairOf(uint32(hint(id, 0))<<16|uint32(hint(id, uint32(min(2, len(id))))), ref(q))
		}
	}
	if longest == 0 { // they differ only in how many zeros they end with
		slices.SortFunc(pairs, func(a, b pair) int { return strings.Compare(p.id(ref(a)), p.id(ref(b))) })
		return
	}
	slices.Sort(pairs)
	for len(pairs) > 0 {
		tied := 1
		for tied < len(pairs) && pairs[tied].high() == pairs[0].high() {
			tied++
		}
		if tied > 1 {
			p.sort(pairs[:tied], depth+4)
		}
		pairs = pairs[tied:]
	}
}

// build makes an empty tree hold sorted entries, level by level from the leaves.
func (t *tree) build(pairs []pair) error {
	t.count.Store(int64(len(pairs)))
	for t.level = 0; ; t.level++ {
		above := pairs[:0]
		for run := range slices.Chunk(pairs, nodeFill) {
			r, c, err := t.newNode(t.level)
			if err != nil {
				return err
			}
			for i, q := range run {
				c.keys[i] = ref(q)
				if c.children != nil {
					c.children[i] = ref(q.high())
				}
			}
			c.count = uint32(len(run))
			c.rehint(t.pool)
			above = append(above, pairOf(uint32(r), c.keys[0]))
		}
		pairs = above
		if len(pairs) == 1 {
			t.root = ref(pairs[0].high())
			return nil
		}
	}
}
