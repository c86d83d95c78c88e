package shuffle

import (
	"math/bits"
	"slices"
)

// An entry stands for one record of a batch while it is sorted. From the top, it
// holds five bytes of the key, how many of those the key really has, and the
// record's offset. So entries compare as integers, without touching the records,
// and equal keys stay in the order of their offsets.
type entry uint64

const (
	offsetBits  = 20
	lengthBits  = 4
	cachedBytes = 5
	// continues is the length of a key that goes on past the cached bytes.
	continues = cachedBytes + 1

	// radixFrom is the number of entries from which counting beats comparing.
	radixFrom = 96
)

const _ = uint(1<<offsetBits - maxUnit) // every offset in a batch fits

func newEntry(prefix uint64, length, offset int) entry {
	cached := prefix >> (lengthBits + offsetBits)
	return entry((cached<<lengthBits|uint64(min(length, continues)))<<offsetBits | uint64(offset))
}

func (e entry) offset() int     { return int(e & (1<<offsetBits - 1)) }
func (e entry) continues() bool { return e>>offsetBits&(1<<lengthBits-1) == continues }

func (e entry) keyIn(data []byte) []byte { return parseRecord(data, e.offset()).keyIn(data) }

// listEntries returns an entry for each record, and room for as many again.
// Scratch must have two entries for each record.
func listEntries(records []byte, scratch []entry) (entries, spare []entry) {
	n := 0
	for at := 0; at < len(records); n++ {
		b, short := parseShort(records, at)
		if !short {
			b = parseRecord(records, at)
		}
		scratch[n], at = entry(at), b.end
	}
	return scratch[:n], scratch[n:]
}

// gather appends the records of src to dst in the order of their entries, and
// also returns where the last of them is.
func gather(dst, src []byte, entries []entry) (records []byte, lastAt int) {
	for _, e := range entries {
		b, short := parseShort(src, e.offset())
		if !short {
			b = parseRecord(src, e.offset())
		}
		lastAt = len(dst)
		dst = appendAt(dst, src, e.offset(), b.end)
	}
	return dst, lastAt
}

// sharedBeyond returns how many bytes after the first depth the keys of some entries have in common.
func sharedBeyond(data []byte, entries []entry, depth int) int {
	first := parseRecord(data, entries[0].offset())
	shared := first.keyIn(data)[depth:]
	i := 1
	for ; i < len(entries) && len(shared) > 8; i++ {
		shared = shared[:sharedLen(shared, entries[i].keyIn(data)[depth:])]
	}
	n, prefix := len(shared), prefixAt(data, first.key+depth, first.value)
	for ; i < len(entries) && n > 0; i++ {
		b, short := parseShort(data, entries[i].offset())
		if !short {
			b = parseRecord(data, entries[i].offset())
		}
		n = min(n, b.value-b.key-depth, bits.LeadingZeros64(prefix^prefixAt(data, b.key+depth, b.value))/8)
	}
	return n
}

// sortEntries sorts entries that are in the order of their offsets and whose
// keys agree in the first depth bytes.
func sortEntries(data []byte, entries, spare []entry, depth int) {
	depth += sharedBeyond(data, entries, depth)
	for i, e := range entries {
		b, short := parseShort(data, e.offset())
		if !short {
			b = parseRecord(data, e.offset())
		}
		entries[i] = newEntry(prefixAt(data, b.key+depth, b.value), b.value-b.key-depth, e.offset())
	}
	if len(entries) < radixFrom {
		slices.Sort(entries)
	} else if !slices.IsSorted(entries) {
		radixSort(entries, spare[:len(entries)])
	}
	for i := 0; i < len(entries); {
		tied := i + 1
		for tied < len(entries) && (entries[tied]^entries[i])>>offsetBits == 0 {
			tied++
		}
		if tied-i > 1 && entries[i].continues() {
			sortEntries(data, entries[i:tied], spare, depth+cachedBytes)
		}
		i = tied
	}
}

// radixSort is a stable sort on all but the offsets, last byte first. It passes
// over any byte that is the same in all entries.
func radixSort(entries, spare []entry) {
	var differ entry
	for _, e := range entries {
		differ |= e ^ entries[0]
	}
	from, to := entries, spare
	for shift, mask := uint(offsetBits), entry(1<<lengthBits-1); shift < 64; mask = 0xff {
		if differ>>shift&mask != 0 {
			scatter(to, from, shift, uint8(mask))
			from, to = to, from
		}
		shift = (shift + 8) &^ 7
	}
	if &from[0] != &entries[0] {
		copy(entries, from)
	}
}

func scatter(to, from []entry, shift uint, mask uint8) {
	shift &= 63
	var next [256]uint32
	for _, e := range from {
		next[uint8(e>>shift)&mask]++
	}
	var sum uint32
	for digit, count := range &next {
		next[digit] = sum
		sum += count
	}
	for _, e := range from {
		digit := uint8(e>>shift) & mask
		to[next[digit]] = e
		next[digit]++
	}
}
