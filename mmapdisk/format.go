package mmapdisk

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
)

const (
	// ChunkSize is the unit in which blocks are checksummed and compressed.
	ChunkSize = 64 << 10
	// MaxIDLength is the length of the longest id, in bytes.
	MaxIDLength = 2048
	// MaxSize is the size of the largest block, in bytes.
	MaxSize = 1 << 40

	formatVersion = 1
	// maxHeader is the length of the longest header, with its id as it is stored.
	maxHeader = headerSize + MaxIDLength + idOverhead

	segmentMagic = "blockdsg"
	marksOffset  = 32 // the marks follow the segment's header
	sectorSize   = 512
	footerSize   = 24
	footerMagic  = "seal"

	// Neither mark is zero, and no likely fault turns one into the other.
	markLive = 0x5a
	markDead = 0xc3

	headerSize = 52
	alignment  = 8
	// A plain block of alignedFrom bytes or more starts on a multiple of dataAlignment, and
	// one with a file of its own at privateData. The padding lies before the record's header.
	alignedFrom   = 512
	dataAlignment = 64
	maxPadding    = dataAlignment - alignment
	privateData   = 4096
	// endMagic closes a record. A file that has been cut short reads as zeros up
	// to the end of its last page, and this is how a read notices cheaply.
	endMagic = "end."

	plainEntrySize = 4  // a chunk's checksum
	codedEntrySize = 12 // a chunk's checksum and where it ends

	// minCost is the cost of an empty block with a one-byte id.
	minCost = 64 + headerSize + 1

	minSegmentSize = 64 << 10
	maxSegmentSize = 128 << 20
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func checksum(seed uint32, b []byte) uint32 { return crc32.Update(seed, castagnoli, b) }

func alignUp(n, to int64) int64 { return (n + to - 1) &^ (to - 1) }

func chunksIn(size int64) int64 { return (size + ChunkSize - 1) / ChunkSize }

// Meta is what a record says about its block.
type Meta struct {
	// ID has 1 to MaxIDLength bytes.
	ID []byte
	// Version orders the records of one id.
	Version uint64
	// Expiry (below 1<<48), Generation and Tag are kept for the caller.
	Expiry     int64
	Generation uint64
	Tag        uint8
}

// A header begins a record, and stands for it in the segment's table. Its ID is
// as stored: [keyring.reveal] has the block's.
type header struct {
	Meta
	offset  int64 // of the record in its file
	ordinal uint32
	size    int64 // of the block
	stored  int64 // of its chunks as they lie in the file
	codec   Codec
	cipher  uint8
}

// data returns the offset of the first chunk.
func (h *header) data() int64 { return h.offset + alignUp(h.length(), alignment) }

// length counts the header with its id.
func (h *header) length() int64 { return headerSize + int64(len(h.ID)) }

// magic returns the offset of the record's endMagic.
func (h *header) magic() int64 { return h.data() + h.stored + chunksIn(h.size)*entrySize(h.plain()) }

// plain reports whether the block's bytes lie in the file as they are.
func (h *header) plain() bool { return h.codec == None && h.cipher == 0 }

func entrySize(plain bool) int64 {
	if plain {
		return plainEntrySize
	}
	return codedEntrySize
}

func (h *header) end() int64 { return alignUp(h.magic()+int64(len(endMagic)), alignment) }

func (h *header) aligned() bool { return h.plain() && h.size >= alignedFrom }

// placeAfter gives the record the first offset from end on at which it may lie.
func (h *header) placeAfter(end int64) {
	h.offset = end
	if h.aligned() {
		h.offset += alignUp(h.data(), dataAlignment) - h.data()
	}
}

// cost is the most that a record takes in a shared segment, its table entry included.
func (h *header) cost() int64 {
	cost := h.end() - h.offset + h.length()
	if h.aligned() {
		return cost + maxPadding
	}
	return cost
}

// A record that is padded is not encrypted, so its padding fits in what maxCost allows for that.
const _ uint = 2*idOverhead - maxPadding

// maxCost bounds the cost of a record, however it is encoded.
func maxCost(idLength int, size int64) int64 {
	return 2*int64(headerSize+idLength+idOverhead) + size + chunksIn(size)*(codedEntrySize+tagSize) + int64(len(endMagic)) + 2*alignment
}

// put writes the header and its id to b. The checksum is seeded with the
// segment's salt and covers the offset, so bytes inside a block cannot pass for
// a record.
func (h *header) put(b []byte, salt uint32) {
	le.PutUint32(b[4:], uint32(h.offset))
	le.PutUint32(b[8:], h.ordinal)
	le.PutUint16(b[12:], uint16(len(h.ID)))
	b[14], b[15] = uint8(h.codec), h.cipher
	le.PutUint64(b[16:], h.Version)
	le.PutUint64(b[24:], h.Generation)
	put48(b[32:], h.size)
	put48(b[38:], h.stored)
	put48(b[44:], h.Expiry)
	b[50], b[51] = h.Tag, 0
	copy(b[headerSize:], h.ID)
	le.PutUint32(b, checksum(salt, b[4:h.length()]))
}

// headerLength returns the length, with the id, of the header that begins b.
func headerLength(b []byte) int { return headerSize + int(le.Uint16(b[12:])) }

// parse is the inverse of put. The id points into b.
func (h *header) parse(b []byte, salt uint32) bool {
	if len(b) < headerSize {
		return false
	}
	n := headerLength(b)
	if n == headerSize || n > min(len(b), maxHeader) || le.Uint32(b) != checksum(salt, b[4:n]) {
		return false
	}
	h.offset, h.ordinal = int64(le.Uint32(b[4:])), le.Uint32(b[8:])
	h.codec, h.cipher = Codec(b[14]), b[15]
	h.Version, h.Generation = le.Uint64(b[16:]), le.Uint64(b[24:])
	h.size, h.stored, h.Expiry = get48(b[32:]), get48(b[38:]), get48(b[44:])
	h.Tag, h.ID = b[50], b[headerSize:n]
	payload := h.stored - int64(h.cipher)*chunksIn(h.size)*tagSize
	return h.offset%alignment == 0 && h.offset < maxSegmentSize && h.ordinal < 1<<ordinalBits &&
		h.size <= MaxSize && payload >= 0 && payload <= h.size && (h.codec != None || payload == h.size) &&
		h.codec <= Zstd && h.cipher <= cipherGCM
}

func put48(b []byte, v int64) {
	le.PutUint32(b, uint32(v))
	le.PutUint16(b[4:], uint16(v>>32))
}

func get48(b []byte) int64 { return int64(le.Uint32(b)) | int64(le.Uint16(b[4:]))<<32 }

// marksFor returns how many records a shared segment of the given size can hold.
func marksFor(size int64) int { return int(size/minCost) + 1 }

// recordsStart returns the offset of the first record, which follows the marks.
func recordsStart(marks int) int64 { return alignUp(marksOffset+int64(marks), sectorSize) }

func segmentHeader(marks int, keyID uint64) []byte {
	b := make([]byte, marksOffset)
	copy(b, segmentMagic)
	le.PutUint32(b[8:], formatVersion)
	le.PutUint32(b[12:], uint32(marks))
	le.PutUint64(b[16:], keyID)
	le.PutUint32(b[28:], checksum(0, b[:28]))
	return b
}

// parseSegmentHeader returns the number of marks, or zero if b is damaged.
func parseSegmentHeader(b []byte, keyID uint64) (marks int, err error) {
	if len(b) < marksOffset || string(b[:8]) != segmentMagic || le.Uint32(b[28:]) != checksum(0, b[:28]) {
		return 0, nil
	}
	if version := le.Uint32(b[8:]); version != formatVersion {
		return 0, unknownFormat(version)
	}
	if le.Uint64(b[16:]) != keyID {
		return 0, fmt.Errorf("%w: the file and the store's KEY files do not belong together, or those are lost", ErrWrongKey)
	}
	return int(min(le.Uint32(b[12:]), 1<<ordinalBits)), nil
}

type unknownFormat uint32

func (v unknownFormat) Error() string {
	return fmt.Sprintf("written in format %d, and this release reads up to %d: use a newer one", uint32(v), formatVersion)
}

// A footer ends a sealed segment.
type footer struct {
	table int64  // the table's offset; it runs up to the footer
	sum   uint32 // the table's checksum
	count uint32 // the ordinals in use
}

func (f footer) append(b []byte, salt uint32) []byte {
	b = le.AppendUint64(b, uint64(f.table))
	b = le.AppendUint32(b, f.sum)
	b = le.AppendUint32(b, f.count)
	b = append(b, footerMagic...)
	return le.AppendUint32(b, checksum(salt, b[len(b)-footerSize+4:]))
}

func parseFooter(b []byte, salt uint32) (footer, bool) {
	f := footer{int64(le.Uint64(b)), le.Uint32(b[8:]), le.Uint32(b[12:])}
	return f, string(b[16:20]) == footerMagic && le.Uint32(b[20:]) == checksum(salt, b[:20]) &&
		f.table > 0 && f.count <= 1<<ordinalBits
}

// A segment's salt is in its name, where no damage to the file can reach it.
func segmentName(number uint64, salt uint32) string {
	return fmt.Sprintf("%012x-%08x.seg", number, salt)
}

func parseSegmentName(name string) (number uint64, salt uint32, ok bool) {
	first, second, _ := strings.Cut(strings.TrimSuffix(name, ".seg"), "-")
	number, _ = strconv.ParseUint(first, 16, 48)
	wide, _ := strconv.ParseUint(second, 16, 32)
	return number, uint32(wide), name == segmentName(number, uint32(wide))
}
