package index

import "encoding/binary"

const (
	// spareBytes of vacant slots are left alone, so that steady churn moves nothing.
	spareBytes = 256 << 10

	// drainChoices bounds the search for a slab with little to move.
	drainChoices = 16
)

// loose reports whether a class has more vacant slots than a new slab would bring.
// Draining any of its slabs then leaves it with fewer. It needs p.mu.
func (p *pool) loose(k kind) bool {
	if p.vacantBytes <= spareBytes {
		return false
	}
	most := p.mostUnits(k) * p.unit / k.size()
	return int(p.classes[k].vacant) >= most+most/4
}

// drain withdraws one of a class's slabs from use, and lists what it holds for
// moving. The slab is freed with its last slot, like any other. It needs p.mu.
func (p *pool) drain(k kind) {
	n := p.classes[k].roomy
	for other, left := n, drainChoices; other != 0 && left > 0; other, left = p.slab(other).next, left-1 {
		if p.slab(other).live < p.slab(n).live {
			n = other
		}
	}
	p.withdraw(n)
	s, first := p.slab(n), ref(n*slabSlots)
	s.draining = true

	var freed [slabSlots]bool
	for slot := s.freed; slot != noSlot; slot = binary.LittleEndian.Uint16(p.entry(first + ref(slot))) {
		freed[slot] = true
	}
	for slot := range ref(s.carved) {
		if !freed[slot] {
			p.leaving[first+slot] = k
			p.moves = append(p.moves, first+slot)
		}
	}
	p.anyMoves.Store(true)
}

// takeMoves returns the slots that have been listed since the last call.
func (p *pool) takeMoves() (moves []ref) {
	if !p.anyMoves.Load() {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	moves, p.moves = p.moves, nil
	p.anyMoves.Store(false)
	return moves
}

// clone returns a new slot with the contents of r.
func (p *pool) clone(k kind, r ref) (ref, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	clone, err := p.take(k)
	if err == nil {
		copy(p.entry(clone), p.entry(r))
	}
	return clone, err
}
