package index

import (
	"encoding/binary"
	"errors"
	"math"
	"sync/atomic"

	"github.com/blockd/blockd/arena"
	"github.com/blockd/blockd/internal/lockorder"
)

// A ref names a slot of the pool: a slab's number, then 11 bits of slot. Slab 0
// is never used, so that no slot is noRef.
type ref uint32

const (
	noRef ref = 0

	slabSlots  = 1 << 11 // enough for the shortest ids to fill a page of 64 KiB
	shelfSlabs = 1 << 12
	maxSlabs   = 1 << 21

	noSlot = math.MaxUint16
)

var errNoRefs = errors.New("index: too many ids")

// A kind is what a slab holds: leaves, branches, or else entries of that many bytes.
type kind uint16

const (
	leaves kind = iota
	branches
)

func (k kind) isEntry() bool { return k > branches }

func (k kind) size() int {
	switch k {
	case leaves:
		return leafBytes
	case branches:
		return branchBytes
	}
	return int(k)
}

// A pool allocates entries and tree nodes. Each slab holds slots of one exact
// size, so nothing is lost to rounding and a ref tells its own length.
type pool struct {
	mem  *memory
	unit int // the kernel's page; a slab shares none, so all of it can be given back

	// A shelf is added before any ref into it is handed out and stays until
	// release, so whoever holds a ref may follow it without the lock.
	shelves [maxSlabs / shelfSlabs]*shelf

	anyMoves atomic.Bool
	_        [64]byte // Calls that take no lock load the fields above.

	mu          lockorder.Mutex
	vacantBytes int                        // in all classes
	classes     [atID + MaxIDLen + 1]class // by kind
	shelfSpans  []arena.Span
	slabs       uint32 // the highest number used so far
	retired     uint32 // unused numbers, chained through slab.next

	leaving map[ref]kind // the live slots of the slabs that are being drained
	moves   []ref        // those that nobody has set out to move yet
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
	kind       kind
	draining   bool
}

type class struct {
	roomy  uint32 // the first slab with room
	live   uint32
	vacant uint32 // slots in the slabs with room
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

// prefetchNodes is prefetch for the hints and keys of nodes.
//
//go:noinline
func prefetchNodes(p *pool, nodes []ref) (sum byte) {
	for _, r := range nodes {
		addr, _ := p.locate(r)
		b := pointerTo[[leafBytes]byte](addr)
		sum += b[0] + b[64] + b[128] + b[192] + b[256] + b[320] + b[384] + b[448]
	}
	return sum
}

func (p *pool) slab(n uint32) *slab { return &p.shelves[n/shelfSlabs].slabs[n%shelfSlabs] }

// newEntry returns an entry for an id, in no state. It is written under the lock,
// so that the id of every live entry may be read there.
func (p *pool) newEntry(id string) (ref, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r, err := p.take(kind(atID + len(id)))
	if err == nil {
		e := p.entry(r)
		e[atState] = 0
		copy(e[atID:], id)
	}
	return r, err
}

// newNode returns a leaf or a branch with undefined contents.
func (p *pool) newNode(k kind) (ref, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.take(k)
}

// take returns a slot, which is as aligned as its size. It needs p.mu.
func (p *pool) take(k kind) (ref, error) {
	c := &p.classes[k]
	if c.roomy == 0 {
		if err := p.openSlab(k); err != nil {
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
	p.addVacant(k, -1)
	if s.live == s.slots {
		p.withdraw(n)
	}
	return r, nil
}

// free may list slots for moving, so the caller must go on to [Index.compact].
func (p *pool) free(r ref) {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := uint32(r / slabSlots)
	s := p.slab(n)
	if s.live == s.slots {
		p.offer(n)
	}
	p.classes[s.kind].live--
	s.live--
	if s.draining {
		delete(p.leaving, r)
	} else {
		binary.LittleEndian.PutUint16(p.entry(r), s.freed)
		s.freed = uint16(r % slabSlots)
		p.addVacant(s.kind, 1)
	}
	switch {
	case s.live == 0:
		p.closeSlab(n)
	case !s.draining && p.loose(s.kind):
		p.drain(s.kind)
	}
}

func (p *pool) addVacant(k kind, slots int) {
	p.classes[k].vacant += uint32(slots)
	p.vacantBytes += slots * k.size()
}

// mostUnits bounds the size of a class's next slab. Small slabs lose much in their
// tails, and a large one while it is part full; the root of the count balances the two.
func (p *pool) mostUnits(k kind) int {
	slots := min(int(math.Sqrt(float64(p.classes[k].live))), slabSlots)
	return max(slots*k.size()/p.unit, (k.size()+p.unit-1)/p.unit)
}

func (p *pool) openSlab(k kind) error {
	size, bytes := k.size(), p.mostUnits(k)*p.unit
	for other, least := bytes, bytes/2; other > least; other -= p.unit {
		if other%size < bytes%size && other >= size { // a shorter tail
			bytes = other
		}
	}
	span, err := p.mem.alloc(bytes)
	if err != nil {
		return err
	}
	n, err := p.number()
	if err != nil {
		p.mem.free(span)
		return err
	}
	p.shelves[n/shelfSlabs].places[n%shelfSlabs] = uint64(addressOf(&span.Bytes()[0]))<<16 | uint64(size)
	*p.slab(n) = slab{span: span, slots: uint16(min(bytes/size, slabSlots)), freed: noSlot, kind: k}
	p.offer(n)
	return nil
}

func (p *pool) closeSlab(n uint32) {
	s := p.slab(n)
	if !s.draining {
		p.withdraw(n)
	}
	p.mem.free(s.span)
	*s = slab{next: p.retired}
	p.retired = n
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

// offer puts a slab on its class's list of those with room.
func (p *pool) offer(n uint32) {
	s := p.slab(n)
	c := &p.classes[s.kind]
	p.addVacant(s.kind, int(s.slots-s.live))
	s.next, s.prev = c.roomy, 0
	if s.next != 0 {
		p.slab(s.next).prev = n
	}
	c.roomy = n
}

// withdraw undoes offer.
func (p *pool) withdraw(n uint32) {
	s := p.slab(n)
	c := &p.classes[s.kind]
	p.addVacant(s.kind, -int(s.slots-s.live))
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
