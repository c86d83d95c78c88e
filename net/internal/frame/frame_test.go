package frame_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"math"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/net/internal/frame"
)

type vector struct {
	frame.Message
	payload string
}

func (v vector) described() *frame.Message {
	if v.payload != "" {
		v.Data.Describe([]byte(v.payload), 0)
	}
	return &v.Message
}

func (v vector) bytes() []byte { return append(frame.Append(nil, v.described()), v.payload...) }

var (
	once    = frame.Once{Lane: [2]uint64{1, 2}, Sequence: 3, Attempt: 1, Epoch: 7}
	info    = blockd.Info{Size: 2, Version: 9, Tier: blockd.TierDisk, Level: blockd.DiskOnly, Expires: time.UnixMicro(1e15), Nodes: []string{"n"}}
	page, _ = frame.AppendEntry(nil, blockd.Info{ID: "a", Size: 2, Version: 9})
	vectors = []vector{
		{Message: frame.Message{Type: frame.Hello, Duration: 30 * time.Second, Once: frame.Once{Epoch: 7}, Body: []byte{}}},
		{Message: frame.Message{Type: frame.Ping}},
		{frame.Message{Type: frame.Data, Tag: 1}, "hi"},
		{Message: frame.Message{Type: frame.Error, Tag: 1, ID: "exists", Text: "no"}},
		{Message: frame.Message{Type: frame.Get, Tag: 1, Flags: frame.Partial | frame.Keep, ID: "a", Length: math.MaxInt64, Limit: 4096}},
		{Message: frame.Message{Type: frame.Read, Tag: 2, Handle: 1, Offset: 4096, Limit: 100}},
		{Message: frame.Message{Type: frame.Stat, Tag: 1, ID: "a"}},
		{Message: frame.Message{Type: frame.List, Tag: 1, ID: "a", Text: "ab"}},
		{frame.Message{Type: frame.Put, Tag: 1, Flags: frame.Eager | frame.HasTTL | frame.HasReplicas, ID: "a", Once: once, Level: blockd.DiskOnly, Replicas: 3, Duration: time.Second}, "hi"},
		{Message: frame.Message{Type: frame.Commit, Tag: 1, Length: 2}},
		{Message: frame.Message{Type: frame.Delete, Tag: 1, ID: "a", Once: once}},
		{Message: frame.Message{Type: frame.DeletePrefix, Tag: 1, ID: "a", Once: once}},
		{Message: frame.Message{Type: frame.Sync, Tag: 1}},
		{Message: frame.Message{Type: frame.Stats, Tag: 1}},
		{Message: frame.Message{Type: frame.Cancel, Tag: 1}},
		{Message: frame.Message{Type: frame.Call, Tag: 1, ID: "/v1/cluster", Text: "GET"}},
		{Message: frame.Message{Type: frame.Info, Tag: 1, Length: 2, Info: info}},
		{Message: frame.Message{Type: frame.Want, Tag: 1, Length: 4096}},
		{Message: frame.Message{Type: frame.Done, Tag: 1, Flags: frame.More, Body: page}},
		{Message: frame.Message{Type: frame.Hello, Duration: 30 * time.Second, Once: frame.Once{Epoch: 7}, Body: []byte{}, Features: frame.KnowsAlone | frame.PassesFiles}},
		{Message: frame.Message{Type: frame.Info, Tag: 1, Flags: frame.Attached, Info: info, Offset: 4096, File: frame.FileID{Device: 5, Inode: 6}}},
	}
)

// The vectors in the specification are a promise: they change only by addition.
func TestTheDocumentedVectors(t *testing.T) {
	spec, err := os.ReadFile("../../../docs/protocol.md")
	blocktest.Must(t, err)
	words, covered := strings.Join(strings.Fields(string(spec)), ""), map[frame.Type]bool{}
	for _, v := range vectors {
		covered[v.Type] = true
		if !strings.Contains(words, hex.EncodeToString(v.bytes())) {
			t.Errorf("the specification lacks %v: %x", v.Type, v.bytes())
		}
		r := frame.NewReader(bytes.NewReader(v.bytes()), 0)
		m, err := r.Next()
		blocktest.Must(t, err)
		payload := make([]byte, m.Data.Size)
		if !reflect.DeepEqual(m, v.described()) || r.Payload(payload, 0) != nil || string(payload) != v.payload {
			t.Errorf("%v came back as %+v", v.Type, m)
		}
	}
	for i := range 256 {
		if kind := frame.Type(i); kind.Known() && !covered[kind] {
			t.Errorf("%v has no vector", kind)
		}
	}
}

func TestEveryFlippedBitIsNoticed(t *testing.T) {
	for _, v := range vectors {
		for bit := range 8 * len(v.bytes()) {
			b := v.bytes()
			b[bit/8] ^= 1 << (bit % 8)
			r := frame.NewReader(bytes.NewReader(b), 0)
			m, err := r.Next()
			if err == nil {
				err = r.Payload(make([]byte, m.Data.Size), 0)
			}
			if !errors.Is(err, frame.ErrFraming) && !errors.Is(err, frame.ErrChecksum) {
				t.Fatalf("bit %d of %v: %v", bit, v.Type, err)
			}
		}
	}
}

// FuzzReader mends the checksums of the first frame, so that its fields are reached.
func FuzzReader(f *testing.F) {
	for _, v := range vectors {
		f.Add(v.bytes())
	}
	le, castagnoli := binary.LittleEndian, crc32.MakeTable(crc32.Castagnoli)
	f.Fuzz(func(t *testing.T, b []byte) {
		b = bytes.Clone(b)
		if len(b) >= frame.HeaderSize {
			le.PutUint32(b[16:], crc32.Checksum(b[frame.HeaderSize:min(frame.HeaderSize+int(le.Uint16(b[2:])), len(b))], castagnoli))
			le.PutUint32(b[20:], crc32.Checksum(b[:20], castagnoli))
		}
		r := frame.NewReader(bytes.NewReader(b), 0)
		m, err := r.Next()
		if err != nil {
			return
		}
		for range frame.Entries(m.Body) {
			continue
		}
		encoded := frame.Append(nil, m)
		again, err := frame.NewReader(bytes.NewReader(encoded), 0).Next()
		if err != nil || !bytes.Equal(frame.Append(nil, again), encoded) || m.Data.Size > frame.MaxPayload {
			t.Fatalf("%+v came back as %+v, %v", m, again, err)
		}
		_ = r.Payload(make([]byte, m.Data.Size), m.Data.Offset)
	})
}
