package index

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/blockd/blockd/arena"
	"github.com/blockd/blockd/internal/lockorder"
)

// A ref names a slot of the pool: a slab's number, then 8 bits of slot. Slab 0
// is never used, so that no slot is noRef.
type ref uint32

const (
	noRef ref = 0

	slabSlots  = 1 << 8
	shelfSlabs = 1 << 12
	maxSlabs   = 1 << 24

	// slabUnit divides the size of every slab, so the arena packs them tightly.
	slabUnit = 4 << 10

	noSlot = math.MaxUint16
)

var errNoRefs = errors.New("index: too many ids")

// A pool allocates entries and tree nodes. Each slab holds slots of one exact
// size, so nothing is lost to rounding and a ref tells its own length.
type pool struct {
	mem *memory

	// A shelf is added before any ref into it is handed out and stays until
	// release, so whoever holds a ref may follow it without the lock.
	shelves [maxSlabs / shelfSlabs]*shelf

	mu         lockorder.Mutex
	classes    [atID + MaxIDLen + 1]class // by slot size
	shelfSpans []arena.Span
	slabs      uint32 // the highest number used so far
	retired    uint32 // unused numbers, chained through slab.next
}

// A shelf describes a range of slab numbers.
type shelf struct {
	// places has each slab's address above its 16-bit slot size. It is apart
	// from the rest because every lookup reads it and it seldom changes.
	places [shelfSlabs]uint64
	slabs  [shelfSlabs]slab
}

type slab struct {
	span       arena.Span
	next, prev uint32 // neighbours among the class's slabs with room
	slots      uint16
	live       uint16
	carved     uint16 // slots handed out at least once
	freed      uint16 // the slot freed last, which names the one before; or noSlot
}

type class struct {
	roomy uint32 // the first slab with room
	live  uint32
}

func (p *pool) locate(r ref) (addr uintptr, size int) {
	n := r / slabSlots
	place := p.shelves[n/shelfSlabs].places[n%shelfSlabs]
	size = int(uint16(place))
	return uintptr(place>>16) + uintptr(int(r%slabSlots)*size), size
}

func (p *pool) entry(r ref) entry { return bytesAt(p.locate(r)) }

func (p *pool) id(r ref) string {
	addr, size := p.locate(r)
	return stringOf(bytesAt(addr+atID, size-atID))
}

// prefetch loads the start of each id, so that the cache misses overlap instead
// of following one another. The result only keeps the loads from being dropped.
//
//go:noinline
func prefetch[R ref | pair](p *pool, refs []R) (sum byte) {
	for _, r := range refs {
		addr, _ := p.locate(ref(r))
		sum += *pointerTo[byte](addr + atID)
	}
	return sum
}

func (p *pool) slab(n uint32) *slab { return &p.shelves[n/shelfSlabs].slabs[n%shelfSlabs] }

// alloc returns a slot with undefined contents. It is as aligned as its size.
func (p *pool) alloc(size int) (ref, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := &p.classes[size]
	if c.roomy == 0 {
		if err := p.openSlab(c, size); err != nil {
			return noRef, err
		}
	}
	n := c.roomy
	s := p.slab(n)
	r := ref(n * slabSlots)
	if s.freed == noSlot {
		r += ref(s.carved)
		s.carved++
	} else {
		r += ref(s.freed)
		s.freed = binary.LittleEndian.Uint16(p.entry(r))
	}
	c.live++
	s.live++
	if s.live == s.slots {
		p.unlink(c, n)
	}
	return r, nil
}

func (p *pool) free(r ref) {
	p.mu.Lock()
	defer p.mu.Unlock()
	slot, n := p.entry(r), uint32(r/slabSlots)
	c, s := &p.classes[len(slot)], p.slab(n)
	binary.LittleEndian.PutUint16(slot, s.freed)
	s.freed = uint16(r % slabSlots)
	if s.live == s.slots {
		p.link(c, n)
	}
	c.live--
	s.live--
	if s.live == 0 {
		p.unlink(c, n)
		p.mem.free(s.span)
		*s = slab{next: p.retired}
		p.retired = n
	}
}

func (p *pool) openSlab(c *class, size int) error {
	// Slabs grow with their class, so that a rare length of id costs little.
	slots := min(int(c.live)/16, slabSlots)
	units := max(slots*size/slabUnit, (size+slabUnit-1)/slabUnit)
	span, err := p.mem.alloc(units * slabUnit)
	if err != nil {
		return err
	}
	n, err := p.number()
	if err != nil {
		p.mem.free(span)
		return err
	}
	p.shelves[n/shelfSlabs].places[n%shelfSlabs] = uint64(addressOf(&span.Bytes()[0]))<<16 | uint64(size)
	*p.slab(n) = slab{span: span, slots: uint16(span.Len() / size), freed: noSlot}
	p.link(c, n)
	return nil
}

// number returns an unused slab number.
func (p *pool) number() (uint32, error) {
	if n := p.retired; n != 0 {
		p.retired = p.slab(n).next
		return n, nil
	}
	n := p.slabs + 1
	if n == maxSlabs {
		return 0, errNoRefs
	}
	if sh := &p.shelves[n/shelfSlabs]; *sh == nil {
		span, err := p.mem.alloc(shelfBytes)
		if err != nil {
			return 0, err
		}
		p.shelfSpans = append(p.shelfSpans, span)
		*sh = pointerTo[shelf](addressOf(&span.Bytes()[0]))
	}
	p.slabs = n
	return n, nil
}

func (p *pool) link(c *class, n uint32) {
	s := p.slab(n)
	s.next, s.prev = c.roomy, 0
	if s.next != 0 {
		p.slab(s.next).prev = n
	}
	c.roomy = n
}

func (p *pool) unlink(c *class, n uint32) {
	s := p.slab(n)
	if s.next != 0 {
		p.slab(s.next).prev = s.prev
	}
	if s.prev != 0 {
		p.slab(s.prev).next = s.next
	} else {
		c.roomy = s.next
	}
}

// release frees every slab, whatever it holds.
func (p *pool) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for ; p.slabs > 0; p.slabs-- {
		p.mem.Free(p.slab(p.slabs).span)
	}
	clear(p.shelves[:])
	for _, span := range p.shelfSpans {
		p.mem.Free(span)
	}
}

// released reports whether refs are no longer to be followed. It needs p.mu.
func (p *pool) released() bool { return p.shelves[0] == nil }
