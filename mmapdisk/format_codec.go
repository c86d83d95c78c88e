package mmapdisk

import (
	"context"
	"runtime"
	"sync"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"

	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/wake"
)

// A Codec compresses chunks. Its value is stored in each record.
type Codec uint8

// The codecs.
const (
	None Codec = iota
	S2
	Zstd
)

// A chunkBuffer holds a chunk, also one that a codec has made longer.
type chunkBuffer [ChunkSize + 1024]byte

var chunkBuffers = sync.Pool{New: func() any { return new(chunkBuffer) }}

func getChunkBuffer() *chunkBuffer { return chunkBuffers.Get().(*chunkBuffer) }

func (b *chunkBuffer) release() { chunkBuffers.Put(b) }

// spareTurns bounds the second buffers that coding in place takes. A turn is held only
// while computing, so a transfer that waits for its peer or its disk has one buffer.
var spareTurns = wake.NewSharedTurn(lockorder.Leaf, 8)

// withSpare calls fn with a copy of b, so that fn can overwrite b.
func withSpare(b []byte, fn func(copied []byte)) {
	_ = spareTurns.Take(context.Background()) // it fails only with its context
	defer spareTurns.Give()
	spare := getChunkBuffer()
	defer spare.release()
	fn(spare[:copy(spare[:], b)])
}

// The zstd coders are shared by all disks. Used on whole buffers, they start no
// goroutines. Their constructors fail only on bad options.
var (
	zstdEncoder = sync.OnceValue(func() *zstd.Encoder {
		return must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
			zstd.WithWindowSize(ChunkSize), zstd.WithLowerEncoderMem(true),
			zstd.WithEncoderConcurrency(min(runtime.GOMAXPROCS(0), 4))))
	})
	zstdDecoder = sync.OnceValue(func() *zstd.Decoder {
		return must(zstd.NewReader(nil, zstd.WithDecoderMaxMemory(ChunkSize),
			zstd.WithDecoderConcurrency(min(runtime.GOMAXPROCS(0), 16))))
	})
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// compress returns chunk coded in scratch, if that saves enough, and otherwise chunk as it
// was. The chunk may lie at the start of scratch.
func (c Codec) compress(scratch *chunkBuffer, chunk []byte) (stored []byte) {
	if &chunk[0] == &scratch[0] {
		withSpare(chunk, func(copied []byte) { stored = scratch[:copy(scratch[:], c.compress(scratch, copied))] })
		return stored
	}
	if coded := c.encode(scratch, chunk); len(coded)+codedEntrySize < len(chunk)-len(chunk)/8 {
		return coded
	}
	return chunk
}

func (c Codec) encode(scratch *chunkBuffer, chunk []byte) []byte {
	if c == S2 {
		return s2.Encode(scratch[:], chunk)
	}
	return zstdEncoder().EncodeAll(chunk, scratch[:0])
}

// decode fills chunk from its stored form, which may lie at its start, and reports
// whether it fit exactly.
func (c Codec) decode(chunk, stored []byte) (fits bool) {
	chunk = chunk[:len(chunk):len(chunk)]
	switch {
	case len(stored) == len(chunk): // it did not shrink
		copy(chunk, stored)
		return true
	case len(stored) > 0 && &stored[0] == &chunk[0]:
		withSpare(stored, func(copied []byte) { fits = c.decode(chunk, copied) })
		return fits
	case c == S2:
		if n, err := s2.DecodedLen(stored); err != nil || n != len(chunk) {
			return false
		}
		_, err := s2.Decode(chunk, stored)
		return err == nil
	}
	out, err := zstdDecoder().DecodeAll(stored, chunk[:0])
	if err != nil || len(out) != len(chunk) {
		return false
	}
	if &out[0] != &chunk[0] {
		copy(chunk, out)
	}
	return true
}

// A chunker turns a block, chunk by chunk, into stored bytes and a chunk table.
type chunker struct {
	codec        Codec
	keys         *keyring
	key          recordKey
	chunks       []chunkEntry
	size, stored int64
	shrank       bool
	misses       int // chunks since one last shrank
}

type chunkEntry struct{ sum, length uint32 }

func newChunker(codec Codec, keys *keyring) chunker {
	return chunker{codec: codec, keys: keys, key: keys.next()}
}

// transforms reports whether add needs scratch.
func (c *chunker) transforms() bool { return c.codec != None || c.keys != nil }

// add takes the next chunk and returns what to store: the chunk itself or a
// part of scratch. The chunk may lie at the start of scratch.
func (c *chunker) add(chunk []byte, scratch *chunkBuffer) []byte {
	stored := chunk
	// Data that has not been shrinking is only sampled.
	if c.codec != None && (c.misses < 4 || c.misses%8 == 0) {
		stored = c.codec.compress(scratch, chunk)
		if len(stored) < len(chunk) {
			c.misses, c.shrank = -1, true
		}
	}
	if c.keys != nil {
		stored = c.key.seal(scratch[:], stored, len(c.chunks))
	}
	c.misses++
	c.chunks = append(c.chunks, chunkEntry{checksum(0, stored), uint32(len(stored))})
	c.size += int64(len(chunk))
	c.stored += int64(len(stored))
	return stored
}

// header describes the chunks so far. If none shrank or is encrypted, the record is
// a plain one, which can be viewed in place and sent with sendfile.
func (c *chunker) header(meta Meta) header {
	h := header{Meta: meta, size: c.size, stored: c.stored}
	if c.shrank {
		h.codec = c.codec
	}
	c.keys.conceal(&h, c.key)
	return h
}

// appendTail appends what follows the chunks: their table, endMagic and padding.
func (c *chunker) appendTail(b []byte) []byte {
	start, end := len(b), uint64(0)
	for _, chunk := range c.chunks {
		b = le.AppendUint32(b, chunk.sum)
		if c.shrank || c.keys != nil {
			end += uint64(chunk.length)
			b = le.AppendUint64(b, end)
		}
	}
	b = append(b, endMagic...)
	length := c.stored + int64(len(b)-start)
	return append(b, make([]byte, alignUp(length, alignment)-length)...)
}
