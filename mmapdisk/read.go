package mmapdisk

import (
	"context"
	"fmt"
	"runtime/debug"

	"github.com/blockd/blockd/internal/lockorder"
)

// A Record reads one record, which stays readable until Close even if it is
// deleted. After Open, its reading methods may be called concurrently.
//
// Reads return the bytes that were written or an error wrapping [ErrCorrupt]. A
// chunk is verified the first time it is read, or every time if Open says so.
type Record struct {
	s       *segment
	syncer  *syncer // only in a record from Pin
	ordinal uint32

	// Set by Open.
	always       bool // verify chunks that have been verified before
	plain        bool
	piecemeal    bool // each read fetches its own chunks
	cold         bool
	codec        Codec
	key          recordKey
	version      uint64
	mem          []byte // the whole segment, or nil if it is read with pread
	data         int64  // the offset of the first chunk
	size, stored int64
	last         *lastChunk

	steered uint32 // set atomically, to 1, by Prefetch
	roaming uint32 // the same, by a Slice that has had the mapping read around
}

// lastChunk saves small sequential reads from decoding a chunk again and again.
type lastChunk struct {
	mu    lockorder.Mutex
	index int64
	buf   *chunkBuffer
}

// Pin returns a live record, without waiting or I/O. The caller has to keep it
// from being deleted or replaced during the call.
func (d *Disk) Pin(at Loc) Record {
	s := d.ledger.segmentAt(at.slot())
	s.pins.Add(1)
	return Record{s: s, syncer: &d.syncer, ordinal: at.ordinal()}
}

// Close lets go of the record. It must be called once, after all reads.
func (r *Record) Close() {
	if r.last != nil && r.last.buf != nil {
		r.last.buf.release()
	}
	if r.roaming != 0 {
		r.s.readAround(r.mem, -1)
	}
	r.s.unpin()
}

// Open checks that the record is whole, and must precede any read. If verify is
// set, reads verify chunks that have been verified before.
func (r *Record) Open(ctx context.Context, verify bool) error {
	return r.open(ctx, verify, smallRecord)
}

// OpenWhole is Open for a caller that is about to read all of the block. That spares
// a cold record some trips to the disk.
func (r *Record) OpenWhole(ctx context.Context, verify bool) error {
	return r.open(ctx, verify, window)
}

// open fetches all of a record that is no longer than wholeUpTo.
func (r *Record) open(ctx context.Context, verify bool, wholeUpTo int64) (err error) {
	if r.s.ledger.closed.Load() {
		return ErrClosed
	}
	r.mem, r.always = r.s.ledger.files.bytes(ctx, r.s), verify
	defer r.catchFault(ctx, &err, debug.SetPanicOnFault(true))
	if err := r.fetchToOpen(ctx, wholeUpTo); err != nil {
		return err
	}
	var h header
	if _, err := r.parseHeader(ctx, &h, nil); err != nil {
		return err
	}
	if !h.plain() {
		r.last = &lastChunk{index: -1}
		r.last.mu.SetRank(lockorder.LastChunk)
	}
	return r.adopt(ctx, &h)
}

// attach is the rest of Open for a caller that has read the header.
func (r *Record) attach(ctx context.Context, h *header) (err error) {
	defer r.catchFault(ctx, &err, debug.SetPanicOnFault(true))
	return r.adopt(ctx, h)
}

// identify returns what a header says about its block, once that is authenticated.
func (r *Record) identify(ctx context.Context, h *header) (Meta, error) {
	meta, key, ok := r.s.ledger.keys.reveal(h)
	if !ok {
		return Meta{}, r.corrupt(ctx, "its header fails authentication")
	}
	r.key = key
	return meta, nil
}

// adopt takes the record's layout from its header, and looks for its end.
func (r *Record) adopt(ctx context.Context, h *header) error {
	if _, err := r.identify(ctx, h); err != nil {
		return err
	}
	r.plain, r.codec, r.version = h.plain(), h.codec, h.Version
	r.data, r.size, r.stored = h.data(), h.size, h.stored
	end, err := r.read(ctx, h.magic(), int64(len(endMagic)), nil)
	if err != nil {
		return err
	}
	if string(end) != endMagic {
		return r.corrupt(ctx, "its end is missing")
	}
	return nil
}

// parseHeader fills h, and returns the header's bytes in the manner of read.
func (r *Record) parseHeader(ctx context.Context, h *header, buf []byte) ([]byte, error) {
	offset := r.s.word(r.ordinal).offset()
	b, err := r.read(ctx, offset, headerSize, buf)
	if err != nil {
		return nil, err
	}
	b, err = r.read(ctx, offset, int64(headerLength(b)), buf)
	if err != nil {
		return nil, err
	}
	sound := h.parse(b, r.s.salt)
	if !sound || h.offset != offset || h.ordinal != r.ordinal {
		return nil, r.corrupt(ctx, "its header fails its checksum")
	}
	return b, nil
}

// readHeader copies the header to the start of buf, which has room for any.
func (r *Record) readHeader(ctx context.Context, buf []byte) (h header, raw []byte, err error) {
	defer r.catchFault(ctx, &err, debug.SetPanicOnFault(true))
	raw, err = r.parseHeader(ctx, &h, buf)
	if err != nil {
		return h, nil, err
	}
	raw = append(buf[:0], raw...)
	h.ID = raw[headerSize:]
	return h, raw, nil
}

// Size returns the length of the block.
func (r *Record) Size() int64 { return r.size }

// Version returns the block's version. A caller that checks it cannot be given
// another record by someone who has rearranged encrypted files.
func (r *Record) Version() uint64 { return r.version }

// Cold reports whether Open had to wait for the disk.
func (r *Record) Cold() bool { return r.cold }

// Verify checks the chunks that hold n bytes from offset off, as a read would.
func (r *Record) Verify(ctx context.Context, off, n int64) error {
	if err := r.checkRange(off, n); err != nil {
		return err
	}
	return r.verifyInPlace(ctx, off, n)
}

func (r *Record) checkRange(off, n int64) error {
	if r.s.ledger.closed.Load() {
		return ErrClosed
	}
	if off < 0 || n < 0 || n > r.size-off {
		return fmt.Errorf("%d bytes at offset %d are not within a block of %d", n, off, r.size)
	}
	return nil
}

// ReadAt fills p from offset off. The range must lie within the block.
func (r *Record) ReadAt(ctx context.Context, p []byte, off int64) error {
	return r.readAt(ctx, p, off, off+int64(len(p)))
}

// readAt is ReadAt for a caller that will go on up to offset until.
func (r *Record) readAt(ctx context.Context, p []byte, off, until int64) (err error) {
	if err := r.checkRange(off, int64(len(p))); err != nil {
		return err
	}
	r.faultIfMapped(p)
	defer r.catchFault(ctx, &err, debug.SetPanicOnFault(true))
	for fetched := off; len(p) > 0; {
		if off == fetched {
			fetched = windowEnd(off, off+int64(len(p)))
			if err := r.fetchIfInDoubt(ctx, off, fetched, until); err != nil {
				return err
			}
		}
		part := p[:min(int64(len(p)), ChunkSize-off%ChunkSize)]
		if err := r.readPart(ctx, part, off); err != nil {
			return err
		}
		p, off = p[len(part):], off+int64(len(part))
	}
	return nil
}
