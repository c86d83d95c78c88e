package arena

import (
	"errors"
	"fmt"
	"math"

	"github.com/blockd/blockd/internal/invariants"
	"github.com/blockd/blockd/internal/kernelpage"
	"github.com/blockd/blockd/internal/lockorder"
)

// ErrFull means that an allocation would take [Stats.InUse] past the limit.
var ErrFull = errors.New("arena is full")

var errClosed = errors.New("arena is closed")

// minHugeLimit is the smallest limit under which huge pages are used. Below it,
// one of them is too large a share of the whole.
const minHugeLimit = 16 << 20

// Options configure an arena. The zero value has no limit and no huge pages.
type Options struct {
	// Limit bounds the arena's resident bytes. Zero means no limit.
	Limit int64

	// HugePages asks for transparent huge pages, which fill several times
	// faster. They are used on Linux, while the limit is 16 MiB or more.
	HugePages bool
}

// Stats are an arena's sizes in bytes. Allocated ≤ InUse ≤ Resident.
type Stats struct {
	Allocated int64 // the footprints of all live spans
	InUse     int64 // the kernel's pages that hold part of a span or of a slab
	Resident  int64 // pages that the kernel may be backing, used or not
}

// An Arena is a manually managed heap. It must be closed to free its maps.
type Arena struct {
	hugePages bool
	grain     int // pages in one of the kernel's

	mu      lockorder.Mutex
	stats   Stats // beside the lock, with which it goes from core to core
	spares  []sparePage
	regions []*region
	limit   int64 // math.MaxInt64 for none
	closed  bool
}

// New reserves address space for an arena. No page is resident yet.
func New(opts Options) (*Arena, error) {
	if opts.Limit < 0 {
		return nil, fmt.Errorf("arena: limit %d is negative", opts.Limit)
	}
	a := &Arena{grain: kernelpage.Size / pageSize, limit: orUnlimited(opts.Limit)}
	a.hugePages = opts.HugePages && a.grain == 1
	if _, err := a.grow(1, firstRegionBytes(opts.Limit)); err != nil {
		return nil, err
	}
	return a, nil
}

func orUnlimited(limit int64) int64 {
	if limit == 0 {
		return math.MaxInt64
	}
	return limit
}

// Alloc returns n bytes with undefined contents, aligned to 8 bytes at least, to
// 64 if n is 512 or more, and to n if that is a power of two no larger than the
// kernel's page. It never waits for memory: it fails with [ErrFull], or with
// another error if the arena is closed or the kernel refuses a map. Alloc(0)
// returns the zero Span.
func (a *Arena) Alloc(n int) (Span, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.alloc(n)
}

// AllocPair is [Arena.Alloc] for both of two sizes or for neither, at less cost than two calls.
func (a *Arena) AllocPair(m, n int) (first, second Span, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if first, err = a.alloc(m); err != nil {
		return Span{}, Span{}, err
	}
	if second, err = a.alloc(n); err != nil {
		a.free(first)
		return Span{}, Span{}, err
	}
	return first, second, nil
}

func (a *Arena) alloc(n int) (Span, error) {
	size := Footprint(n)
	switch {
	case n < 0:
		return Span{}, fmt.Errorf("arena: size %d is negative", n)
	case a.closed:
		return Span{}, errClosed
	case n == 0:
		return Span{}, nil
	case size > a.limit:
		return Span{}, ErrFull
	case size > maxSize:
		return Span{}, fmt.Errorf("arena: size %d is over the maximum of %d", n, maxSize)
	}
	r, off, err := a.take(int(size))
	if err != nil {
		return Span{}, err
	}
	if invariants.Enabled {
		r.markLive(off)
	}
	a.stats.Allocated += size
	return Span{addr: r.base + uintptr(off), len: n}, nil
}

// take finds room for a footprint, and returns its region and offset.
func (a *Arena) take(size int) (*region, int, error) {
	if !inSlab(size) {
		r, page, err := a.takePages(size >> pageShift)
		return r, page << pageShift, err
	}
	class, _ := classOf(size)
	for _, r := range a.regions {
		if r.partial[class] != noSlab {
			return r, r.takeSlot(class, size), nil
		}
	}
	pages := slabPages(size)
	r, page, err := a.takePages(pages)
	if errors.Is(err, ErrFull) {
		pages = pagesFor(size) // a slab with a wasted tail is better than none
		r, page, err = a.takePages(pages)
	}
	if err != nil {
		return nil, 0, err
	}
	r.openSlab(class, size, page, pages)
	return r, r.takeSlot(class, size), nil
}

// Free takes back a span that this arena handed out. Nobody may use its bytes
// afterwards. Freeing the zero Span does nothing.
func (a *Arena) Free(s Span) {
	if s.len == 0 {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.free(s)
}

// FreeAll is [Arena.Free] for many spans, at less cost for each. Other calls wait
// until it is done.
func (a *Arena) FreeAll(spans []Span) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range spans {
		a.free(s)
	}
}

func (a *Arena) free(s Span) {
	if s.len == 0 {
		return
	}
	size := int(Footprint(s.len))
	r := a.regionOf(s)
	off := int(s.addr - r.base)
	if invariants.Enabled {
		r.markFreed(off, size)
	}
	page, pages := off>>pageShift, size>>pageShift
	if inSlab(size) {
		page, pages = r.putSlot(off, size)
	}
	a.stats.Allocated -= int64(size)
	if pages > 0 {
		a.putPages(r, page, pages)
	}
	if a.closed && a.stats.Allocated == 0 {
		_ = a.unmap() // fails only on a bad address, and there is nobody to tell
	}
}

func (a *Arena) regionOf(s Span) *region {
	for _, r := range a.regions {
		if s.addr-r.base < uintptr(len(r.mem)) {
			return r
		}
	}
	panic(fmt.Sprintf("arena: free of %d bytes at %#x, which this arena does not hold", s.len, s.addr))
}

// SetLimit moves the limit; zero removes it. Free pages above a lowered limit go
// back to the kernel at once, and used ones as they are freed.
func (a *Arena) SetLimit(limit int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return
	}
	a.limit = orUnlimited(limit)
	for _, r := range a.regions {
		r.setHuge(a.wantsHuge())
	}
	a.shrinkTo(a.limit)
}

func (a *Arena) wantsHuge() bool { return a.hugePages && a.limit >= minHugeLimit }

// Trim gives free pages back to the kernel.
func (a *Arena) Trim() {
	// Unlocking between steps keeps other callers moving. Counting the steps
	// beforehand keeps them from making the work endless.
	const step = 4 << 20
	s := a.Stats()
	for left := s.Resident - s.InUse; left > 0; left -= step {
		a.mu.Lock()
		a.shrinkTo(a.stats.Resident - step)
		a.mu.Unlock()
	}
}

// Stats returns the arena's sizes at one instant.
func (a *Arena) Stats() Stats {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.stats
}

// Close makes every later Alloc fail and gives back the free pages. Live spans
// stay valid, and freeing the last of them unmaps the arena. Closing twice is
// harmless.
func (a *Arena) Close() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed = true
	if a.stats.Allocated == 0 {
		return a.unmap()
	}
	a.shrinkTo(0)
	return nil
}

func (a *Arena) unmap() error {
	var err error
	for _, r := range a.regions {
		err = errors.Join(err, r.unmap())
	}
	a.regions, a.spares, a.stats = nil, nil, Stats{}
	return err
}
