package shuffle

import (
	"hash/maphash"
	"math"
	"math/bits"

	"github.com/blockd/blockd"
)

// A table folds records by key. Its groups lie in pages, which become batches where they are.
//
// A group is three numbers of 16 bits, its key, and room for its sum. The numbers are the
// lengths of the key, of the sum and of the room. A sum that outgrows its room moves to a new
// group with twice as much, and leaves the old one dead.
type table struct {
	pages []batch
	index *blockd.Buffer
	slots []slot // in index, found by linear probing
	seed  maphash.Seed

	groups int
	folded int // records that found their key
	// homeless is a record on the heap, for whose grown sum there has been no room.
	homeless []byte
}

// A slot has the upper half of a key's hash, which is never zero, above its group's page and offset.
type slot uint64

func (s slot) tag() slot { return s &^ math.MaxUint32 }

const (
	groupHeader = 6
	dead        = math.MaxUint16 // as the length of a sum
	// maxFolded bounds a group's key and sum together.
	maxFolded = minUnit / 4
	maxPages  = 1 << (32 - offsetBits)
	minSlots  = 1 << 10
	slotSize  = 8

	// A table with more than cachedSlots looks for the keys of atOnce records together.
	cachedSlots = 16 << 10
	atOnce      = 64
)

// A lack is what keeps a table from taking the next record.
type lack int

const (
	lacksNothing lack = iota
	lacksPage
	lacksSlots
	tooLargeToFold
)

func (t *table) memory() int64 { return batchMemory(t.pages) + int64(len(t.slots))*slotSize }

// fold takes records until it lacks something, and returns the rest.
func (t *table) fold(records []byte, combine CombineFunc) (rest []byte, _ lack) {
	if t.slots == nil {
		return records, lacksSlots
	}
	if t.homeless != nil {
		rec := parseRecord(t.homeless, 0).recordIn(t.homeless)
		if lacks := t.add(t.tag(rec.Key), rec.Key, rec.Value, combine); lacks != lacksNothing {
			return records, lacks
		}
		t.homeless = nil
	}
	var parsed [atOnce]bounds
	var tags [atOnce]slot
	for at := 0; at < len(records); {
		n := 0
		for next := at; n < atOnce && next < len(records); n++ {
			b, short := parseShort(records, next)
			if !short {
				b = parseRecord(records, next)
			}
			parsed[n], tags[n], next = b, t.tag(b.keyIn(records)), b.end
		}
		if len(t.slots) > cachedSlots {
			t.warmUp(tags[:n])
		}
		for i, b := range parsed[:n] {
			lacks := t.add(tags[i], b.keyIn(records), records[b.value:b.end:b.end], combine)
			if t.homeless != nil { // The record is part of that.
				return records[b.end:], lacks
			}
			if lacks != lacksNothing {
				return records[at:], lacks
			}
			at = b.end
		}
	}
	return nil, lacksNothing
}

func (t *table) tag(key []byte) slot { return slot(maphash.Bytes(t.seed, key)).tag() | 1<<32 }

// warmUp loads the slots and groups that some tags lead to, so that the processor waits for
// them all at once. It is not inlined, so that its loads stay.
//
//go:noinline
func (t *table) warmUp(tags []slot) (sum byte) {
	var found [atOnce]slot
	for i, tag := range tags {
		found[i] = t.slots[t.home(tag)]
	}
	for i, tag := range tags {
		for at := t.home(tag); found[i] != 0 && found[i].tag() != tag; found[i] = t.slots[at] {
			at = (at + 1) & (len(t.slots) - 1)
		}
	}
	for _, s := range found[:len(tags)] {
		if s != 0 {
			group := t.group(s)
			sum += group[0] + group[min(cacheLine/2, len(group))-1]
		}
	}
	return sum
}

// group returns a page from the group of a slot on.
func (t *table) group(s slot) []byte {
	return t.pages[uint32(s)>>offsetBits].data[s&(1<<offsetBits-1):]
}

func (t *table) add(tag slot, key, value []byte, combine CombineFunc) lack {
	for i := t.home(tag); ; i = (i + 1) & (len(t.slots) - 1) {
		found := t.slots[i]
		if found == 0 {
			if t.groups >= len(t.slots)/2 {
				return lacksSlots
			}
			lacks := t.place(i, tag, key, value, len(value))
			if lacks == lacksNothing {
				t.groups++
			}
			return lacks
		}
		if found.tag() != tag {
			continue
		}
		group := t.group(found)
		sumAt, size, room := groupHeader+int(le.Uint16(group)), int(le.Uint16(group[2:])), int(le.Uint16(group[4:]))
		if string(group[groupHeader:sumAt]) != string(key) {
			continue
		}
		if size == dead { // This is its homeless sum.
			return t.place(i, tag, key, value, 2*len(value))
		}

		t.folded++
		sum := combine(key, group[sumAt:sumAt+size:sumAt+room], value)
		if len(sum) <= room {
			le.PutUint16(group[2:], uint16(len(sum)))
			if len(sum) > 0 && &sum[0] != &group[sumAt] {
				copy(group[sumAt:], sum)
			}
			return lacksNothing
		}
		le.PutUint16(group[2:], dead)
		lacks := t.place(i, tag, key, sum, 2*len(sum))
		if lacks != lacksNothing {
			t.homeless = appendRecord(nil, key, sum)
		}
		return lacks
	}
}

// home returns where the search for a slot begins.
func (t *table) home(s slot) int {
	i, _ := bits.Mul64(uint64(s.tag()), uint64(len(t.slots)))
	return int(i)
}

// place makes a group of a record, for slot i.
func (t *table) place(i int, tag slot, key, value []byte, room int) lack {
	if len(key)+len(value) > maxFolded {
		return tooLargeToFold
	}
	// A page must not come to have more records than a batch may.
	size := max(groupHeader+len(key)+room, scratchPerRecord)
	last := len(t.pages) - 1
	if last < 0 || size > cap(t.pages[last].data)-len(t.pages[last].data) {
		return lacksPage
	}
	page := &t.pages[last]
	at := len(page.data)
	page.data = page.data[:at+size]
	group := page.data[at:]
	le.PutUint16(group, uint16(len(key)))
	le.PutUint16(group[2:], uint16(len(value)))
	le.PutUint16(group[4:], uint16(size-groupHeader-len(key)))
	copy(group[groupHeader+copy(group[groupHeader:], key):], value)
	t.slots[i] = tag | slot(last<<offsetBits|at)
	return lacksNothing
}

// moveIndex moves the slots to a larger buffer, whose size is a power of two.
func (t *table) moveIndex(to *blockd.Buffer) {
	old, oldSlots := t.index, t.slots
	t.index, t.slots = to, asWords[slot](to.Bytes())
	clear(t.slots)
	if old == nil {
		t.seed = maphash.MakeSeed()
		return
	}
	for _, s := range oldSlots {
		if s == 0 {
			continue
		}
		i := t.home(s)
		for t.slots[i] != 0 {
			i = (i + 1) & (len(t.slots) - 1)
		}
		t.slots[i] = s
	}
	old.Free()
}

// drain empties the table, and appends its groups to some batches.
func (t *table) drain(batches []batch) []batch {
	for _, page := range t.pages {
		records := page.data[:0] // A record is shorter than its group, so it overwrites no other.
		for rest := page.data; len(rest) > 0; {
			sumAt, size, room := groupHeader+int(le.Uint16(rest)), int(le.Uint16(rest[2:])), int(le.Uint16(rest[4:]))
			if size != dead {
				records = appendRecord(records, rest[groupHeader:sumAt], rest[sumAt:sumAt+size])
			}
			rest = rest[sumAt+room:]
		}
		page.data = records
		batches = appendBatch(batches, page)
	}
	batches = appendBatch(batches, batch{data: t.homeless})
	if t.index != nil {
		t.index.Free()
	}
	*t = table{}
	return batches
}
