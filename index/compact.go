package index

import "slices"

// This file empties the slabs that the pool has chosen to drain. Each move takes
// its locks by itself, so nobody waits for more than one.

// compact moves whatever the pool has listed. It is called with no lock held.
func (ix *Index) compact() {
	if ix.tree.loading {
		return
	}
	for _, r := range ix.pool.takeMoves() {
		ix.move(r)
	}
	ix.mem.tidy()
}

// move gives an entry or a node another slot, if it still lies in a slab that is
// being drained. If there is no memory for that, it stays until it is deleted.
func (ix *Index) move(old ref) {
	ix.tree.mu.Lock()
	defer ix.tree.mu.Unlock()
	if ix.tree.closed {
		return
	}
	// Nodes are freed under the tree's lock, but entries under their shard's.
	var h hash
	ix.pool.mu.Lock()
	k, leaving := ix.pool.leaving[old]
	if leaving && k.isEntry() {
		h = ix.hash(ix.pool.id(old))
	}
	ix.pool.mu.Unlock()
	switch {
	case leaving && k.isEntry():
		ix.moveEntry(h, old)
	case leaving:
		ix.tree.moveNode(k, old)
	}
}

// moveEntry needs the tree's lock.
func (ix *Index) moveEntry(h hash, old ref) {
	s := ix.shard(h)
	s.mu.Lock()
	defer s.mu.Unlock()
	group := s.table.groupOf(h, old)
	if group < 0 {
		return
	}
	e := ix.pool.entry(old)
	if e.is(locked) { // Its Writer and its waiters know it by its ref.
		s.stayers = append(s.stayers, old)
		return
	}
	r, err := ix.pool.clone(kind(len(e)), old)
	if err != nil {
		return
	}
	g := &s.table.groups[group]
	g.refs[g.slotOf(h, old)] = r
	if refs := s.backlog.refs(); e.is(unordered) {
		refs[slices.Index(refs, old)] = r
	} else {
		ix.tree.replace(old, r)
	}
	if c := e.copy(); c != nil {
		c.follow(old, r)
	}
	ix.pool.free(old)
}

// stayed reports, once, that r has missed a move because it was locked. It needs s.mu.
func (s *shard) stayed(r ref) bool {
	before := len(s.stayers)
	s.stayers = slices.DeleteFunc(s.stayers, func(stayer ref) bool { return stayer == r })
	return len(s.stayers) < before
}

// replace changes every mention of an entry to its clone. It needs t.mu.
func (t *tree) replace(old, clone ref) {
	id, c := t.pool.id(old), t.at(t.root, t.level)
	for level := t.level; level > 0; level-- {
		i := t.childFor(c, id)
		if c.keys[i] == old {
			c.keys[i] = clone
		}
		c = t.at(c.children[i], level-1)
	}
	c.keys[slices.Index(c.keys[:c.count], old)] = clone
}

// moveNode needs t.mu.
func (t *tree) moveNode(k kind, old ref) {
	r, err := t.pool.clone(k, old)
	if err != nil {
		return
	}
	least, link := t.pool.id(t.at(old, 0).keys[0]), &t.root
	for level := t.level; *link != old; level-- {
		c := t.at(*link, level)
		link = &c.children[t.childFor(c, least)]
	}
	*link = r
	t.pool.free(old)
}
