package shuffle

import (
	"bytes"
	"context"
	"math/bits"
	"slices"

	"github.com/blockd/blockd"
)

const (
	// A sorter takes memory in units, which grow with what it is granted. The
	// largest lets a batch be sorted within a core's own cache.
	minUnit       = 32 << 10
	maxUnit       = 512 << 10
	unitsPerGrant = 32

	// scratchPerRecord is the two entries that sorting a record needs. It
	// bounds the number of records in a batch.
	scratchPerRecord = 16
)

func unitFor(grant int64) int {
	return 1 << (bits.Len64(uint64(min(max(grant/unitsPerGrant, minUnit), maxUnit))) - 1)
}

// A batch is one unit of memory filled with records, or a single larger record.
type batch struct {
	buf    *blockd.Buffer // nil for a sum that a combiner has made on the heap
	data   []byte
	sorted bool
	last   []byte // its greatest key, once sorted
}

func newBatch(buf *blockd.Buffer) batch {
	mem := buf.Bytes()
	return batch{buf: buf, data: mem[:0:len(mem)]}
}

func (b *batch) memory() int64 {
	if b.buf == nil {
		return 0
	}
	return int64(len(b.buf.Bytes()))
}

func (b *batch) free() {
	if b.buf != nil {
		b.buf.Free()
	}
}

// appendBatch frees b instead if it is empty.
func appendBatch(batches []batch, b batch) []batch {
	if len(b.data) == 0 {
		b.free()
		return batches
	}
	return append(batches, b)
}

func batchMemory(batches []batch) (n int64) {
	for _, b := range batches {
		n += b.memory()
	}
	return n
}

func freeBatches(batches []batch) {
	for _, b := range batches {
		b.free()
	}
}

// appendCursors appends a cursor for each of some sorted batches.
func appendCursors(cursors []cursor, batches []batch) []cursor {
	for _, b := range batches {
		first := parseRecord(b.data, 0)
		cursors = append(cursors, cursor{data: b.data, bounds: first, last: b.last, shared: sharedLen(first.keyIn(b.data), b.last)})
	}
	return cursors
}

// A workspace is the two units that one goroutine needs to sort batches and
// write them out. It is taken ahead of need, because a spill happens just when
// no memory is to be had.
type workspace struct {
	spare, scratch *blockd.Buffer
}

func newWorkspace(ctx context.Context, from *blockd.Consumer, unit int) (*workspace, error) {
	spare, err := from.Alloc(ctx, unit)
	if err != nil {
		return nil, err
	}
	scratch, err := from.Alloc(ctx, unit)
	if err != nil {
		spare.Free()
		return nil, err
	}
	return &workspace{spare, scratch}, nil
}

func (w *workspace) free() {
	w.spare.Free()
	w.scratch.Free()
}

// sort puts the records of b in order, so that a merge reads them front to back.
// Unless they came in order, they move to the spare unit, and the one they leave
// becomes the spare.
func (w *workspace) sort(b *batch) {
	if b.sorted {
		return
	}
	b.sorted = true
	var found order
	if found, b.last = orderOf(b.data); found == ascending {
		return
	}
	entries, spare := listEntries(b.data, asWords[entry](w.scratch.Bytes()))
	if found == descending {
		slices.Reverse(entries)
	} else {
		sortEntries(b.data, entries, spare, 0)
	}
	sorted, lastAt := gather(newBatch(w.spare).data, b.data, entries)
	if b.memory() == int64(cap(sorted)) {
		b.data, b.buf, w.spare = sorted, w.spare, b.buf
	} else { // It was part of a table while the unit grew.
		copy(b.data, sorted)
	}
	b.last = parseRecord(b.data, lastAt).keyIn(b.data)
}

// An order is how the keys of some records follow each other.
type order int

const (
	unordered  order = iota
	ascending        // no key is less than the one before it
	descending       // each key is less than the one before it, so none are equal
)

// orderOf reads no further than it must. If the records have an order, it also
// returns the last key.
func orderOf(records []byte) (found order, last []byte) {
	b := parseRecord(records, 0)
	last = b.keyIn(records)
	var rises, falls bool
	for b.end < len(records) {
		b = parseRecord(records, b.end)
		key := b.keyIn(records)
		if bytes.Compare(last, key) <= 0 {
			rises = true
		} else {
			falls = true
		}
		if rises && falls {
			return unordered, nil
		}
		last = key
	}
	if falls {
		return descending, last
	}
	return ascending, last
}
