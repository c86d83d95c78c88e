package arena

import (
	"iter"
	"math/bits"
)

const (
	hugePageSize = 2 << 20
	chunkPages   = hugePageSize / pageSize
)

// A bitmap has a bit for each page of a chunk.
type bitmap [chunkPages / 64]uint64

// A stretch is the pages of a chunk from lo up to, but not including, hi.
type stretch struct{ lo, hi int }

// stretches cuts a run of a region's pages at the borders of chunks, and yields
// each piece with its chunk's number.
func stretches(page, n int) iter.Seq2[int, stretch] {
	return func(yield func(int, stretch) bool) {
		for i := page / chunkPages; i*chunkPages < page+n; i++ {
			lo := page - i*chunkPages
			if !yield(i, stretch{max(lo, 0), min(lo+n, chunkPages)}) {
				return
			}
		}
	}
}

func (b *bitmap) empty() bool { return *b == bitmap{} }

func (b *bitmap) has(i int) bool { return b[i/64]>>(i%64)&1 != 0 }

// set sets or clears a stretch of bits, and returns how many changed.
func (b *bitmap) set(s stretch, on bool) (changed int) {
	for lo := uint(s.lo); lo < uint(s.hi); lo = (lo | 63) + 1 {
		mask := ^uint64(0) >> (64 - min(uint(s.hi)-lo, 64)) << (lo % 64)
		w := &b[lo/64]
		if on {
			mask &^= *w
		} else {
			mask &= *w
		}
		*w ^= mask
		changed += bits.OnesCount64(mask)
	}
	return changed
}

// summarize measures the runs of set bits.
func (b *bitmap) summarize() summary {
	head, longest, run := -1, 0, 0
	for _, w := range b {
		if w == ^uint64(0) {
			run += 64
			continue
		}
		run += bits.TrailingZeros64(^w)
		if head < 0 {
			head = run
		}
		longest = max(longest, run)
		run = bits.LeadingZeros64(^w)
		// Runs that touch neither end of the word.
		for w &= (w + 1) & (^uint64(0) >> run); w != 0; w &= w + 1 {
			w >>= bits.TrailingZeros64(w)
			longest = max(longest, bits.TrailingZeros64(^w))
		}
	}
	if head < 0 {
		head = run
	}
	return summary{uint32(head), uint32(max(longest, run)), uint32(run)}
}

// find returns the start of the first run of n set bits, which must exist.
func (b *bitmap) find(n int) int {
	run := 0 // set bits that end where the current word begins
	for i, w := range b {
		if run+bits.TrailingZeros64(^w) >= n {
			return i*64 - run
		}
		if w == ^uint64(0) {
			run += 64
			continue
		}
		run = bits.LeadingZeros64(^w)
		// Each step leaves set only the bits that start a run of length have.
		for have := 1; have < n && w != 0; {
			step := min(have, n-have)
			w &= w >> step
			have += step
		}
		if w != 0 {
			return i*64 + bits.TrailingZeros64(w)
		}
	}
	panic("arena: a chunk lacks the run that its summary promises")
}

// last returns the last run of set bits, which must exist.
func (b *bitmap) last() stretch {
	i := len(b) - 1
	for b[i] == 0 {
		i--
	}
	hi := i*64 + bits.Len64(b[i])
	lo := hi - 1
	for lo > 0 && b.has(lo-1) {
		lo--
	}
	return stretch{lo, hi}
}
