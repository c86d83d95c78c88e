// Package frame encodes and decodes the native protocol, which docs/protocol.md
// specifies. It knows what messages look like, and nothing of their order.
//
// A frame is a header, a message's fields and a payload. The header has a
// checksum of its own, so a damaged length is noticed before anyone waits for
// that many bytes. The payload is block data. It is never buffered here: a
// sender writes it from where it lies, and a receiver reads it to where it belongs.
package frame

import (
	"encoding/binary"
	"errors"
	"hash/crc32"

	"github.com/blockd/blockd/internal/lend"
)

// Protocol is the token of the HTTP upgrade, and carries the version.
const Protocol = "blockd/1"

// The sizes of a frame's parts, in bytes.
const (
	HeaderSize = 24
	MaxFields  = 16 << 10
	ChunkSize  = 64 << 10
	MaxPayload = lend.MaxChunks * ChunkSize
)

var (
	// ErrFraming means that the stream is damaged or out of bounds, and that
	// nothing more can be read from it.
	ErrFraming = errors.New("bad frame")
	// ErrUnsupported means that a sound frame holds a message that this release
	// does not understand. The next frame can be read.
	ErrUnsupported = errors.ErrUnsupported
	// ErrChecksum means that a payload is damaged. The next frame can be read.
	ErrChecksum = errors.New("data fails its checksum")
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func crc(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

// Append appends the header and fields of m's frame to b. The payload, of
// m.Data.Length() bytes, has to follow.
func Append(b []byte, m *Message) []byte {
	start := len(b)
	c := coder{b: append(b, make([]byte, HeaderSize)...)}
	m.code(&c)
	header, fields := c.b[start:start+HeaderSize], c.b[start+HeaderSize:]
	header[0], header[1] = byte(m.Type), byte(m.Flags)
	le.PutUint16(header[2:], uint16(len(fields)))
	le.PutUint32(header[4:], uint32(m.Data.Length()))
	le.PutUint64(header[8:], m.Tag)
	le.PutUint32(header[16:], crc(fields))
	le.PutUint32(header[20:], crc(header[:20]))
	return c.b
}

// A coder walks over a message's fields, appending them to b or taking them from
// it. So each layout is written once, and the two directions cannot disagree.
type coder struct {
	b        []byte
	decoding bool
	bad      bool // a field is missing or out of range
}

// take returns the next n bytes, or nil if there are fewer.
func (c *coder) take(n int) (field []byte) {
	if n > len(c.b) {
		c.b, c.bad = nil, true
		return nil
	}
	field, c.b = c.b[:n:n], c.b[n:]
	return field
}

// require marks a decoded message as bad unless ok.
func (c *coder) require(ok bool) { c.bad = c.bad || !ok }

func u8[T ~uint8 | ~int](c *coder, v *T) {
	if !c.decoding {
		c.b = append(c.b, byte(*v))
		return
	}
	if b := c.take(1); b != nil {
		*v = T(b[0])
	}
}

func u32[T ~uint32 | ~int](c *coder, v *T) {
	if !c.decoding {
		c.b = le.AppendUint32(c.b, uint32(*v))
		return
	}
	if b := c.take(4); b != nil {
		*v = T(le.Uint32(b))
	}
}

func u64[T ~uint64 | ~int64](c *coder, v *T) {
	if !c.decoding {
		c.b = le.AppendUint64(c.b, uint64(*v))
		return
	}
	if b := c.take(8); b != nil {
		*v = T(le.Uint64(b))
	}
}

// size codes a number of bytes or an offset.
func (c *coder) size(v *int64) {
	u64(c, v)
	c.require(*v >= 0)
}

// text codes bytes after their length. A decoded slice points into the frame.
func text[T string | []byte](c *coder, v *T) {
	if !c.decoding {
		c.b = append(le.AppendUint16(c.b, uint16(len(*v))), *v...)
		return
	}
	if b := c.take(2); b != nil {
		*v = T(c.take(int(le.Uint16(b))))
	}
}
