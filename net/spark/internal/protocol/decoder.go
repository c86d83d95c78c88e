// Package protocol reads the requests that Spark sends to an external shuffle
// service, and writes the replies. It does no I/O of its own and keeps no state.
//
// There are two layers. A frame is an int64 length that counts itself, a type
// and that type's fields. The body of an RPC frame is a block message: an id and
// its fields. Numbers are big-endian; a string or a list has an int32 in front.
//
// What is decoded points into the bytes it came from. A list is checked once
// and then walked in place, so no count from the wire ever sizes an allocation,
// and a request for a million blocks costs only its own bytes.
package protocol

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
)

// MaxName is the length of the longest id of an application, an executor, a
// block or a stream.
const MaxName = 255

var errShort = errors.New("the message is cut short")

// A Decoder takes fields off the front of a message. After the first error it
// yields zeros, so a caller checks Err once, at the end.
type Decoder struct {
	rest []byte
	err  error
}

// NewDecoder returns a decoder of message.
func NewDecoder(message []byte) *Decoder { return &Decoder{rest: message} }

// Err returns the first error.
func (d *Decoder) Err() error { return d.err }

func (d *Decoder) fail(err error) {
	if d.err == nil {
		d.rest, d.err = nil, err
	}
}

func (d *Decoder) take(n int) []byte {
	if n > len(d.rest) {
		d.fail(errShort)
		return nil
	}
	taken := d.rest[:n:n]
	d.rest = d.rest[n:]
	return taken
}

// Byte takes one byte.
func (d *Decoder) Byte() byte {
	if b := d.take(1); b != nil {
		return b[0]
	}
	return 0
}

func (d *Decoder) int32() int32 {
	if b := d.take(4); b != nil {
		return int32(binary.BigEndian.Uint32(b))
	}
	return 0
}

func (d *Decoder) int64() int64 {
	if b := d.take(8); b != nil {
		return int64(binary.BigEndian.Uint64(b))
	}
	return 0
}

// count takes the length of a list whose items have at least itemSize bytes.
func (d *Decoder) count(itemSize int) int {
	n := int(d.int32())
	if n < 0 || n > len(d.rest)/itemSize {
		d.fail(fmt.Errorf("a count of %d does not fit the %d bytes that follow it", n, len(d.rest)))
		return 0
	}
	return n
}

// Bytes takes a string of at most limit bytes.
func (d *Decoder) Bytes(limit int) []byte {
	n := d.count(1)
	if n > limit {
		d.fail(fmt.Errorf("a string has %d bytes and the limit is %d", n, limit))
		return nil
	}
	return d.take(n)
}

// Strings is a list of strings that has been checked.
type Strings struct {
	n       int
	encoded []byte
}

func (d *Decoder) strings(most, limit int) Strings {
	n := d.count(4)
	if n > most {
		d.fail(fmt.Errorf("a list has %d items and the limit is %d", n, most))
	}
	start := d.rest
	for i := 0; i < n && d.err == nil; i++ {
		d.Bytes(limit)
	}
	if d.err != nil {
		return Strings{}
	}
	return Strings{n, start[:len(start)-len(d.rest)]}
}

// All yields the strings in order.
func (s Strings) All() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		d := NewDecoder(s.encoded)
		for len(d.rest) > 0 {
			item := d.take(d.count(1))
			if !yield(item) {
				return
			}
		}
	}
}

// AppendBytes appends a string with its length.
func AppendBytes[S string | []byte](b []byte, s S) []byte {
	return append(appendInt32(b, int32(len(s))), s...)
}

func appendInt32(b []byte, v int32) []byte { return binary.BigEndian.AppendUint32(b, uint32(v)) }
func appendInt64(b []byte, v int64) []byte { return binary.BigEndian.AppendUint64(b, uint64(v)) }
