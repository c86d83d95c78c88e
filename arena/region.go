package arena

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/internal/invariants"
)

// A region is one reservation of address space, and the state of its pages.
// It is guarded by Arena.mu.
type region struct {
	mem     []byte  // whole chunks, aligned to a huge page
	base    uintptr // the address of mem
	mapping []byte  // what mem was cut from

	free runTree // pages that are warm or cold
	warm runTree // pages that are free and resident

	// grain is the number of pages in one of the kernel's, and idle has the warm pages
	// whose kernel page holds nothing. Where the grain is one, idle is warm itself.
	grain int
	idle  *runTree

	chunks []chunk
	huge   bool // whether cold chunks are to become huge pages

	slabs     []slab // one for each page
	slabTable []byte // the map behind slabs
	partial   [numClasses]uint32

	shadows []*shadow // one for each chunk, in checked builds only
}

// A chunk is the stretch of a region that one huge page can back.
type chunk struct {
	resident bitmap
	huge     bool // advised as a huge page, and so resident wholly or not at all
}

func chunksFor(pages int) int { return (pages + chunkPages - 1) / chunkPages }

func newRegion(chunks, grain int) (*region, error) {
	pages := chunks * chunkPages
	table, err := mapAnonymous(pages * slabBytes)
	if err != nil {
		return nil, err
	}
	mem, mapping, err := reserve(pages << pageShift)
	if err != nil {
		return nil, errors.Join(err, unix.Munmap(table))
	}
	r := &region{
		mem:       mem,
		base:      addressOf(mem),
		mapping:   mapping,
		free:      newRunTree(chunks),
		warm:      newRunTree(chunks),
		grain:     grain,
		chunks:    make([]chunk, chunks),
		slabs:     slabsIn(table),
		slabTable: table,
	}
	r.idle = &r.warm
	if grain > 1 {
		r.idle = new(newRunTree(chunks))
	}
	r.free.mark(0, pages, true)
	for class := range r.partial {
		r.partial[class] = noSlab
	}
	if invariants.Enabled {
		r.shadows = make([]*shadow, chunks)
	}
	return r, nil
}

func (r *region) unmap() error {
	return errors.Join(unreserve(r.mapping), unix.Munmap(r.slabTable))
}

func (r *region) pages(page, n int) []byte {
	return r.mem[page<<pageShift : (page+n)<<pageShift]
}

// claim returns the kernel pages that a free run touches and nothing else uses, as a
// run of pages.
func (r *region) claim(page, n int) (first, count int) {
	lo, hi := page&^(r.grain-1), roundUp(page+n, r.grain)
	first, end := lo, hi
	if !r.free.hasAll(lo, page) {
		first += r.grain
	}
	if !r.free.hasAll(page+n, hi) {
		end -= r.grain
	}
	return first, max(end-first, 0)
}

// use marks free pages as used, and returns how many pages become resident once
// they are touched.
func (r *region) use(page, n int) (added int) {
	first, count := r.claim(page, n)
	if r.grain > 1 {
		r.warm.mark(first, count, true)
		r.idle.mark(first, count, false)
	}
	for i, s := range stretches(first, count) {
		c := &r.chunks[i]
		if c.huge && c.resident.empty() {
			c.resident.set(stretch{0, chunkPages}, true)
			r.warm.mark(i*chunkPages, chunkPages, true)
			added += chunkPages
		} else {
			added += c.resident.set(s, true)
		}
	}
	r.free.mark(page, n, false)
	r.warm.mark(page, n, false)
	if invariants.Enabled {
		r.checkPages(page, n)
	}
	return added
}

// vacate marks used pages as warm, and returns how many pages become idle.
func (r *region) vacate(page, n int) int {
	r.free.mark(page, n, true)
	r.warm.mark(page, n, true)
	if invariants.Enabled {
		r.poisonPages(page, n)
	}
	first, count := r.claim(page, n)
	if r.grain > 1 {
		r.idle.mark(first, count, true)
	}
	return count
}

// release makes the last idle pages cold: whole kernel pages, no more than it takes
// to reach limit, and all in one chunk. It returns their number.
func (r *region) release(limit int) int {
	i, s := r.idle.last()
	s.lo = max(s.lo, s.hi-roundUp(limit, r.grain))
	page, n := i*chunkPages+s.lo, s.hi-s.lo
	c, whole := &r.chunks[i], r.pages(i*chunkPages, chunkPages)
	if invariants.Enabled {
		r.checkPages(page, n)
	}

	if c.huge && n < chunkPages {
		c.huge = false
		if !adviseHuge(whole, false) {
			// Advice on a part splits the map, and the kernel caps the pieces.
			// Advice on all of it joins them again.
			r.setHuge(false)
		}
	}
	discard(r.pages(page, n))
	c.resident.set(s, false)
	r.warm.mark(page, n, false)
	r.idle.mark(page, n, false)
	if r.huge && !c.huge && c.resident.empty() {
		c.huge = adviseHuge(whole, true)
	}
	return n
}

// setHuge turns huge pages on for the cold chunks, or off for all.
func (r *region) setHuge(on bool) {
	if r.huge == on {
		return
	}
	r.huge = on
	if !on {
		adviseHuge(r.mem, false)
		for i := range r.chunks {
			r.chunks[i].huge = false
		}
		return
	}
	for lo := 0; lo < len(r.chunks); lo++ {
		hi := lo
		for hi < len(r.chunks) && r.chunks[hi].resident.empty() {
			hi++
		}
		took := hi > lo && adviseHuge(r.pages(lo*chunkPages, (hi-lo)*chunkPages), true)
		for ; lo < hi; lo++ {
			r.chunks[lo].huge = took
		}
	}
}
