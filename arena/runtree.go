package arena

import "math/bits"

// A summary gives the lengths of three runs in a range of pages: the one at its
// start, the longest, and the one at its end.
type summary struct{ head, longest, tail uint32 }

// join summarizes two adjacent ranges of width pages each.
func join(left, right summary, width uint32) summary {
	s := summary{left.head, max(left.longest, right.longest, left.tail+right.head), right.tail}
	if left.head == width {
		s.head += right.head
	}
	if right.tail == width {
		s.tail += left.tail
	}
	return s
}

// A runTree is a set of pages that finds the first run of a given length in
// logarithmic time. It is a binary tree of summaries over a bitmap for each chunk.
type runTree struct {
	bitmaps []bitmap
	nodes   []summary // the root is 1, the children of i are 2i and 2i+1
	leaves  int       // a power of two; chunk i has node leaves+i
}

func newRunTree(chunks int) runTree {
	leaves := 1 << bits.Len(uint(chunks-1))
	return runTree{make([]bitmap, chunks), make([]summary, 2*leaves), leaves}
}

func (t *runTree) longest() int { return int(t.nodes[1].longest) }

// mark adds n pages to the set, or removes them.
func (t *runTree) mark(page, n int, on bool) {
	for i, s := range stretches(page, n) {
		if t.bitmaps[i].set(s, on) == 0 {
			continue
		}
		sum := t.bitmaps[i].summarize()
		for node, width := t.leaves+i, uint32(chunkPages); t.nodes[node] != sum; node, width = node/2, width*2 {
			t.nodes[node] = sum
			if node == 1 {
				break
			}
			sum = join(t.nodes[node&^1], t.nodes[node|1], width)
		}
	}
}

// find returns the start of the first run of n pages, for n up to t.longest().
func (t *runTree) find(n int) int {
	node, page := 1, 0
	for width := t.leaves * chunkPages / 2; node < t.leaves; width /= 2 {
		node *= 2
		left := t.nodes[node]
		if int(left.longest) >= n {
			continue
		}
		node++
		page += width
		if int(left.tail+t.nodes[node].head) >= n {
			return page - int(left.tail)
		}
	}
	return page + t.bitmaps[node-t.leaves].find(n)
}

// findAligned returns the start of a run of n pages that is a multiple of align, a
// power of two. It may overlook one that has no pages to spare.
func (t *runTree) findAligned(n, align int) (page int, ok bool) {
	if t.longest() < n {
		return 0, false
	}
	if page = t.find(n); page&(align-1) == 0 {
		return page, true
	}
	if t.longest() < n+align-1 {
		return 0, false
	}
	return roundUp(t.find(n+align-1), align), true
}

// hasAll reports whether the pages from lo up to hi are all in the set.
func (t *runTree) hasAll(lo, hi int) bool {
	for page := lo; page < hi; page++ {
		if !t.bitmaps[page/chunkPages].has(page % chunkPages) {
			return false
		}
	}
	return true
}

// last returns the last run within a chunk. The set must not be empty.
func (t *runTree) last() (int, stretch) {
	node := 1
	for node < t.leaves {
		node *= 2
		if t.nodes[node+1].longest > 0 {
			node++
		}
	}
	return node - t.leaves, t.bitmaps[node-t.leaves].last()
}
