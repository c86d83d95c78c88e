package shuffle

import (
	"fmt"
	"io"

	"github.com/klauspost/compress/s2"

	"github.com/blockd/blockd"
)

// Runs and map outputs are made of frames, each of which holds whole records:
//
//	stored length  uint32, little-endian
//	plain length   uint32; if the two differ, the payload is an S2 block
//	payload
//
// Checksums are the store's.
const (
	frameHeader = 8
	// maxFrame bounds a compressed frame, and any other unless a large record
	// ends it. A merge needs one frame of memory for each run.
	maxFrame = 32 << 10
	// maxRecord keeps the lengths within their fields, whatever the budget.
	maxRecord = 1 << 30

	// storeChunk is the size whose multiples the store writes without a copy.
	storeChunk = 64 << 10
	// maxBackoff is the most frames left alone after one that did not compress.
	maxBackoff = 128
)

// A frameWriter gathers frames in borrowed memory and writes many at a time.
type frameWriter struct {
	to      io.Writer
	staged  []byte // finished frames, with room for one more
	packed  []byte // for the compressor
	target  int    // the size of a full frame's payload
	flushed int64
	widest  int // the longest plain payload so far

	// Compression backs off while it does not pay.
	backoff int // how many frames were to be skipped after the last try
	toSkip  int // how many of those are left
}

// newFrameWriter takes two buffers of one size, at least minUnit.
func newFrameWriter(to io.Writer, staged, packed []byte) *frameWriter {
	return &frameWriter{to: to, staged: staged[:0:len(staged)], packed: packed, target: min(len(staged)/4, maxFrame)}
}

// size returns the length of the frames put so far.
func (w *frameWriter) size() int64 { return w.flushed + int64(len(w.staged)) }

// blank returns an empty slice in which a payload can be built, so that put
// need not copy it.
func (w *frameWriter) blank() []byte {
	start := len(w.staged) + frameHeader
	return w.staged[start:start]
}

// put adds a frame, unless the payload is empty.
func (w *frameWriter) put(payload []byte) error {
	if len(payload) == 0 {
		return nil
	}
	stored := w.compress(payload)
	w.putHeader(len(stored), len(payload))
	return w.putBytes(stored)
}

// putLarge adds a frame of one record, without copying it.
func (w *frameWriter) putLarge(rec Record) error {
	size := recordSize(len(rec.Key), len(rec.Value))
	w.putHeader(size, size)
	w.staged = appendLengths(w.staged, len(rec.Key), len(rec.Value))
	if err := w.putBytes(rec.Key); err != nil {
		return err
	}
	return w.putBytes(rec.Value)
}

func (w *frameWriter) putHeader(stored, plain int) {
	w.widest = max(w.widest, plain)
	w.staged = le.AppendUint32(le.AppendUint32(w.staged, uint32(stored)), uint32(plain))
}

func (w *frameWriter) putBytes(p []byte) error {
	if len(p) > cap(w.staged)-len(w.staged) {
		if err := w.flush(); err != nil {
			return err
		}
		return w.write(p)
	}
	w.staged = append(w.staged, p...) // free if p was built in place
	if cap(w.staged)-len(w.staged) >= frameHeader+w.target {
		return nil
	}
	whole := len(w.staged) &^ (storeChunk - 1)
	if whole == 0 {
		whole = len(w.staged)
	}
	err := w.write(w.staged[:whole])
	w.staged = append(w.staged[:0], w.staged[whole:]...)
	return err
}

// compress returns the payload as it is to be stored. Compression pays if it
// halves a frame; a smaller gain costs more time than the disk gives back.
func (w *frameWriter) compress(payload []byte) []byte {
	const tooShort = 256
	if len(payload) < tooShort || len(payload) > w.target {
		return payload
	}
	if w.toSkip > 0 {
		w.toSkip--
		return payload
	}
	if packed := s2.Encode(w.packed, payload); len(packed) <= len(payload)/2 {
		w.backoff = 0
		return packed
	}
	w.backoff = min(4*w.backoff+1, maxBackoff)
	w.toSkip = w.backoff
	return payload
}

func (w *frameWriter) flush() error {
	err := w.write(w.staged)
	w.staged = w.staged[:0]
	return err
}

func (w *frameWriter) write(p []byte) error {
	w.flushed += int64(len(p))
	_, err := w.to.Write(p)
	return err
}

// A frameReader reads the frames in one range of a block. It trusts nothing in
// them, since a map output may come from another machine.
type frameReader struct {
	from    io.ReaderAt
	at, end int64
	// room returns n bytes for a payload.
	room func(n int) ([]byte, error)
	// packed has maxFrame bytes, which are in use only during next.
	packed []byte
}

// next returns the records of the next frame, or nothing at the end.
func (r *frameReader) next() ([]byte, error) {
	if r.at == r.end {
		return nil, nil
	}
	if r.end-r.at < frameHeader {
		return nil, malformed("a frame's header is cut short")
	}
	header := r.packed[:frameHeader]
	if _, err := r.from.ReadAt(header, r.at); err != nil {
		return nil, err
	}
	stored, plain := int64(le.Uint32(header)), int64(le.Uint32(header[4:]))
	start := r.at + frameHeader
	if stored == 0 || stored > plain || stored > r.end-start || (stored < plain && plain > maxFrame) {
		return nil, malformed(fmt.Sprintf("a frame of %d bytes stored as %d is impossible", plain, stored))
	}
	payload, err := r.room(int(plain))
	if err != nil {
		return nil, err
	}
	r.at = start + stored
	if stored == plain {
		_, err = r.from.ReadAt(payload, start)
		return payload, err
	}
	packed := r.packed[:stored]
	if _, err := r.from.ReadAt(packed, start); err != nil {
		return nil, err
	}
	if n, err := s2.DecodedLen(packed); err != nil || n != len(payload) {
		return nil, malformed("a compressed frame has the wrong length")
	}
	if _, err := s2.Decode(payload, packed); err != nil {
		return nil, malformed("a frame cannot be decompressed")
	}
	return payload, nil
}

var errCutRecord = malformed("a record runs past its frame")

func malformed(problem string) error { return fmt.Errorf("%w: %s", blockd.ErrCorrupt, problem) }
