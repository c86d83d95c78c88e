package server

import (
	"cmp"
	"encoding/binary"
	"net"
)

const (
	// frugalFrom is the number of connections from which memory matters more than system calls.
	frugalFrom = 64
	// frugalRead is enough for a usual request, in a record whose length is not known yet.
	frugalRead = 1024
	// A TLS record's header ends in the length of what follows.
	recordHeaderSize = 5
)

// A recordReader lies under TLS, and in a crowd keeps its reads from running far past
// the end of a record. Package tls doubles its buffer whenever bytes of the next record
// are in the way, which takes it from one record's size to as many as five.
type recordReader struct {
	net.Conn
	slots chan struct{} // the listener's

	header [recordHeaderSize]byte
	filled int // of header
	left   int // of the current record, once its header is whole
}

func (r *recordReader) Read(p []byte) (int, error) {
	if len(r.slots) >= frugalFrom {
		p = p[:min(len(p), cmp.Or(r.left, frugalRead))]
	}
	n, err := r.Conn.Read(p)
	r.pass(p[:n])
	return n, err
}

// pass follows the records through bytes that have been read.
func (r *recordReader) pass(p []byte) {
	for len(p) > r.left {
		p, r.left = p[r.left:], 0
		n := copy(r.header[r.filled:], p)
		p, r.filled = p[n:], r.filled+n
		if r.filled == recordHeaderSize {
			r.filled, r.left = 0, int(binary.BigEndian.Uint16(r.header[3:]))
		}
	}
	r.left -= len(p)
}
