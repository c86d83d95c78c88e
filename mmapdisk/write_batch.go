package mmapdisk

import (
	"context"
	"runtime"

	"github.com/blockd/blockd/internal/lockorder"
)

const (
	// batchBytes is about how much a batch copies before it is written.
	batchBytes = 512 << 10
	// copyBelow is the size under which copying a block is cheaper than giving the
	// kernel another buffer to walk.
	copyBelow = 512
	// maxBatches bounds their memory, which is up to 3 MiB each for large, coded blocks.
	maxBatches = 6
)

var padding [maxPadding]byte

// A batch is records that are ready to be placed. Its buffer holds them end to
// end, except for the larger blocks, which are written from where they lie.
type batch struct {
	buf     []byte
	records []staged
	parts   [][]byte // for one call of WriteAt
	chunker chunker
	newest  uint64 // the number of the newest segment when placing began
}

// A staged record is encoded, but does not know its place yet.
type staged struct {
	header
	write           *Write
	from, gap, upTo int    // offsets in the batch's buffer
	outside         []byte // the block, if it was not copied; it belongs at gap
}

// A batchPool has a disk's few batches, which bounds the memory that they take.
type batchPool chan *batch

// newBatchPool has a batch for each directory to write, and some to be staged meanwhile.
func newBatchPool(dirs int) batchPool {
	pool := make(batchPool, min(max(dirs, min(runtime.GOMAXPROCS(0), 3))+1, maxBatches))
	for range cap(pool) {
		pool <- new(batch)
	}
	return pool
}

func (p batchPool) take(ctx context.Context) (*batch, error) {
	lockorder.MayWait(lockorder.Batch)
	select {
	case b := <-p:
		lockorder.Acquired(lockorder.Batch)
		return b, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p batchPool) give(b *batch) {
	lockorder.Released(lockorder.Batch)
	p <- b
}

// stage encodes a record, leaving its header blank.
func (b *batch) stage(w *Write, c chunker) {
	r := staged{write: w, from: len(b.buf)}
	b.buf = append(b.buf, make([]byte, alignUp(int64(headerSize+c.keys.storedLength(w.ID)), alignment))...)
	r.gap = len(b.buf)

	var scratch *chunkBuffer
	if c.transforms() {
		scratch = getChunkBuffer()
		defer scratch.release()
	}
	c.chunks = b.chunker.chunks[:0]
	b.chunker = c
	for rest := w.Data; len(rest) > 0; rest = rest[min(len(rest), ChunkSize):] {
		stored := b.chunker.add(rest[:min(len(rest), ChunkSize)], scratch)
		if scratch != nil {
			b.buf = append(b.buf, stored...)
		}
	}
	r.header = b.chunker.header(w.Meta)
	if r.plain() {
		b.buf = b.buf[:r.gap] // drops the chunks of a block that did not shrink
		if len(w.Data) < copyBelow {
			b.buf = append(b.buf, w.Data...)
		} else {
			r.outside = w.Data
		}
	}
	b.buf = b.chunker.appendTail(b.buf)
	r.upTo = len(b.buf)
	b.records = append(b.records, r)
}

// unreserved returns the cost of the records that came without a reservation.
func (b *batch) unreserved() (cost int64) {
	for i := range b.records {
		if r := &b.records[i]; r.write.Space.bytes == 0 {
			cost += r.cost()
		}
	}
	return cost
}

// layOut gives records their places at the end of s, fills in their headers and lists
// their bytes in b.parts. It returns those that fit, which the first must.
func (b *batch) layOut(s *segment, records []staged) []staged {
	offset, free, from := s.end, s.free(), records[0].from
	b.parts = b.parts[:0]
	for i := range records {
		r := &records[i]
		r.placeAfter(offset)
		free -= r.end() - offset + r.length()
		if free < 0 {
			records = records[:i]
			break
		}
		r.ordinal = uint32(s.count + i)
		r.put(b.buf[r.from:], s.salt)
		if r.offset > offset {
			b.parts = append(b.parts, b.buf[from:r.from], padding[:r.offset-offset])
			from = r.from
		}
		offset = r.end()
		if r.outside != nil {
			b.parts = append(b.parts, b.buf[from:r.gap], r.outside)
			from = r.gap
		}
	}
	b.parts = append(b.parts, b.buf[from:records[len(records)-1].upTo])
	return records
}

// reset empties the batch, and lets go of the caller's blocks.
func (b *batch) reset() {
	clear(b.records)
	b.buf, b.records = b.buf[:0], b.records[:0]
}
