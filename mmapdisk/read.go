package mmapdisk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"sync"
	"unsafe"

	"github.com/blockd/blockd/internal/vfs"
)

// A Record reads one record, which stays readable until Close even if it is
// deleted. After Open, its reading methods may be called concurrently.
//
// Reads return the bytes that were written or an error wrapping [ErrCorrupt]. A
// chunk is verified the first time it is read, or every time if Open says so.
type Record struct {
	s       *segment
	ordinal uint32

	// Set by Open.
	always       bool
	plain        bool
	codec        Codec
	key          recordKey
	version      uint64
	mem          []byte // the whole segment, or nil if it is read with pread
	data         int64
	size, stored int64
	last         *lastChunk
}

// lastChunk saves small sequential reads from decoding a chunk again and again.
type lastChunk struct {
	sync.Mutex
	index int64
	buf   *chunkBuffer
}

// Pin returns a live record, without waiting or I/O. The caller has to keep it
// from being deleted or replaced during the call.
func (d *Disk) Pin(at Loc) Record {
	s := d.segmentAt(at.slot())
	s.pins.Add(1)
	return Record{s: s, ordinal: at.ordinal()}
}

// Close lets go of the record. It must be called once, after all reads.
func (r *Record) Close() {
	if r.last != nil && r.last.buf != nil {
		r.last.buf.release()
	}
	r.s.unpin()
}

// Open checks that the record is whole, and must precede any read. If verify is
// set, reads verify chunks that have been verified before.
func (r *Record) Open(ctx context.Context, verify bool) (err error) {
	if r.s.disk.closed.Load() {
		return ErrClosed
	}
	r.mem, r.always = r.s.disk.files.bytes(ctx, r.s), verify
	defer r.survive(&err, debug.SetPanicOnFault(true))
	if err := r.pageIn(ctx); err != nil {
		return err
	}
	var h header
	if _, err := r.parseHeader(ctx, &h, nil); err != nil {
		return err
	}
	if !h.plain() {
		r.last = &lastChunk{index: -1}
	}
	return r.adopt(ctx, &h)
}

// attach is the rest of Open for a caller that has read the header.
func (r *Record) attach(ctx context.Context, h *header) (err error) {
	defer r.survive(&err, debug.SetPanicOnFault(true))
	return r.adopt(ctx, h)
}

// identify returns what a header says about its block, once that is authenticated.
func (r *Record) identify(h *header) (meta Meta, err error) {
	var ok bool
	if meta, r.key, ok = r.s.disk.keys.reveal(h); !ok {
		return Meta{}, r.corrupt("its header fails authentication")
	}
	return meta, nil
}

// adopt takes the record's layout from its header, and looks for its end.
func (r *Record) adopt(ctx context.Context, h *header) error {
	if _, err := r.identify(h); err != nil {
		return err
	}
	r.plain, r.codec, r.version = h.plain(), h.codec, h.Version
	r.data, r.size, r.stored = h.data(), h.size, h.stored
	end, err := r.read(ctx, h.magic(), int64(len(endMagic)), nil)
	if err == nil && string(end) != endMagic {
		err = r.corrupt("its end is missing")
	}
	return err
}

func (r *Record) parseHeader(ctx context.Context, h *header, buf []byte) ([]byte, error) {
	offset := r.s.word(r.ordinal).offset()
	b, err := r.read(ctx, offset, headerSize, buf)
	if err == nil {
		b, err = r.read(ctx, offset, int64(headerLength(b)), buf)
	}
	if err == nil && (!h.parse(b, r.s.salt) || h.offset != offset || h.ordinal != r.ordinal) {
		err = r.corrupt("its header fails its checksum")
	}
	return b, err
}

// readHeader copies the header to the start of buf, which has room for any.
func (r *Record) readHeader(ctx context.Context, buf []byte) (h header, raw []byte, err error) {
	defer r.survive(&err, debug.SetPanicOnFault(true))
	if raw, err = r.parseHeader(ctx, &h, buf); err != nil {
		return h, nil, err
	}
	raw = append(buf[:0], raw...)
	h.ID = raw[headerSize:]
	return h, raw, nil
}

// read returns n bytes of the file: mapped ones, which only a caller that defers
// survive may touch, or else a copy in buf if that is large enough.
func (r *Record) read(ctx context.Context, off, n int64, buf []byte) ([]byte, error) {
	if r.mem != nil {
		if off+n > int64(len(r.mem)) {
			return nil, r.corrupt("it runs past the end of the file")
		}
		return r.mem[off : off+n : off+n], nil
	}
	if int64(cap(buf)) < n {
		buf = make([]byte, n)
	}
	return buf[:n], r.pread(ctx, buf[:n], off)
}

func (r *Record) pread(ctx context.Context, p []byte, off int64) error {
	return r.explain(r.s.disk.files.with(ctx, r.s, func(f vfs.File) error {
		_, err := f.ReadAt(p, off)
		return err
	}))
}

// explain tells damage from failures that say nothing about the record, such as
// a lack of descriptors.
func (r *Record) explain(err error) error {
	switch {
	case errors.Is(err, io.EOF):
		return r.corrupt("it runs past the end of the file")
	case errors.Is(err, errMissing):
		return r.corrupt("the file is missing")
	}
	return err
}

func (r *Record) corrupt(problem string) error {
	r.s.disk.inspect(r.s)
	return fmt.Errorf("%w: record %d of %s: %s", ErrCorrupt, r.ordinal, r.s.path(), problem)
}

// survive, when deferred, turns a fault in the segment's mapping into an error.
// Its second argument is the result of debug.SetPanicOnFault(true).
func (r *Record) survive(err *error, wasOn bool) {
	debug.SetPanicOnFault(wasOn)
	p := recover()
	if p == nil {
		return
	}
	start := uintptr(unsafe.Pointer(unsafe.SliceData(r.mem))) // only compared
	if fault, ok := p.(interface{ Addr() uintptr }); !ok || fault.Addr()-start >= uintptr(len(r.mem)) {
		panic(p)
	}
	*err = r.corrupt("the file is cut short or unreadable")
}

// Size returns the length of the block.
func (r *Record) Size() int64 { return r.size }

// Version returns the block's version. A caller that checks it cannot be given
// another record by someone who has rearranged encrypted files.
func (r *Record) Version() uint64 { return r.version }

// Viewable reports whether the block is mapped as it is, which View needs.
func (r *Record) Viewable() bool { return r.mem != nil && r.plain }

// View calls fn with the block's mapped bytes, which are read-only and valid
// during the call. A fault in them, on the calling goroutine, ends fn.
func (r *Record) View(ctx context.Context, fn func([]byte) error) (err error) {
	if !r.Viewable() {
		return errors.ErrUnsupported
	}
	defer r.survive(&err, debug.SetPanicOnFault(true))
	if err := r.verify(ctx, 0, r.size); err != nil {
		return err
	}
	return fn(r.mem[r.data : r.data+r.size : r.data+r.size])
}

// Verify checks the chunks that hold n bytes from offset off, as a read would.
func (r *Record) Verify(ctx context.Context, off, n int64) (err error) {
	if err := r.checkRange(off, n); err != nil {
		return err
	}
	defer r.survive(&err, debug.SetPanicOnFault(true))
	return r.verify(ctx, off, n)
}

func (r *Record) checkRange(off, n int64) error {
	if r.s.disk.closed.Load() {
		return ErrClosed
	} else if off < 0 || n < 0 || n > r.size-off {
		return fmt.Errorf("%d bytes at offset %d are not within a block of %d", n, off, r.size)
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
	} else if i == 0 {
		return r.s.word(r.ordinal).has(flagVerified)
	}
	bit := r.data/ChunkSize + i // unique, as a whole chunk precedes it
	return r.s.verified[bit/32].Load()&(1<<(bit%32)) != 0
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
		if to = int64(le.Uint64(entry[12:])); i > 0 {
			from = int64(le.Uint64(entry))
		}
		if from < 0 || to <= from || to > r.stored || to-from > longest {
			return 0, 0, 0, r.corrupt(fmt.Sprintf("the bounds of chunk %d are impossible", i))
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
	switch {
	case err != nil:
		return nil, err
	case checksum(0, stored) != sum:
		return nil, r.corrupt(fmt.Sprintf("chunk %d fails its checksum", i))
	case r.key.aead != nil:
		var authentic bool
		if stored, authentic = r.key.open(buf, stored, i); !authentic {
			return nil, r.corrupt(fmt.Sprintf("chunk %d fails authentication", i))
		}
	case r.always || !r.plain:
	case i == 0:
		r.s.flag(r.ordinal, flagVerified)
	default:
		bit := r.data/ChunkSize + i
		r.s.verified[bit/32].Or(1 << (bit % 32))
	}
	return stored, nil
}

// ReadAt fills p from offset off. The range must lie within the block.
func (r *Record) ReadAt(ctx context.Context, p []byte, off int64) (err error) {
	if err := r.checkRange(off, int64(len(p))); err != nil {
		return err
	}
	defer r.survive(&err, debug.SetPanicOnFault(true))
	for len(p) > 0 {
		part := p[:min(int64(len(p)), ChunkSize-off%ChunkSize)]
		if err := r.readPart(ctx, part, off); err != nil {
			return err
		}
		p, off = p[len(part):], off+int64(len(part))
	}
	return nil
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
	r.last.Lock()
	defer r.last.Unlock()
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

// decode fills p with a whole chunk.
func (r *Record) decode(ctx context.Context, p []byte, i int64) error {
	buf := p[:len(p):len(p)]
	if r.mem == nil && !r.plain || r.key.aead != nil && r.codec != None {
		scratch := getChunkBuffer()
		defer scratch.release()
		buf = scratch[:]
	}
	stored, err := r.chunk(ctx, i, buf)
	if err == nil && !r.codec.decode(p, stored) {
		err = r.corrupt(fmt.Sprintf("chunk %d cannot be decoded", i))
	}
	return err
}
