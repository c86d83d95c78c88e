package cluster

import (
	"bytes"
	"encoding/hex"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

// Entries outlive releases, so the one in the specification is a promise.
func TestTheDocumentedEntry(t *testing.T) {
	const vector = "01 02 00 02 0807060504030201 858080808002 8020 00 02 03 07"
	spec, err := os.ReadFile("../../docs/format.md")
	if blocktest.Must(t, err); !bytes.Contains(spec, []byte(vector)) {
		t.Error("the specification lacks the vector")
	}
	encoded, err := hex.DecodeString(strings.ReplaceAll(vector, " ", ""))
	blocktest.Must(t, err)
	want := entry{
		id: "a", generation: 1<<countBits | 5, checksum: 0x0102030405060708, size: 4096,
		level: blockd.DiskOnly, want: 2, holders: []int64{3, 7},
	}
	if got, err := decodeEntry("a", encoded); err != nil || !reflect.DeepEqual(got, want) || !bytes.Equal(want.encode(), encoded) {
		t.Errorf("decoded %+v, %v; encoded %x", got, err, want.encode())
	}
	want.born = 300
	if got, err := decodeEntry("a", append(encoded, 0, 0xac, 2)); err != nil || !reflect.DeepEqual(got, want) || !bytes.HasSuffix(want.encode(), []byte{7, 0, 0xac, 2}) {
		t.Errorf("with the stamp of its put: decoded %+v, %v; encoded %x", got, err, want.encode())
	}
	for n := range encoded {
		if got, err := decodeEntry("a", encoded[:n]); err == nil {
			t.Errorf("its first %d bytes pass for %+v", n, got)
		}
	}
}

func FuzzEntry(f *testing.F) {
	// What docs/format.md shows.
	golden := []byte("\x01\x02\x00\x02\x08\x07\x06\x05\x04\x03\x02\x01\x85\x80\x80\x80\x80\x02\x80\x20\x00\x02\x03\x07")
	want := entry{id: "a", generation: 1<<countBits | 5, checksum: 0x0102030405060708, size: 4096, level: 2, want: 2, holders: []int64{3, 7}}
	if got, err := decodeEntry("a", golden); err != nil || !reflect.DeepEqual(got, want) || !slices.Equal(want.encode(), golden) {
		f.Errorf("%+v, %v; encoded as %x", got, err, want.encode())
	}
	f.Add(golden)
	f.Fuzz(func(t *testing.T, b []byte) {
		if e, err := decodeEntry("a", b); err == nil {
			if again, err := decodeEntry("a", e.encode()); err != nil || !reflect.DeepEqual(again, e) {
				t.Errorf("%+v came back as %+v, %v", e, again, err)
			}
		}
	})
}
