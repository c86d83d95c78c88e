package typed

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

// Whatever decodes must come back the same from its own encoding.
func FuzzSequence(f *testing.F) {
	f.Add([]byte("bseq\x01\x01a\x00\x02bc"))
	f.Add([]byte("bseq\x01\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Add([]byte("bseq\x01\x01a\x80\x80\x02" + strings.Repeat("x", 1<<15) + "\x01b"))
	decode := func(data []byte) (elements []string, err error) {
		for element, err := range decodeAll(bytes.NewReader(data), int64(len(data)), String()) {
			if err != nil {
				return nil, err
			}
			elements = append(elements, element)
		}
		return elements, nil
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		elements, err := decode(data)
		if err != nil {
			return
		}
		var encoded bytes.Buffer
		e := newEncoder(&encoded, String())
		if e.add(elements...) != nil || e.flush() != nil {
			t.Fatal("cannot encode")
		}
		if again, err := decode(encoded.Bytes()); err != nil || !slices.Equal(again, elements) || encoded.Len() > len(data) {
			t.Errorf("%q became %q, %v", elements, again, err)
		}
	})
}
