package server

import (
	"bytes"
	"encoding/binary"
	"net"
	"slices"
	"testing"
)

// A backlog is a socket on which everything has arrived.
type backlog struct {
	net.Conn
	bytes *bytes.Reader
}

func (b backlog) Read(p []byte) (int, error) { return b.bytes.Read(p) }

func TestInACrowdAReadEndsWithALargeRecord(t *testing.T) {
	var stream []byte
	var ends []int
	for _, size := range []int{1016, 16401, 0, 30, 16401, 5000, 16401} { // the second header is split
		stream = append(binary.BigEndian.AppendUint16(append(stream, 23, 3, 3), uint16(size)), make([]byte, size)...)
		if size > frugalRead {
			ends = append(ends, len(stream))
		}
	}
	for conns, want := range map[int][]int{1: {len(stream)}, frugalFrom: ends} {
		r := &recordReader{Conn: backlog{bytes: bytes.NewReader(stream)}, slots: make(chan struct{}, conns)}
		for range conns {
			r.slots <- struct{}{}
		}
		var got []int
		for read := 0; read < len(stream); {
			n, _ := r.Read(make([]byte, len(stream)))
			if read += n; n > frugalRead {
				got = append(got, read)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("with %d connections, large reads ended at %v, want %v", conns, got, want)
		}
	}
}
