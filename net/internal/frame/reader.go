package frame

import (
	"fmt"
	"io"
	"sync"
)

// MinBuffer is the least buffer that a Reader needs.
const MinBuffer = HeaderSize + MaxFields

// peekSize is how far a Reader reads ahead after a large payload. Another is
// likely to follow, and what is not buffered is not copied twice.
const peekSize = 512

// A Reader decodes a stream of frames. It reads from its source only when it
// cannot go on otherwise, and a failed read loses nothing: after a timeout, Next
// skips what was left of the frame.
type Reader struct {
	from       io.Reader
	buf        []byte
	start, end int  // the bytes of buf that are yet to be used
	left       int  // of the current payload
	large      bool // the current payload has at least a chunk
	message    Message
}

// NewReader returns a reader with a buffer of size bytes, at least MinBuffer.
func NewReader(from io.Reader, size int) *Reader {
	return &Reader{from: from, buf: make([]byte, max(size, MinBuffer))}
}

// Next skips any unread payload and returns the next message, which is valid
// until the next call; its Body, only until the payload is read. With
// [ErrUnsupported], the message has its Type and Tag.
func (r *Reader) Next() (*Message, error) {
	for r.left > 0 {
		if err := r.fill(1, len(r.buf)); err != nil {
			return nil, err
		}
		n := min(r.left, r.end-r.start)
		r.start, r.left = r.start+n, r.left-n
	}
	ahead := len(r.buf)
	if r.large {
		ahead = peekSize
	}
	if err := r.fill(HeaderSize, ahead); err != nil {
		return nil, err
	}
	header := r.buf[r.start:][:HeaderSize]
	fields, payload := int(le.Uint16(header[2:])), le.Uint32(header[4:])
	if crc(header[:20]) != le.Uint32(header[20:]) {
		return nil, fmt.Errorf("%w: its header fails its checksum", ErrFraming)
	}
	if fields > MaxFields || payload > MaxPayload {
		return nil, fmt.Errorf("%w: it has %d bytes of fields and %d of payload, and the limits are %d and %d",
			ErrFraming, fields, payload, MaxFields, MaxPayload)
	}
	if err := r.fill(HeaderSize+fields, ahead); err != nil {
		return nil, err
	}
	header = r.buf[r.start:][:HeaderSize] // fill may have moved it
	c := coder{b: r.buf[r.start+HeaderSize:][:fields], decoding: true}
	if crc(c.b) != le.Uint32(header[16:]) {
		return nil, fmt.Errorf("%w: its fields fail their checksum", ErrFraming)
	}
	r.start += HeaderSize + fields
	r.left, r.large = int(payload), payload >= ChunkSize

	m := &r.message
	*m = Message{Type: Type(header[0]), Flags: Flags(header[1]), Tag: le.Uint64(header[8:])}
	if !m.Type.Known() {
		return m, fmt.Errorf("%w: %v is unknown to this release", ErrUnsupported, m.Type)
	}
	if unknown := m.Flags &^ types[m.Type].flags; unknown != 0 {
		return m, fmt.Errorf("%w: %v has the flags %#x, which are unknown to this release", ErrUnsupported, m.Type, uint8(unknown))
	}
	m.code(&c)
	if c.bad || m.Data.Length() != r.left {
		m.Data = Chunks{}
		return m, fmt.Errorf("%w: %v has a field that is missing or out of range", ErrUnsupported, m.Type)
	}
	return m, nil
}

// More reports whether bytes beyond the current frame have been read.
func (r *Reader) More() bool { return r.end-r.start > r.left }

// fill buffers at least need bytes, and reads no further than ahead if that is more.
func (r *Reader) fill(need, ahead int) error {
	if r.end-r.start >= need {
		return nil
	}
	r.start, r.end = 0, copy(r.buf, r.buf[r.start:r.end])
	n, err := io.ReadAtLeast(r.from, r.buf[r.end:max(need, ahead)], need-r.end)
	r.end += n
	return err
}

// readAtLeast fills need bytes of p with the payload's next, and the rest if they are at hand.
func (r *Reader) readAtLeast(p []byte, need int) (n int, err error) {
	if !r.large && len(p) <= len(r.buf)/2 { // the same call can bring the frames that follow
		if err := r.fill(len(p), len(r.buf)); err != nil {
			return 0, err
		}
	}
	n = copy(p, r.buf[r.start:r.end])
	r.start += n
	more, err := io.ReadAtLeast(r.from, p[n:], need-n)
	r.left -= n + more
	return n + more, err
}

// Payload verifies the current message's payload and fills p with it, from offset
// off of the block. That range must lie within the message's Data. After an error
// p may hold anything.
func (r *Reader) Payload(p []byte, off int64) error {
	d := &r.message.Data
	if d.Compressed() || len(p) != d.Size {
		return r.decode(p, int(off-d.Offset))
	}
	// Each chunk is verified when it is there, while the rest are on their way.
	filled := 0
	for i := range d.Count {
		start := i * ChunkSize
		end := start + d.sizeOf(i)
		if filled < end {
			n, err := r.readAtLeast(p[filled:], end-filled)
			if err != nil {
				return err
			}
			filled += n
		}
		if err := d.verify(i, p[start:end]); err != nil {
			return err
		}
	}
	return nil
}

type scratch struct{ stored, plain [ChunkSize]byte }

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// decode is Payload, chunk by chunk, leaving out the first skip bytes.
func (r *Reader) decode(p []byte, skip int) error {
	d, s := &r.message.Data, scratches.Get().(*scratch)
	defer scratches.Put(s)
	for i := 0; len(p) > 0; i++ {
		size, chunk := d.sizeOf(i), s.stored[:d.Each[i].Length]
		if _, err := r.readAtLeast(chunk, len(chunk)); err != nil {
			return err
		}
		if err := d.verify(i, chunk); err != nil {
			return err
		}
		inPlace := len(chunk) < size && skip == 0 && len(p) >= size
		if stored := chunk; len(stored) < size { // else it did not shrink
			chunk = s.plain[:size]
			if inPlace {
				chunk = p[:size]
			}
			if err := d.Encoding.expand(chunk, stored); err != nil {
				return err
			}
		}
		chunk = chunk[min(skip, size):]
		skip = max(skip-size, 0)
		if !inPlace {
			copy(p, chunk)
		}
		p = p[min(len(p), len(chunk)):]
	}
	return nil
}
