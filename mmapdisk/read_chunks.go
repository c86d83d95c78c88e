package mmapdisk

import (
	"context"
	"fmt"
)

// fetchAndVerify is verify for chunks that may be cold. It leaves trusted ones where they are.
func (r *Record) fetchAndVerify(ctx context.Context, off, n int64) error {
	for until := off + n; off < until; {
		if r.trusted(off / ChunkSize) {
			off = alignUp(off+1, ChunkSize)
			continue
		}
		end := windowEnd(off, until)
		if err := r.fetchIfInDoubt(ctx, off, end, until); err != nil {
			return err
		}
		if err := r.verify(ctx, off, end-off); err != nil {
			return err
		}
		off = end
	}
	return nil
}

func (r *Record) verify(ctx context.Context, off, n int64) error {
	var buf []byte
	for i := off / ChunkSize; i*ChunkSize < off+n; i++ {
		if r.trusted(i) {
			continue
		}
		if buf == nil && (r.mem == nil || r.key.aead != nil) {
			scratch := getChunkBuffer()
			defer scratch.release()
			buf = scratch[:]
		}
		if _, err := r.chunk(ctx, i, buf); err != nil {
			return err
		}
	}
	return nil
}

// trusted reports whether a chunk can be read without verifying it. Checking one
// that is not plain costs little beside decoding it, so that is always done.
func (r *Record) trusted(i int64) bool {
	if r.always || !r.plain {
		return false
	}
	if i == 0 {
		return r.s.word(r.ordinal).has(flagVerified)
	}
	bit := r.data/ChunkSize + i // unique, as a whole chunk precedes it
	return r.s.verified[bit/32].Load()&(1<<(bit%32)) != 0
}

// noteVerified makes a chunk trusted, if this reader would trust any.
func (r *Record) noteVerified(i int64) {
	if r.always || !r.plain {
		return
	}
	if i == 0 {
		r.s.flag(r.ordinal, flagVerified)
		return
	}
	bit := r.data/ChunkSize + i
	r.s.verified[bit/32].Or(1 << (bit % 32))
}

// locate returns where a chunk lies among the stored bytes, and its checksum.
func (r *Record) locate(ctx context.Context, i int64, buf []byte) (from, to int64, sum uint32, err error) {
	from, to = i*ChunkSize, min((i+1)*ChunkSize, r.size)
	longest, width := to-from, entrySize(r.plain)
	if r.key.aead != nil {
		longest += tagSize
	}
	// The eight bytes before a compressed chunk's entry say where it starts.
	entry, err := r.read(ctx, r.data+r.stored+i*width-8, 8+width, buf)
	if err != nil {
		return 0, 0, 0, err
	}
	if !r.plain {
		to = int64(le.Uint64(entry[12:]))
		if i > 0 {
			from = int64(le.Uint64(entry))
		}
		if from < 0 || to <= from || to > r.stored || to-from > longest {
			return 0, 0, 0, r.corrupt(ctx, fmt.Sprintf("the bounds of chunk %d are impossible", i))
		}
	}
	return from, to, le.Uint32(entry[8:]), nil
}

// chunk returns a chunk verified and decrypted, but still compressed, in the manner of read.
func (r *Record) chunk(ctx context.Context, i int64, buf []byte) ([]byte, error) {
	from, to, sum, err := r.locate(ctx, i, buf)
	if err != nil {
		return nil, err
	}
	stored, err := r.read(ctx, r.data+from, to-from, buf)
	if err != nil {
		return nil, err
	}
	if checksum(0, stored) != sum {
		return nil, r.corrupt(ctx, fmt.Sprintf("chunk %d fails its checksum", i))
	}
	if r.key.aead == nil {
		r.noteVerified(i)
		return stored, nil
	}
	decrypted, authentic := r.key.open(buf, stored, i)
	if !authentic {
		return nil, r.corrupt(ctx, fmt.Sprintf("chunk %d fails authentication", i))
	}
	return decrypted, nil
}

// readPart fills p from within one chunk.
func (r *Record) readPart(ctx context.Context, p []byte, off int64) error {
	i := off / ChunkSize
	length := min(ChunkSize, r.size-i*ChunkSize)
	switch {
	case int64(len(p)) == length && !r.trusted(i):
		return r.decode(ctx, p, i)
	case r.plain:
		if err := r.verify(ctx, off, 1); err != nil {
			return err
		}
		b, err := r.read(ctx, r.data+off, int64(len(p)), p)
		copy(p, b)
		return err
	}
	r.last.mu.Lock()
	defer r.last.mu.Unlock()
	if r.last.buf == nil {
		r.last.buf = getChunkBuffer()
	}
	if r.last.index != i {
		r.last.index = -1
		if err := r.decode(ctx, r.last.buf[:length], i); err != nil {
			return err
		}
		r.last.index = i
	}
	copy(p, r.last.buf[off%ChunkSize:])
	return nil
}

// keeps reports whether readPart has kept chunk i.
func (r *Record) keeps(i int64) bool {
	if r.last == nil {
		return false
	}
	r.last.mu.Lock()
	defer r.last.mu.Unlock()
	return r.last.index == i
}

// forgetLast lets go of the chunk that readPart has kept, if any.
func (r *Record) forgetLast() {
	if r.last == nil {
		return
	}
	r.last.mu.Lock()
	defer r.last.mu.Unlock()
	if r.last.buf != nil {
		r.last.buf.release()
		r.last.buf, r.last.index = nil, -1
	}
}

// decode fills p with a whole chunk.
func (r *Record) decode(ctx context.Context, p []byte, i int64) error {
	buf := p[:len(p):len(p)]
	if r.mem == nil && !r.plain {
		scratch := getChunkBuffer()
		defer scratch.release()
		buf = scratch[:]
	}
	stored, err := r.chunk(ctx, i, buf)
	if err != nil {
		return err
	}
	if !r.codec.decode(p, stored) {
		return r.corrupt(ctx, fmt.Sprintf("chunk %d cannot be decoded", i))
	}
	return nil
}
