package index

import (
	"slices"
	"sync/atomic"

	"github.com/blockd/blockd/internal/lockorder"
)

// A tree is a B+tree of the present entries that are in no backlog, in the order of
// their ids. Its keys are refs, so it holds no id of its own. Nodes are addressed
// by ref and level, where leaves are level 0.
type tree struct {
	pool    *pool
	loading bool // it stays empty until the end of Index.Load

	mu     lockorder.RWMutex
	root   ref // noRef when the tree is empty
	level  int // the root's
	count  atomic.Int64
	closed bool // to scans; writers that outlast Close still come

	zones [numZones]zone
}

func (t *tree) at(r ref, level int) cursor {
	addr, _ := t.pool.locate(r)
	if level == 0 {
		return cursor{node: pointerTo[node](addr)}
	}
	b := pointerTo[branch](addr)
	return cursor{&b.node, &b.children}
}

func (t *tree) newNode(level int) (ref, cursor, error) {
	k := branches
	if level == 0 {
		k = leaves
	}
	r, err := t.pool.newNode(k)
	if err != nil {
		return noRef, cursor{}, err
	}
	c := t.at(r, level)
	c.count = 0
	return r, c, nil
}

// childFor returns which of a branch's children holds id, or would.
func (t *tree) childFor(c cursor, id string) int { return max(c.rank(t.pool, id)-1, 0) }

// insertAll adds entries that are not in the tree. It moves those that it has no memory
// for to the front of keys, and returns their number. It needs t.mu.
func (t *tree) insertAll(keys []ref) (failed int) {
	for i, key := range keys {
		if t.insert(key) != nil {
			keys[i], keys[failed] = keys[failed], key
			failed++
		}
	}
	return failed
}

// insert adds an entry that is not in the tree. On failure the set is unchanged.
func (t *tree) insert(key ref) error {
	if err := t.makeRoom(); err != nil {
		return err
	}
	if err := t.insertBelow(t.at(t.root, t.level), t.level, key, t.pool.id(key)); err != nil {
		return err
	}
	t.count.Add(1)
	return nil
}

// makeRoom sees to it that there is a root, and that it is not full.
func (t *tree) makeRoom() (err error) {
	if t.root == noRef {
		t.root, _, err = t.newNode(0)
		return err
	}
	old := t.at(t.root, t.level)
	if old.count < fanout {
		return nil
	}
	r, root, err := t.newNode(t.level + 1)
	if err != nil {
		return err
	}
	root.insertAt(t.pool, 0, old.keys[0], t.root)
	t.root, t.level = r, t.level+1
	return nil
}

// insertBelow splits full nodes on its way down, so c has room for one more key
// and a failure leaves nothing half done.
func (t *tree) insertBelow(c cursor, level int, key ref, id string) error {
	if level == 0 {
		c.insertAt(t.pool, c.rank(t.pool, id), key, noRef)
		return nil
	}
	i := t.childFor(c, id)
	child := t.at(c.children[i], level-1)
	if child.count == fanout {
		r, right, err := t.newNode(level - 1)
		if err != nil {
			return err
		}
		right.move(0, child, fanout/2)
		child.count = fanout / 2
		child.rehint(t.pool)
		right.rehint(t.pool)
		c.insertAt(t.pool, i+1, right.keys[0], r)
		if id > t.pool.id(right.keys[0]) {
			i, child = i+1, right
		}
	}
	if err := t.insertBelow(child, level-1, key, id); err != nil {
		return err
	}
	if child.keys[0] == key {
		c.setKey(t.pool, i, key)
	}
	return nil
}

// remove takes out an entry that is in the tree, and every mention of it.
func (t *tree) remove(key ref) {
	if t.loading {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.removeBelow(t.at(t.root, t.level), t.level, key, t.pool.id(key))
	t.count.Add(-1)
	for t.root != noRef {
		old, root := t.root, t.at(t.root, t.level)
		switch {
		case root.count == 0:
			t.root, t.level = noRef, 0
		case root.count == 1 && t.level > 0:
			t.root, t.level = root.children[0], t.level-1
		default:
			return
		}
		t.pool.free(old)
	}
}

func (t *tree) removeBelow(c cursor, level int, key ref, id string) {
	if level == 0 {
		c.removeAt(slices.Index(c.keys[:c.count], key))
		return
	}
	i := t.childFor(c, id)
	child := t.at(c.children[i], level-1)
	t.removeBelow(child, level-1, key, id)
	if child.count == 0 {
		t.dropChild(c, i)
		return
	}
	if c.keys[i] == key {
		c.setKey(t.pool, i, child.keys[0])
	}
	if child.count < minFill && c.count > 1 {
		t.refill(c, level, min(i, int(c.count)-2))
	}
}

// refill joins children i and i+1 if they fit with room to spare, so that the next
// insert does not split them again. Otherwise it shares their items out evenly.
func (t *tree) refill(c cursor, level, i int) {
	left, right := t.at(c.children[i], level-1), t.at(c.children[i+1], level-1)
	if left.count+right.count <= 2*minFill {
		left.move(int(left.count), right, 0)
		t.dropChild(c, i+1)
	} else {
		left.evenOut(right)
		right.rehint(t.pool)
		c.setKey(t.pool, i+1, right.keys[0])
	}
	left.rehint(t.pool)
}

func (t *tree) dropChild(c cursor, i int) {
	t.pool.free(c.children[i])
	c.removeAt(i)
}

// close returns once no scan is in the tree and none can enter.
func (t *tree) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
}
