package frame

import (
	"fmt"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/zeebo/xxh3"

	"github.com/blockd/blockd/internal/lend"
)

// An Encoding says how chunks are compressed and checksummed.
type Encoding uint8

// Chunks from disk travel as they are stored, with their CRC-32C. Fresh ones have
// no checksum yet, and get XXH3, which costs each end a fraction as much.
const (
	Plain Encoding = iota
	S2
	Zstd
	Fresh
)

// Chunks describe a payload: Size bytes of a block from Offset, in chunks that
// each decode to ChunkSize bytes, but for the last.
type Chunks struct {
	Offset   int64
	Size     int
	Encoding Encoding
	Count    int
	Each     [lend.MaxChunks]lend.Chunk
}

// Describe makes d describe at most MaxPayload bytes, which lie at off in a block.
func (d *Chunks) Describe(data []byte, off int64) {
	d.Offset, d.Size, d.Encoding, d.Count = off, len(data), Fresh, 0
	for chunk := range slices.Chunk(data, ChunkSize) {
		d.Each[d.Count] = lend.Chunk{Length: uint32(len(chunk)), Sum: Fresh.sum(chunk)}
		d.Count++
	}
}

// DescribeRun makes d describe stored chunks. The codecs on disk have the numbers
// of the first three encodings.
func (d *Chunks) DescribeRun(run *lend.Run) {
	*d = Chunks{run.Offset, run.Size, Encoding(run.Codec), run.Count, run.Chunks}
}

// Length returns the length of the payload.
func (d *Chunks) Length() (n int) {
	for _, chunk := range d.Each[:d.Count] {
		n += int(chunk.Length)
	}
	return n
}

// Compressed reports whether the payload has to be decoded.
func (d *Chunks) Compressed() bool { return d.Encoding == S2 || d.Encoding == Zstd }

// sizeOf returns what a chunk decodes to.
func (d *Chunks) sizeOf(i int) int { return min(ChunkSize, d.Size-i*ChunkSize) }

func (d *Chunks) code(c *coder) {
	c.size(&d.Offset)
	u32(c, &d.Size)
	u8(c, &d.Encoding)
	c.require(d.Size >= 0 && d.Size <= MaxPayload && d.Offset <= 1<<62 && d.Encoding <= Fresh)
	if c.bad {
		return
	}
	d.Count = (d.Size + ChunkSize - 1) / ChunkSize
	for i := range d.Count {
		u32(c, &d.Each[i].Length)
		u32(c, &d.Each[i].Sum)
		length, size := d.Each[i].Length, uint32(d.sizeOf(i))
		c.require(length == size || length < size && d.Compressed())
	}
}

func (e Encoding) sum(chunk []byte) uint32 {
	if e == Fresh {
		return uint32(xxh3.Hash(chunk))
	}
	return crc(chunk)
}

func (d *Chunks) verify(i int, stored []byte) error {
	if d.Encoding.sum(stored) != d.Each[i].Sum {
		return fmt.Errorf("%w at offset %d", ErrChecksum, d.Offset+int64(i)*ChunkSize)
	}
	return nil
}

// zstdDecoder starts no goroutines, as it is used on whole buffers only. Its
// output is bounded by the capacity that it is given.
var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(ChunkSize), zstd.WithDecodeAllCapLimit(true))
})

// expand fills chunk from its compressed form, which must fit exactly.
func (e Encoding) expand(chunk, stored []byte) error {
	out, err := e.decompress(chunk, stored)
	if err != nil || len(out) != len(chunk) {
		return fmt.Errorf("%w: a chunk cannot be decoded", ErrChecksum)
	}
	if &out[0] != &chunk[0] {
		copy(chunk, out)
	}
	return nil
}

// decompress never allocates more than the size of chunk, and uses that if it can.
func (e Encoding) decompress(chunk, stored []byte) ([]byte, error) {
	if e == Zstd {
		decoder, err := zstdDecoder()
		if err != nil {
			return nil, err
		}
		return decoder.DecodeAll(stored, chunk[:0:len(chunk)])
	}
	if n, _ := s2.DecodedLen(stored); n != len(chunk) {
		return nil, s2.ErrCorrupt
	}
	return s2.Decode(chunk, stored)
}
