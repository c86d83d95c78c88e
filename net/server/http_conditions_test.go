package server

import (
	"net/http"
	"testing"
)

var rangeCases = []struct {
	header string
	size   int64
	want   portion // zero if the range is refused
}{
	{"bytes=0-0", 10, portion{206, 0, 1}},
	{"bytes=2-", 10, portion{206, 2, 8}},
	{"Bytes= 2 - 4 ", 10, portion{206, 2, 3}},
	{"bytes=2-99999999999999999999", 10, portion{206, 2, 8}},
	{"bytes=-3", 10, portion{206, 7, 3}},
	{"bytes=-30", 10, portion{206, 0, 10}},
	{"bytes=4294967296-4294967297", 5 << 30, portion{206, 1 << 32, 2}},
	{"bytes=-3", 0, portion{200, 0, 0}},
	{"bytes=0-1,4-5", 10, portion{200, 0, 10}},
	{"lines=0-1", 10, portion{200, 0, 10}},
	{"bytes=0-", 0, portion{}},
	{"bytes=10-", 10, portion{}},
	{"bytes=5-4", 10, portion{}},
	{"bytes=-0", 10, portion{}},
	{"bytes=-", 10, portion{}},
	{"bytes=1", 10, portion{}},
	{"bytes=+1-2", 10, portion{}},
	{"bytes=1--2", 10, portion{}},
}

func TestParseRange(t *testing.T) {
	for _, c := range rangeCases {
		if got, ok := parseRange(c.header, c.size); ok != (c.want != portion{}) || ok && got != c.want {
			t.Errorf("%q of %d bytes: %+v, %t; want %+v", c.header, c.size, got, ok, c.want)
		}
	}
}

func FuzzParseRange(f *testing.F) {
	for _, c := range rangeCases {
		f.Add(c.header, uint32(c.size))
	}
	f.Fuzz(func(t *testing.T, header string, small uint32) {
		size := int64(small)
		p, ok := parseRange(header, size)
		inside := p.status == http.StatusPartialContent && p.off >= 0 && p.n > 0 && p.n <= size-p.off
		if ok && !inside && p != (portion{http.StatusOK, 0, size}) {
			t.Errorf("%q of %d bytes: %+v", header, size, p)
		}
	})
}
