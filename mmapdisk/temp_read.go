package mmapdisk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/blockd/blockd/internal/watched"
)

// A keptChunk is the one in which the last read of a Temp ended, and the next is likely to begin.
type keptChunk struct {
	index int64
	bytes []byte // from tempChunks, or nil if none is kept
}

// keep needs t.mu.
func (t *Temp) keep(chunk keptChunk) {
	recycle(t.kept.bytes)
	t.kept = chunk
}

// ReadAt fills p from offset off. The range must lie within the file. Every read is verified,
// and fails with [ErrCorrupt] unless it brings the bytes that were appended.
func (t *Temp) ReadAt(ctx context.Context, p []byte, off int64) error {
	r, err := t.readMemory(p, off)
	if err != nil || len(r.p) == 0 {
		return err
	}
	defer r.s.unpin()

	// The range is the end of one chunk, whole ones, and the start of another.
	first, skip := r.off/tempChunk, r.off%tempChunk
	var head, last []byte
	var inHead int
	if skip > 0 {
		head, inHead = newTempChunk(), min(len(r.p), int(tempChunk-skip))
	}
	whole := r.p[inHead:][:(len(r.p)-inHead)&^(tempChunk-1)]
	rest := r.p[inHead+len(whole):]
	if len(rest) > 0 {
		last = newTempChunk()
	}
	if err := r.readChunks(ctx, first, head, whole, last); err != nil {
		return err
	}
	if head != nil {
		copy(r.p, head[skip:])
	}
	copy(rest, last)

	end := r.off + int64(len(r.p))
	if last == nil && end%tempChunk != 0 {
		head, last = nil, head
	}
	recycle(head)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.keep(keptChunk{end / tempChunk, last})
	return nil
}

// A tempRead is the part of a read that only the file can serve. Unless that is empty, it pins s.
type tempRead struct {
	p      []byte
	off    int64
	s      *segment
	sums   []uint32
	key    recordKey
	stride int64
}

// readMemory copies the end of a range from the tail, and its start from the kept chunk.
func (t *Temp) readMemory(p []byte, off int64) (tempRead, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed || t.ledger.closed.Load() {
		return tempRead{}, ErrClosed
	}
	written := t.chunks * tempChunk
	if size := written + int64(len(t.tail)); off < 0 || int64(len(p)) > size-off {
		return tempRead{}, fmt.Errorf("%d bytes at offset %d are not within a file of %d", len(p), off, size)
	}
	if inFile := max(written-off, 0); inFile < int64(len(p)) {
		copy(p[inFile:], t.tail[off+inFile-written:])
		p = p[:inFile]
	}
	if t.kept.bytes != nil && t.kept.index == off/tempChunk {
		n := copy(p, t.kept.bytes[off%tempChunk:])
		p, off = p[n:], off+int64(n)
		if n > 0 && off%tempChunk == 0 {
			t.keep(keptChunk{})
		}
	}
	if len(p) > 0 {
		t.s.pins.Add(1)
	}
	return tempRead{p: p, off: off, s: t.s, sums: t.sums, key: t.key, stride: t.stride()}, nil
}

// readChunks fills parts, each of which has room for whole chunks, with those from index on.
func (r *tempRead) readChunks(ctx context.Context, index int64, parts ...[]byte) error {
	if r.key.aead != nil {
		return r.readSealed(ctx, index, parts)
	}
	if err := r.readAt(ctx, index, parts...); err != nil {
		return err
	}
	for _, part := range parts {
		for chunk := range slices.Chunk(part, tempChunk) {
			if checksum(0, chunk) != r.sums[index] {
				return r.corrupt(fmt.Sprintf("chunk %d fails its checksum", index))
			}
			index++
		}
	}
	return nil
}

func (r *tempRead) readSealed(ctx context.Context, index int64, parts [][]byte) error {
	buf := getChunkBuffer()
	defer buf.release()
	for _, part := range parts {
		for batch := range slices.Chunk(part, len(buf)/int(r.stride)*tempChunk) {
			stored := buf[:int64(len(batch)/tempChunk)*r.stride]
			if err := r.readAt(ctx, index, stored); err != nil {
				return err
			}
			for sealed := range slices.Chunk(stored, int(r.stride)) {
				if _, authentic := r.key.open(batch, sealed, index); !authentic {
					return r.corrupt(fmt.Sprintf("chunk %d fails authentication", index))
				}
				batch, index = batch[tempChunk:], index+1
			}
		}
	}
	return nil
}

func (r *tempRead) readAt(ctx context.Context, index int64, parts ...[]byte) error {
	err := r.s.ledger.files.forReading(ctx, r.s, func(f *watched.File) error {
		return f.ReadParts(ctx, privateData+index*r.stride, parts...)
	})
	switch {
	case errors.Is(err, io.EOF):
		return r.corrupt("it is cut short")
	case errors.Is(err, errMissing):
		return r.corrupt("it is missing")
	}
	return err
}

func (r *tempRead) corrupt(problem string) error {
	return fmt.Errorf("%w: the temporary file %s: %s", ErrCorrupt, r.s.path(), problem)
}
