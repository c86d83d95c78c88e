package index

import "strings"

// A Writer is the sole right to change one id. It may be held for long and
// passed between goroutines, but is for one at a time. It must be unlocked
// exactly once, and not used afterwards.
type Writer struct {
	ix    *Index
	shard *shard
	ref   ref
}

func (w Writer) entry() entry { return w.ix.pool.entry(w.ref) }

// ID returns a copy of the id.
func (w Writer) ID() string { return strings.Clone(w.entry().id()) }

// AppendID appends the id to dst.
func (w Writer) AppendID(dst []byte) []byte { return append(dst, w.entry().id()...) }

// Block returns the id's block, if it has one. The block's Copy stays attached,
// and so valid, until this Writer detaches it or is unlocked.
func (w Writer) Block() (Block, bool) { return w.ix.read(w.shard, w.ref) }

// Set makes b the id's block, at one instant.
//
// If b.Copy is not the id's present copy, the index attaches it and takes a pin,
// and its pin on the present one passes to the caller, who must unpin it.
//
// Set can fail only for an absent id and for want of memory, and then changes
// nothing. It panics if a field is out of range or b.Copy belongs to another id.
func (w Writer) Set(b Block) error {
	mustFit(&b)
	e := w.entry()
	if b.Copy != nil && b.Copy.owner() != noRef && b.Copy.owner() != w.ref {
		panic("index: Set of a copy that is attached to another id")
	}
	var backlog int
	w.shard.mu.Lock()
	if !e.is(present) {
		if err := w.ix.postpone(w.shard, w.ref); err != nil {
			w.shard.mu.Unlock()
			return err
		}
		backlog = w.shard.backlog.count
	}
	w.replaceCopy(e.copy(), b.Copy)
	old := e.expiry()
	e.write(&b)
	if e.expiry() != old {
		w.expiryChanged(old)
	}
	w.shard.mu.Unlock()
	if backlog >= w.ix.pace.backlog {
		w.ix.orderSome(w.shard)
	}
	return nil
}

// Delete makes the id absent. The index's pin on the block's Copy, if it has
// one, passes to the caller, who must unpin it.
func (w Writer) Delete() {
	e := w.entry()
	w.shard.mu.Lock()
	if !e.is(present) {
		w.shard.mu.Unlock()
		return
	}
	inTree := !e.is(unordered)
	if !inTree {
		w.ix.forget(w.shard, w.ref)
	}
	w.replaceCopy(e.copy(), nil)
	old := e.expiry()
	e[atState] = locked
	if old != never {
		w.expiryChanged(old)
	}
	w.shard.mu.Unlock()
	if inTree {
		w.ix.tree.remove(w.ref)
	}
}

func (w Writer) replaceCopy(old, next *Copy) {
	if old == next {
		return
	}
	if old != nil {
		old.detach()
	}
	if next != nil {
		next.attach(w.shard.number, w.ref)
	}
}

// Unlock gives up the id, to whoever has waited longest.
func (w Writer) Unlock() {
	ix, s, e := w.ix, w.shard, w.entry()
	s.mu.Lock()
	if !e.is(locked) {
		s.mu.Unlock()
		panic("index: Unlock of an id that is not locked")
	}
	if s.wake(w.ref, nil) {
		s.mu.Unlock()
		return
	}
	e[atState] &^= locked
	s.writers--
	stayed, gone := s.stayed(w.ref), !e.is(present)
	if gone {
		t := &s.table
		t.remove(ix.hash(e.id()), w.ref)
		ix.pool.free(w.ref)
		if t.sparse() {
			_ = t.resize(ix, t.count+t.count/5) // without memory, the larger table will do
		}
	}
	closed := s.closed
	s.mu.Unlock()

	switch {
	case closed:
		_ = ix.letGo() // fails only on a bad address, and there is nobody to tell
	case gone:
		ix.compact()
	case stayed:
		ix.move(w.ref)
		ix.compact()
	default:
		ix.mem.tidy()
	}
}
