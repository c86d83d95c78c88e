package shuffle

import (
	"encoding/binary"
	"math"
	"math/bits"
)

// A Record is a key and its value. Those that an iterator yields point into
// memory outside the Go heap and are valid for that step of the loop only: do
// not write to them, and use bytes.Clone to keep them.
type Record struct {
	Key, Value []byte
}

// A CombineFunc folds value into sum, which stands for the earlier values of
// the same key, and returns the result. Like append, it may change and extend
// sum; it must keep none of its arguments.
//
// Either side may be the result of earlier calls, so the function must be
// associative. It need not be commutative. It is called from several goroutines
// at once. If it panics, the records are lost, and the panic comes out of a later
// call that adds or reads them, or else as the error of Close.
type CombineFunc func(key, sum, value []byte) []byte

// In memory and on disk, a record is the lengths of its key and its value, as
// uvarints, followed by the two.

func recordSize(keyLen, valueLen int) int {
	return uvarintSize(keyLen) + uvarintSize(valueLen) + keyLen + valueLen
}

func uvarintSize(n int) int { return (bits.Len(uint(n)|1) + 6) / 7 }

func appendLengths(dst []byte, keyLen, valueLen int) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(dst, uint64(keyLen)), uint64(valueLen))
}

func appendRecord(dst, key, value []byte) []byte {
	return append(append(appendLengths(dst, len(key), len(value)), key...), value...)
}

// bounds are the offsets of a record's parts.
type bounds struct{ key, value, end int }

func (b bounds) keyIn(data []byte) []byte { return data[b.key:b.value:b.value] }

func (b bounds) recordIn(data []byte) Record {
	return Record{b.keyIn(data), data[b.value:b.end:b.end]}
}

// maxShort is the size of the longest record whose lengths have one byte each.
const maxShort = 2 + 2*0x7f

// parseShort is parseRecord for lengths of one byte each. It can be inlined in a hot loop.
func parseShort(data []byte, at int) (b bounds, short bool) {
	if at+1 >= len(data) {
		return b, false
	}
	keyLen, valueLen := int(data[at]), int(data[at+1])
	return bounds{at + 2, at + 2 + keyLen, at + 2 + keyLen + valueLen}, keyLen|valueLen < 0x80
}

// parseRecord finds the record that starts at data[at]. If it is malformed, or
// cut short, the end returned lies past the end of data.
func parseRecord(data []byte, at int) bounds {
	if b, short := parseShort(data, at); short {
		return b
	}
	malformed := bounds{end: len(data) + 1}
	keyLen, n := binary.Uvarint(data[at:])
	if n <= 0 {
		return malformed
	}
	valueLen, m := binary.Uvarint(data[at+n:])
	if m <= 0 || max(keyLen, valueLen) > uint64(len(data)) {
		return malformed
	}
	value := at + n + m + int(keyLen)
	return bounds{at + n + m, value, value + int(valueLen)}
}

// appendAt is append(dst, src[from:to]...). To spare a short record the call that append
// makes, it may change the rest of dst's capacity.
func appendAt(dst, src []byte, from, to int) []byte {
	const half, short = 16, 32
	if n := len(dst); to-from <= short && from+short <= len(src) && n+short <= cap(dst) {
		out, in := dst[n:n+short], src[from:from+short]
		*(*[half]byte)(out) = *(*[half]byte)(in)
		*(*[half]byte)(out[half:]) = *(*[half]byte)(in[half:])
		return dst[:n+to-from]
	}
	return append(dst, src[from:to]...)
}

// prefixAt returns the first eight bytes of data[from:to], padded with zeros. If two
// prefixes differ, the bytes that they begin are in the same order.
func prefixAt(data []byte, from, to int) uint64 {
	var word [8]byte
	if data = data[from:]; len(data) >= len(word) {
		word = [8]byte(data)
	} else {
		copy(word[:], data)
	}
	return binary.BigEndian.Uint64(word[:]) &^ (math.MaxUint64 >> (8 * uint(to-from)))
}

// sharedLen returns the length of the longest prefix of both a and b.
func sharedLen(a, b []byte) int {
	n := min(len(a), len(b))
	if string(a[:n]) == string(b[:n]) {
		return n
	}
	i := 0
	for ; i+8 <= n; i += 8 {
		if diff := le.Uint64(a[i:]) ^ le.Uint64(b[i:]); diff != 0 {
			return i + bits.TrailingZeros64(diff)/8
		}
	}
	for a[i] == b[i] {
		i++
	}
	return i
}

var le = binary.LittleEndian
