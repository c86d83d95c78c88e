package mmapdisk

import (
	"context"
	"errors"
	"fmt"

	"github.com/blockd/blockd/internal/vfs"
)

// A Writer streams one block into a segment of its own. Nothing of it is found
// by Open before Commit. It is not safe for concurrent use. A Write that found no
// room to allocate may be tried again; any other failure is for good.
type Writer struct {
	ctx     context.Context
	s       *segment // nil once committed or closed
	id      []byte
	how     effort
	chunker chunker
	partial *chunkBuffer // holds the start of the next chunk
	held    int
	flags   word
	err     error // of a write to the file, which the chunker has counted
}

// Create starts a block, allocating room for the size that is expected, which
// may be zero. The context governs the Writer too. Create and Write make room as
// [Disk.Reserve] does; Commit needs none.
func (d *Disk) Create(ctx context.Context, id []byte, expected int64) (*Writer, error) {
	if err := (&Meta{ID: id}).check(expected); err != nil {
		return nil, err
	}
	if err := d.awaitSeals(ctx, maxUnsealed); err != nil {
		return nil, err
	}
	s, err := d.createPrivate(ctx, maxCost(len(id), expected), mayReclaim)
	if err != nil {
		return nil, err
	}
	return &Writer{ctx: ctx, s: s, id: id, how: mayReclaim, chunker: d.newChunker(d.codec)}, nil
}

// appendLarge writes a block that is too large to share a segment.
func (d *Disk) appendLarge(ctx context.Context, write *Write) (err error) {
	w := &Writer{ctx: ctx, id: write.ID, chunker: d.newChunker(write.codec), flags: write.flags}
	if write.Space.slot != 0 {
		w.s = d.segmentAt(write.Space.slot)
	}
	if w.s == nil || w.s.dir.gone.Load() {
		d.Release(write.Space)
		write.Space = Space{}
		if w.s, err = d.createPrivate(ctx, maxCost(len(w.id), int64(len(write.Data))), withinLimit); err != nil {
			return err
		}
	}
	if _, err = w.Write(write.Data); err == nil {
		write.Loc, err = w.Commit(write.Meta)
	}
	if w.s != nil && ctx.Err() != nil { // nothing is wrong with the file, so it stays reserved
		write.Space, w.s = Space{slot: w.s.slot}, nil
	} else {
		write.Space = Space{}
	}
	return errors.Join(err, w.Close())
}

// Write implements [io.Writer]. Multiples of ChunkSize are not copied.
func (w *Writer) Write(p []byte) (int, error) {
	if w.s == nil {
		return 0, ErrClosed
	} else if w.err != nil {
		return 0, w.err
	}
	if err := w.makeRoom(int64(w.held + len(p))); err != nil {
		return 0, err
	}
	if w.how == mayReclaim {
		w.s.disk.taken.Add(int64(len(p)))
	}
	const slab = 2 << 20 // checksummed and written while it is in the CPU's cache
	for rest := p; len(rest) > 0; {
		n := min(len(rest), slab) &^ (ChunkSize - 1)
		chunks := rest[:n]
		if w.held > 0 || n == 0 {
			if w.partial == nil {
				w.partial = getChunkBuffer()
			}
			n = copy(w.partial[w.held:ChunkSize], rest)
			w.held = (w.held + n) % ChunkSize
			if chunks = w.partial[:ChunkSize]; w.held > 0 {
				break
			}
		}
		if err := w.writeChunks(chunks); err != nil {
			return len(p) - len(rest), err
		}
		rest = rest[n:]
	}
	return len(p), nil
}

// makeRoom extends the file so that more bytes and the end of the record fit.
func (w *Writer) makeRoom(more int64) error {
	size := w.chunker.size + more
	if size > MaxSize {
		return fmt.Errorf("a block cannot be larger than %s", bytesText(MaxSize))
	}
	saved := max(w.chunker.size-w.chunker.stored, 0)
	have := w.s.size.Load()
	lack := recordsStart(1) + maxCost(len(w.id), size) - saved + footerSize - have
	if lack <= 0 {
		return nil
	}
	d := w.s.disk
	return d.extend(w.ctx, w.s, lack, lack+min(have/2, d.segmentSize.Load()), w.how)
}

func (w *Writer) writeChunks(p []byte) error {
	var scratch *chunkBuffer
	if w.chunker.transforms() {
		scratch = getChunkBuffer()
		defer scratch.release()
	}
	plain := 0 // bytes at the start of p that are stored as they are, and not written yet
	for plain < len(p) {
		chunk := p[plain:min(len(p), plain+ChunkSize)]
		if stored := w.chunker.add(chunk, scratch); &stored[0] == &chunk[0] {
			plain += len(chunk)
		} else if err := w.writeBack(p[:plain], stored); err != nil {
			return err
		} else {
			p, plain = p[plain+len(chunk):], 0
		}
	}
	return w.writeBack(p, nil)
}

// writeBack writes the stored bytes that the chunker has counted last.
func (w *Writer) writeBack(a, b []byte) error {
	n := int64(len(a) + len(b))
	if n == 0 {
		return nil
	}
	data := recordsStart(1) + alignUp(int64(headerSize+w.chunker.keys.storedLength(w.id)), alignment)
	return w.writeAt(data+w.chunker.stored-n, a, b)
}

func (w *Writer) writeAt(off int64, a, b []byte) error {
	d := w.s.disk
	d.written.Add(int64(len(a) + len(b)))
	if w.err == nil {
		w.err = d.blameUnlocked(w.s.dir, d.files.with(w.ctx, w.s, func(f vfs.File) error { return f.WriteAt(off, a, b) }))
	}
	return w.err
}

// Commit completes the record. Its id is the one given to Create.
func (w *Writer) Commit(meta Meta) (Loc, error) {
	if w.s == nil {
		return 0, ErrClosed
	}
	meta.ID = w.id
	if err := meta.check(0); err != nil {
		return 0, err
	}
	if w.held > 0 {
		if err := w.writeChunks(w.partial[:w.held]); err != nil {
			return 0, err
		}
		w.held = 0
	}
	s, d := w.s, w.s.disk
	h := w.chunker.header(meta)
	h.offset = recordsStart(1)
	if err := w.writeAt(h.data()+h.stored, w.chunker.appendTail(nil), nil); err != nil {
		return 0, err
	}

	front := make([]byte, h.data())
	front[marksOffset] = markLive
	h.put(front[h.offset:], s.salt)
	err := w.writeAt(marksOffset, front[marksOffset:], nil)
	s.trackChunks()

	d.mu.Lock()
	defer d.mu.Unlock()
	if w.s = nil; d.closed.Load() {
		return 0, ErrClosed
	}
	s.add(&h, w.flags)
	d.changed(s, changedRecords)
	d.move(s, full)
	if err != nil { // it may have reached the file even so
		d.kill(s.loc(0))
		return 0, err
	}
	return s.loc(0), nil
}

// Close discards the block unless it was committed.
func (w *Writer) Close() error {
	if w.partial != nil {
		w.partial.release()
	}
	if w.s != nil {
		w.s.disk.abandon(w.s)
	}
	*w = Writer{}
	return nil
}
