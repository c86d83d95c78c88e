package arena

import (
	"encoding/binary"
	"math"

	"github.com/blockd/blockd/internal/invariants"
)

const (
	noSlab = math.MaxUint32
	noSlot = math.MaxUint16

	// linkBytes is the start of a freed slot, where it names the next one.
	linkBytes = 2
)

// A slab is a run of pages cut into slots of one class. It is known by its
// first page, whose record describes it; in the others only back is meaningful.
//
// A slab with room is on its region's list for the class. Slots are carved in
// order, so that opening a slab touches none of its pages, and freed ones are
// chained through their own first bytes, so that a span has no record at all.
type slab struct {
	next, prev uint32 // neighbours on the list
	freed      uint16 // the slot freed last, or noSlot
	carved     uint16 // slots handed out at least once
	vacant     uint16 // slots freed or not yet carved
	pages      uint8
	back       uint8 // pages from here back to the first
}

func (r *region) openSlab(class, size, page, pages int) {
	r.slabs[page] = slab{freed: noSlot, vacant: uint16(pages << pageShift / size), pages: uint8(pages)}
	for i := 1; i < pages; i++ {
		r.slabs[page+i].back = uint8(i)
	}
	r.link(class, page)
}

// takeSlot returns the offset of a slot in the class's first slab with room.
func (r *region) takeSlot(class, size int) int {
	page := int(r.partial[class])
	s := &r.slabs[page]
	s.vacant--
	if s.vacant == 0 {
		r.unlink(class, page)
	}
	if s.freed == noSlot {
		s.carved++
		return page<<pageShift + int(s.carved-1)*size
	}
	off := page<<pageShift + int(s.freed)*size
	if invariants.Enabled {
		r.checkSlot(off, size)
	}
	s.freed = binary.LittleEndian.Uint16(r.mem[off:])
	return off
}

// putSlot frees the slot at off. If that empties its slab, it returns the
// slab's pages for the caller to free.
func (r *region) putSlot(off, size int) (page, pages int) {
	class, _ := classOf(size)
	page = off >> pageShift
	page -= int(r.slabs[page].back)
	s := &r.slabs[page]

	binary.LittleEndian.PutUint16(r.mem[off:], s.freed)
	s.freed = uint16(uint32(off-page<<pageShift) / uint32(size))
	if invariants.Enabled {
		r.poisonSlot(off, size)
	}
	s.vacant++
	if s.vacant == 1 {
		r.link(class, page)
	}
	if (int(s.vacant)+1)*size <= int(s.pages)<<pageShift {
		return 0, 0 // some slot is still live
	}
	r.unlink(class, page)
	if invariants.Enabled {
		for i := range int(s.carved) {
			r.checkSlot(page<<pageShift+i*size, size)
		}
	}
	return page, int(s.pages)
}

func (r *region) link(class, page int) {
	s := &r.slabs[page]
	s.next, s.prev = r.partial[class], noSlab
	if s.next != noSlab {
		r.slabs[s.next].prev = uint32(page)
	}
	r.partial[class] = uint32(page)
}

func (r *region) unlink(class, page int) {
	s := &r.slabs[page]
	if s.next != noSlab {
		r.slabs[s.next].prev = s.prev
	}
	if s.prev != noSlab {
		r.slabs[s.prev].next = s.next
	} else {
		r.partial[class] = s.next
	}
}
