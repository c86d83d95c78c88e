package protocol

import (
	"bytes"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/blockd/blockd/internal/testkit/sparktest"
)

func unhex(text string) []byte {
	b, err := hex.DecodeString(strings.Join(strings.Fields(text), ""))
	if err != nil {
		panic(err)
	}
	return b
}

// Frames that Spark 4.1.2's client sent, about executor "1" of application "app".
var (
	recordedRegister = unhex(`0000000000000078 03 4ab7f2aebe178cd9 00000063 02 00000003617070 0000000131
		00000002 000000092f746d702f732f6130 000000092f746d702f732f6131 00000040
		00000030 6f72672e6170616368652e737061726b2e73687566666c652e736f72742e536f727453687566666c654d616e61676572`)
	recordedFetch = unhex(`0000000000000053 03 4cf363c3365dd46c 0000003e 09 00000003617070 0000000131 00000000
		00000002 0000000000000005 0000000000000006 00000002 00000002 00000000 00000002 00000001 00000001 00`)
	recordedBatch = unhex(`0000000000000057 03 73f7a817eed41904 00000042 09 00000003617070 0000000131 00000000
		00000002 0000000000000005 0000000000000006 00000002 00000002 00000000 00000003 00000002 00000001 00000003 01`)
	recordedOpen     = unhex(`0000000000000031 03 6639ffca9512ffdc 0000001c 00 00000003617070 0000000131 00000001 000000077264645f325f30`)
	recordedGetDirs  = unhex(`0000000000000026 03 5b511e3d99d519cb 00000011 0a 00000003617070 00000001 0000000131`)
	recordedDiagnose = unhex(`0000000000000045 03 7c1fbe89d99ae99d 00000030 10 00000003617070 0000000131
		00000000 0000000000000005 00000002 0000000003e2018d 0000000741444c45523332`)
	recordedRemove = unhex(`000000000000003c 03 484f685b29aad127 00000027 07 00000003617070 0000000131
		00000002 000000077264645f325f30 000000077264645f325f31`)
	recordedChunk  = unhex(`0000000000000015 00 0000015556316288 00000001`)
	recordedStream = unhex(`000000000000001c 06 0000000f 313436363032393932353030335f30`)
	recordedPush   = unhex(`000000000000003d 0a 63d6fce734b36453 00000020
		0c 00000003617070 ffffffff 00000001 00000000 00000000 00000002 00000000 0000000000000002`)

	recordedRPCs = [][]byte{recordedRegister, recordedFetch, recordedBatch, recordedOpen, recordedGetDirs, recordedDiagnose, recordedRemove}
)

func frameOf(t *testing.T, recorded []byte) *Frame {
	t.Helper()
	size, sizeErr := FrameSize(recorded, MaxFrame)
	f, err := ParseFrame(recorded[LengthSize:])
	if err := errors.Join(sizeErr, err); err != nil || size != len(recorded)-LengthSize {
		t.Fatalf("frame %x: size %d, error %v", recorded, size, err)
	}
	return &f
}

func messageOf[M Message](t *testing.T, recorded []byte) M {
	t.Helper()
	m, err := ParseMessage(frameOf(t, recorded).Body)
	if err != nil || string(m.Application()) != "app" {
		t.Fatalf("frame %x: %+v, error %v", recorded, m, err)
	}
	return m.(M)
}

func joined(s Strings) string { return string(bytes.Join(slices.Collect(s.All()), []byte(" "))) }

func blocksOf(f *Fetch) (blocks []Block) {
	for range f.Chunks {
		blocks = append(blocks, f.Next())
	}
	return blocks
}

func TestRecordedRequests(t *testing.T) {
	if m := messageOf[*Register](t, recordedRegister); string(m.Executor) != "1" || joined(m.Dirs) != "/tmp/s/a0 /tmp/s/a1" || m.Subdirs != 64 {
		t.Errorf("register: %+v", m)
	}
	if m := messageOf[*GetDirs](t, recordedGetDirs); joined(m.Executors) != "1" {
		t.Errorf("directories: %+v", m)
	}
	if m := messageOf[*Remove](t, recordedRemove); joined(m.Files) != "rdd_2_0 rdd_2_1" {
		t.Errorf("remove: %+v", m)
	}
	if m := messageOf[*Diagnose](t, recordedDiagnose); m.Block != (Block{Map: 5, From: 2, To: 3}) || m.Checksum != 65143181 || string(m.Algorithm) != "ADLER32" {
		t.Errorf("diagnose: %+v", m)
	}
	for recorded, want := range map[*[]byte][]Block{
		&recordedFetch: {{Map: 5, From: 0, To: 1}, {Map: 5, From: 2, To: 3}, {Map: 6, From: 1, To: 2}},
		&recordedBatch: {{Map: 5, From: 0, To: 3}, {Map: 6, From: 1, To: 3}},
		&recordedOpen:  {{Cached: "rdd_2_0"}},
	} {
		if got := blocksOf(messageOf[*Fetch](t, *recorded)); !slices.Equal(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
	if f := frameOf(t, recordedStream); f.ID != 1466029925003 || f.Chunk != 0 {
		t.Errorf("stream request: %+v", f)
	}
	if f := frameOf(t, recordedPush); f.ID != 0x63d6fce734b36453 || f.Following != 2 {
		t.Errorf("upload: %+v", f)
	}
}

// The bytes are those of Spark's own service.
func TestRecordedReplies(t *testing.T) {
	var dirs bytes.Buffer
	if err := frameOf(t, recordedGetDirs).WriteDirs(&dirs, []*ExecutorDirs{{"1", []string{"/tmp/s/a0", "/tmp/s/a1"}}}); err != nil {
		t.Fatal(err)
	}
	for want, got := range map[string][]byte{
		"0000000000000015 04 4ab7f2aebe178cd9 00000000":                               frameOf(t, recordedRegister).AppendResponse(nil, nil),
		"0000000000000022 04 4cf363c3365dd46c 0000000d 03 0000015556316288 00000003":  frameOf(t, recordedFetch).AppendResponse(nil, StreamHandle(1466029925000, 3)),
		"0000000000000017 04 7c1fbe89d99ae99d 00000002 11 03":                         frameOf(t, recordedDiagnose).AppendResponse(nil, ChecksumsAgree.Body()),
		"000000000000001a 04 484f685b29aad127 00000005 08 00000001":                   frameOf(t, recordedRemove).AppendResponse(nil, Removed(1)),
		"0000000000000019 01 0000015556316288 00000001":                               frameOf(t, recordedChunk).AppendBlockHeader(nil, 4),
		"0000000000000024 07 0000000f313436363032393932353030335f30 0000000000000004": frameOf(t, recordedStream).AppendBlockHeader(nil, 4),
		`0000000000000045 04 5b511e3d99d519cb 00000030 0b 00000001 0000000131 00000001 00000002
			00000002 000000092f746d702f732f6130 000000092f746d702f732f6131`: dirs.Bytes(),
		`0000000000000047 08 0000000f313436363032393932353030365f30
			00000027 53747265616d2027313436363032393932353030365f302720776173206e6f7420666f756e642e`: (&Frame{Type: StreamRequest, Name: []byte("1466029925006_0")}).AppendFailure(nil, "Stream '1466029925006_0' was not found."),
	} {
		if !bytes.Equal(got, unhex(want)) {
			t.Errorf("got %x, want %s", got, want)
		}
	}
}

func TestEveryTruncationIsRefused(t *testing.T) {
	for _, recorded := range recordedRPCs {
		body := frameOf(t, recorded).Body
		for n := range body {
			if _, err := ParseMessage(body[:n]); err == nil {
				t.Errorf("%x passed for a message", body[:n])
			}
		}
	}
}

func TestBadMessages(t *testing.T) {
	e := sparktest.Executor{App: "app", ID: "1"}
	for want, body := range map[string][]byte{
		"count of 2147483647": sparktest.Encode(byte(9), "app", "1", 0, 1<<31-1),
		"count of -1":         sparktest.Encode(byte(7), "app", "1", -1),
		"the limit is 255":    sparktest.Executor{App: strings.Repeat("a", 256)}.Open(),
		"the limit is 256":    sparktest.Executor{Dirs: make([]string, 257)}.Register(),
		"the limit is 4096":   e.GetDirs(make([]string, 4096)...),
		"2 maps come with 1":  e.Fetch(0, []int64{1, 2}, [][]int{{0}}, false),
		"a start and an end":  e.Fetch(0, []int64{1}, [][]int{{0, 1, 2}}, true),
		"broadcast_0":         e.Open("rdd_1_1", "broadcast_0"),
		"shuffle_0_1_2_3":     e.Open("shuffle_0_1_2_3"),
		"rdd_1_../x":          e.Open("rdd_1_../x"),
		"rdd_-1_0":            e.Open("rdd_-1_0"),
		"only on YARN":        sparktest.Encode(byte(13), "app", -1, 1, 0),
		"message 5":           sparktest.Encode(byte(5), "app"),
	} {
		if _, err := ParseMessage(body); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestALongFetchIsWalkedInPlace(t *testing.T) {
	body := sparktest.Executor{App: "app", ID: "1"}.FetchReducer(3, 1<<40, 100_000, 7)
	var last Block
	allocations := testing.AllocsPerRun(1, func() {
		m, _ := ParseMessage(body)
		for f, i := m.(*Fetch), int32(0); i < f.Chunks; i++ {
			last = f.Next()
		}
	})
	if allocations > 2 || last != (Block{Shuffle: 3, Map: 1<<40 + 99_999, From: 7, To: 8}) {
		t.Errorf("%v allocations, and the last block is %+v", allocations, last)
	}
}

// FuzzFrame checks that whatever is accepted can be walked and answered, and
// that a fetch is what its blocks encode to.
func FuzzFrame(f *testing.F) {
	for _, recorded := range append(recordedRPCs, recordedChunk, recordedStream, recordedPush) {
		f.Add(recorded[LengthSize:])
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		frame, err := ParseFrame(payload)
		if err != nil {
			return
		}
		if reply := frame.AppendFailure(nil, "no"); frame.Type != OneWay {
			if size, _ := FrameSize(reply, MaxFrame); size != len(reply)-LengthSize {
				t.Fatalf("the failure %x has the wrong length", reply)
			}
		}
		m, _ := ParseMessage(frame.Body)
		switch m := m.(type) {
		case *Remove:
			if names := slices.Collect(m.Files.All()); len(names) != m.Files.n {
				t.Fatalf("%d names of %d", len(names), m.Files.n)
			}
		case *Fetch:
			blocks := blocksOf(m)
			if len(blocks) > len(payload)/4 {
				t.Fatalf("%d blocks from %d bytes", len(blocks), len(payload))
			}
			var maps []int64
			var ranges [][]int
			for _, b := range blocks {
				maps, ranges = append(maps, b.Map), append(ranges, []int{int(b.From), int(b.To)})
			}
			again := sparktest.Executor{App: string(m.App), ID: string(m.Executor)}.Fetch(int(m.shuffle), maps, ranges, true)
			if m.Style == ByRange && !bytes.HasPrefix(frame.Body, again[:len(again)-1]) {
				t.Fatalf("%x was read as %+v", frame.Body, blocks)
			}
		}
	})
}
