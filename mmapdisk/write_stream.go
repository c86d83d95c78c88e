package mmapdisk

import (
	"context"
	"errors"
	"fmt"

	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/watched"
)

// A Writer streams one block into a segment of its own. Nothing of it is found
// by Open before Commit. It is not safe for concurrent use. A Write that found no
// room to allocate may be tried again; any other failure is for good.
type Writer struct {
	appender *appender
	// reclaimer makes room for a user's stream. It is nil in the disk's own Writers, whose
	// callers hold what reclaiming waits for; those allocate as far as how allows.
	reclaimer *reclaimer
	how       bound

	ctx      context.Context
	s        *segment // nil once committed or closed
	id       []byte
	expected int64 // the block's size, if that is known
	chunker  chunker
	partial  *chunkBuffer // holds the start of the next chunk, and then its stored form
	held     int          // the bytes in partial
	flags    word
	err      error // of a failed write, after which the chunker is ahead of the file

	temporary bool
}

// Create starts a block of the size that is expected, which may be zero. It refuses one
// that [Disk.Admit] would. Write makes room, as [Disk.Reserve] does, for the bytes that it
// is given; Commit needs none. The context governs the Writer too.
func (d *Disk) Create(ctx context.Context, id []byte, expected int64) (*Writer, error) {
	lockorder.MayWait(lockorder.Reclaim)
	if err := (&Meta{ID: id}).check(expected); err != nil {
		return nil, err
	}
	if err := d.sealer.await(ctx, maxUnsealed); err != nil {
		return nil, err
	}
	if err := d.reclaimer.admit(ctx, need{bytes: privateSize(maxCost(len(id), expected))}); err != nil {
		return nil, err
	}
	s, err := d.reclaimer.createPrivate(ctx, maxCost(len(id), 0), maxCost(len(id), expected))
	if err != nil {
		return nil, err
	}
	w := d.appender.newWriter(ctx, s, id, d.appender.codec)
	w.reclaimer, w.expected = &d.reclaimer, expected
	return w, nil
}

// newWriter returns a Writer that fills a private segment.
func (a *appender) newWriter(ctx context.Context, s *segment, id []byte, codec Codec) *Writer {
	return &Writer{appender: a, ctx: ctx, s: s, id: id, chunker: newChunker(codec, a.ledger.keys)}
}

// SetTemporary says that the block replaces no other, and is of no use after a crash or
// Close. It is then not sent to the device unasked, and Open may or may not find it.
func (w *Writer) SetTemporary() { w.temporary = true }

// slabSize is how much is checksummed and then written while it is in the CPU's cache.
const slabSize = 2 << 20

// Write implements [io.Writer]. Multiples of ChunkSize are not copied.
func (w *Writer) Write(p []byte) (int, error) {
	if w.s == nil {
		return 0, ErrClosed
	}
	if w.err != nil {
		return 0, w.err
	}
	if err := w.makeRoom(int64(w.held + len(p))); err != nil {
		return 0, err
	}
	if w.reclaimer != nil {
		w.appender.accepted.Add(int64(len(p)))
	}
	for done := 0; done < len(p); {
		chunks, used := w.nextChunks(p[done:])
		if err := w.writeChunks(chunks); err != nil {
			return done, err
		}
		done += used
	}
	return len(p), nil
}

// AvailableBuffer returns an empty slice with room for the rest of the current chunk, as
// that of [bufio.Writer] does. Bytes that are put there for the next Write are not copied.
func (w *Writer) AvailableBuffer() []byte {
	if w.err != nil { // see releaseBuffer
		return nil
	}
	if w.partial == nil {
		w.partial = getChunkBuffer()
	}
	return w.partial[w.held:w.held:ChunkSize]
}

// nextChunks uses the start of p, and returns the whole chunks that this makes, if any.
// What is short of a chunk is held for the next call.
func (w *Writer) nextChunks(p []byte) (chunks []byte, used int) {
	if w.held == 0 && len(p) >= ChunkSize {
		used = min(len(p), slabSize) &^ (ChunkSize - 1)
		return p[:used], used
	}
	room := w.AvailableBuffer()
	used = copy(room[:cap(room)], p)
	w.held += used
	if w.held < ChunkSize {
		return nil, used
	}
	w.held = 0
	return w.partial[:ChunkSize], used
}

// makeRoom extends the file so that more bytes and the end of the record fit.
func (w *Writer) makeRoom(more int64) error {
	if w.reclaimer != nil {
		lockorder.MayWait(lockorder.Reclaim)
	}
	size := w.chunker.size + more
	if size > MaxSize {
		return fmt.Errorf("a block cannot be larger than %s", bytesText(MaxSize))
	}
	saved := max(w.chunker.size-w.chunker.stored, 0)
	have := w.s.size.Load()
	lack := privateSize(maxCost(len(w.id), size)) - saved - have
	if lack <= 0 {
		return nil
	}
	want := request{least: lack, most: lack + min(have/2, w.appender.ledger.segmentSize.Load()), how: w.how}
	if size <= w.expected {
		want.eventual = privateSize(maxCost(len(w.id), w.expected)) - saved
		want.most = min(want.most, want.eventual-have)
	}
	if w.reclaimer != nil {
		return w.reclaimer.extend(w.ctx, w.s, have, want)
	}
	return w.appender.allocator.extend(w.ctx, w.s, have, want)
}

// writeChunks encodes and writes p. Chunks that are stored as they are go together.
func (w *Writer) writeChunks(p []byte) error {
	if len(p) == 0 {
		return nil
	}
	if w.chunker.transforms() && w.partial == nil {
		w.partial = getChunkBuffer()
	}
	plain := 0 // bytes at the start of p that are stored as they are, and not written yet
	for plain < len(p) {
		chunk := p[plain:min(len(p), plain+ChunkSize)]
		stored := w.chunker.add(chunk, w.partial) // it is free, or else it holds p
		if &stored[0] == &chunk[0] && len(stored) == len(chunk) {
			plain += len(chunk)
			continue
		}
		if err := w.writeStored(p[:plain], stored); err != nil {
			return err
		}
		p, plain = p[plain+len(chunk):], 0
	}
	return w.writeStored(p, nil)
}

// writeStored writes the stored bytes that the chunker has counted last.
func (w *Writer) writeStored(a, b []byte) error {
	n := int64(len(a) + len(b))
	if n == 0 {
		return nil
	}
	end := w.offset() + w.headerLength() + w.chunker.stored
	if err := w.writeAt(end-n, a, b); err != nil {
		return err
	}
	if !w.temporary {
		w.appender.sendBack(w.ctx, w.s.takeUnsent(end))
	}
	return nil
}

func (w *Writer) headerLength() int64 {
	return alignUp(int64(headerSize+w.chunker.keys.storedLength(w.id)), alignment)
}

// offset returns where the record starts. Unless it is encrypted it may turn out to be
// plain, and so its bytes start on a page.
func (w *Writer) offset() int64 {
	if w.chunker.keys != nil {
		return recordsStart(1)
	}
	return privateData - w.headerLength()
}

func (w *Writer) writeAt(off int64, a, b []byte) error {
	l := w.appender.ledger
	l.written.Add(int64(len(a) + len(b)))
	if w.err != nil {
		return w.err
	}
	err := w.appender.files.forWriting(w.ctx, w.s, func(f *watched.File) error { return f.WriteAt(w.ctx, off, a, b) })
	w.err = l.blame(w.s.dir, err)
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
	s, l := w.s, w.appender.ledger
	h := w.chunker.header(meta)
	h.offset = w.offset()
	if err := w.writeAt(h.data()+h.stored, w.chunker.appendTail(nil), nil); err != nil {
		return 0, err
	}

	front := make([]byte, h.data())
	front[marksOffset] = markLive
	if w.temporary {
		front[marksOffset] = markDead // or Open would verify all of it, for lack of a table
	}
	h.put(front[h.offset:], s.salt)
	err := w.writeAt(marksOffset, front[marksOffset:], nil)
	s.trackChunks()

	l.mu.Lock()
	defer l.mu.Unlock()
	w.s = nil
	if l.closed.Load() {
		return 0, ErrClosed
	}
	if err == nil && s.dir.isAside() { // This record was not among those reported lost.
		err = s.dir.health.trouble
	}
	s.add(&h, w.flags)
	s.temporary = w.temporary
	l.changed(s, changedRecords)
	l.move(s, full)
	if err != nil { // it may have reached the file even so
		w.appender.marker.kill(s.loc(0))
		return 0, err
	}
	return s.loc(0), nil
}

// releaseBuffer lets others have a buffer, unless a write that was left running may still
// read it: they could fill it with decrypted bytes.
func (w *Writer) releaseBuffer(b *chunkBuffer) {
	if !errors.Is(w.err, watched.ErrLeftRunning) {
		b.release()
	}
}

// Close discards the block unless it was committed.
func (w *Writer) Close() error {
	if w.partial != nil {
		w.releaseBuffer(w.partial)
	}
	if w.s != nil {
		w.appender.ledger.abandon(w.s)
	}
	*w = Writer{}
	return nil
}
