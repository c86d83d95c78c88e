package index

import (
	"encoding/binary"
	"math/bits"

	"github.com/blockd/blockd/arena"
)

const (
	groupSlots = 12

	// A table grows by a third when its groups average maxLoad refs, which
	// keeps it under 10 bytes for each.
	maxLoad = 10

	// A table with fewer refs doubles instead, which halves the work of growing.
	smallTable = 512
)

// A hash is an id's. Its lowest byte picks the shard, the next makes the tag,
// and its highest bits pick the group.
type hash uint64

// tag is never zero, which marks an empty slot.
func (h hash) tag() uint8 { return uint8(h>>8) | 0x80 }

// A group is one cache line of a table.
type group struct {
	tags [groupSlots]uint8

	// passed counts the refs that found this group full and lie further on. A
	// search ends where it is zero, so a removal needs no tombstone.
	passed uint32

	refs [groupSlots]ref
}

// match returns a bit for each slot with the given tag.
func (g *group) match(tag uint8) uint {
	want := uint64(tag) * 0x0101010101010101
	low, high := binary.LittleEndian.Uint64(g.tags[:]), binary.LittleEndian.Uint64(g.tags[4:])
	return zeroBytes(low^want) | zeroBytes(high^want)<<4
}

// zeroBytes returns a bit for each byte of w that is zero.
func zeroBytes(w uint64) uint {
	const low7 = 0x7f7f7f7f7f7f7f7f
	return uint(^(w&low7 + low7 | w | low7) * 0x0002040810204081 >> 56)
}

// A table is an open-addressing hash set of refs, probed a group at a time.
type table struct {
	groups []group
	span   arena.Span
	count  int

	expiries expiries
	resizes  uint32
}

func (t *table) home(h hash) int {
	i, _ := bits.Mul64(uint64(h), uint64(len(t.groups)))
	return int(i)
}

func (t *table) after(i int) int {
	if i+1 == len(t.groups) {
		return 0
	}
	return i + 1
}

// find returns id's ref and entry, or noRef and nil.
func (t *table) find(p *pool, h hash, id string) (ref, entry) {
	for i, left := t.home(h), len(t.groups); left > 0; i, left = t.after(i), left-1 {
		g := &t.groups[i]
		for m := g.match(h.tag()); m != 0; m &= m - 1 {
			r := g.refs[bits.TrailingZeros(m)]
			if e := p.entry(r); e.id() == id {
				return r, e
			}
		}
		if g.passed == 0 {
			break
		}
	}
	return noRef, nil
}

// slotOf returns r's slot in g, or -1.
func (g *group) slotOf(h hash, r ref) int {
	for m := g.match(h.tag()); m != 0; m &= m - 1 {
		if slot := bits.TrailingZeros(m); g.refs[slot] == r {
			return slot
		}
	}
	return -1
}

// groupOf returns the group that holds r, or -1. It does not follow r, which may be stale.
func (t *table) groupOf(h hash, r ref) int {
	for i, left := t.home(h), len(t.groups); left > 0; i, left = t.after(i), left-1 {
		if t.groups[i].slotOf(h, r) >= 0 {
			return i
		}
		if t.groups[i].passed == 0 {
			break
		}
	}
	return -1
}

func (t *table) full() bool { return t.count >= len(t.groups)*maxLoad }

// grown returns the room that a full table is to have next.
func (t *table) grown() int {
	if t.count < smallTable {
		return 2 * t.count
	}
	return t.count + t.count/3
}

// sparse reports whether removals have left the table with 10 bytes for each ref.
func (t *table) sparse() bool { return len(t.groups) > 4 && 10*t.count < len(t.groups)*groupBytes }

// insert adds r to a table that is not full, and returns its group.
func (t *table) insert(h hash, r ref) int {
	t.count++
	for i := t.home(h); ; i = t.after(i) {
		g := &t.groups[i]
		if m := g.match(0); m != 0 {
			slot := bits.TrailingZeros(m)
			g.tags[slot], g.refs[slot] = h.tag(), r
			return i
		}
		g.passed++
	}
}

// remove takes out r, which is in the table.
func (t *table) remove(h hash, r ref) {
	t.count--
	for i := t.home(h); ; i = t.after(i) {
		g := &t.groups[i]
		if slot := g.slotOf(h, r); slot >= 0 {
			g.tags[slot] = 0
			return
		}
		g.passed--
	}
}

// resize moves the refs to a table with room for n. On failure nothing changes.
func (t *table) resize(ix *Index, n int) error {
	span, err := ix.mem.alloc(int(arena.Footprint((n/maxLoad + 1) * groupBytes)))
	if err != nil {
		return err
	}
	clear(span.Bytes())
	old := *t
	*t = table{groups: sliceIn[group](span.Bytes()), span: span, resizes: old.resizes + 1}
	for refs := range old.batches {
		prefetch(&ix.pool, refs)
		for _, r := range refs {
			e := ix.pool.entry(r)
			group := t.insert(ix.hash(e.id()), r)
			if old.expiries.minTree != nil && e.expiry() != never {
				t.noteExpiry(ix, group, never, e.expiry())
			}
		}
	}
	old.free(&ix.mem)
	return nil
}

func (t *table) free(mem *memory) {
	mem.free(t.span)
	mem.free(t.expiries.span)
}

// batches yields all refs, a group at a time.
func (t *table) batches(yield func([]ref) bool) {
	var batch [groupSlots]ref
	for i := range t.groups {
		g, refs := &t.groups[i], batch[:0]
		for slot, tag := range g.tags {
			if tag != 0 {
				refs = append(refs, g.refs[slot])
			}
		}
		if !yield(refs) {
			return
		}
	}
}
