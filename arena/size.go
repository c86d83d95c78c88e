package arena

import (
	"math"
	"math/bits"
)

const (
	// The arena's page is the same on every host, and so are its size classes. The
	// kernel's page, the least that can be given back, is one or more of them.
	pageShift = 12
	pageSize  = 1 << pageShift

	minSize = 16

	// maxSize keeps a region's page numbers within 32 bits.
	maxSize = 1 << 42

	// classPages is the size, in pages, from which rounding to a page loses
	// no more than rounding to a class.
	classPages = 8

	// numClasses covers classPages pages.
	numClasses = 8*9 + 9
)

// Footprint returns the bytes that Alloc(n) takes, after rounding.
func Footprint(n int) int64 {
	switch {
	case n <= 0:
		return 0
	case n <= classPages*pageSize:
		_, size := classOf(n)
		return int64(size)
	case n > math.MaxInt-pageSize:
		return math.MaxInt64
	}
	return int64(pagesFor(n)) << pageShift
}

// classOf rounds n up to four significant bits, and to a multiple of 8.
func classOf(n int) (class, size int) {
	n = max(n, minSize) - 1
	shift := max(bits.Len(uint(n))-4, 3)
	steps := n>>shift + 1
	return 8*(shift-3) + steps, steps << shift
}

func pagesFor(n int) int { return (n + pageSize - 1) >> pageShift }

// roundUp rounds n up to a multiple of unit, a power of two.
func roundUp(n, unit int) int { return (n + unit - 1) &^ (unit - 1) }

// inSlab reports whether spans with the given footprint share slabs.
func inSlab(size int) bool { return size&(pageSize-1) != 0 }

// slabPages returns the fewest pages that size divides exactly: at most 15.
func slabPages(size int) int { return size >> bits.TrailingZeros(uint(size)) }
