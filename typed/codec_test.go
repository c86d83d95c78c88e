package typed_test

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/typed"
)

type (
	celsius float32
	record  struct {
		Name   string
		Scores []float64
		Tags   map[string]int
		Next   *record
	}
)

// roundTrip returns the encoding of the last value.
func roundTrip[T any](t *testing.T, codec typed.Codec[T], values ...T) string {
	t.Helper()
	var encoded bytes.Buffer
	for _, value := range values {
		encoded.Reset()
		blocktest.Must(t, codec.Encode(&encoded, value))
		size := int64(encoded.Len())
		if got, err := codec.Decode(iotest.HalfReader(bytes.NewReader(encoded.Bytes())), size); err != nil || !reflect.DeepEqual(got, value) {
			t.Errorf("%T: %.40v came back as %.40v, %v", codec, fmt.Sprint(value), fmt.Sprint(got), err)
		}
		if _, err := codec.Decode(io.LimitReader(bytes.NewReader(encoded.Bytes()), size-1), size); err == nil && size > 0 {
			t.Errorf("%T decoded a value that was cut short", codec)
		}
		if got, want := codec.Size(value), typed.SizeOf(value); got != want {
			t.Errorf("%T gives a size of %d, and SizeOf %d", codec, got, want)
		}
	}
	return encoded.String()
}

func TestCodecs(t *testing.T) {
	long := make([]int64, 20_000)
	for i := range long {
		long[i] = math.MinInt64 + int64(i)
	}
	r := record{"a", []float64{1.5}, map[string]int{"x": 1}, &record{Name: "b"}}
	roundTrip(t, typed.Bytes(), []byte{}, blocktest.Data(1, 100_000))
	roundTrip(t, typed.String(), "", "é", text(1, 100_000))
	roundTrip(t, typed.Numbers[int64](), []int64{}, long)
	roundTrip(t, typed.JSON[record](), record{}, r)
	roundTrip(t, typed.Gob[record](), record{}, r)
	if got := roundTrip(t, typed.Numbers[celsius](), []celsius{1, -2}); got != "\x00\x00\x80\x3f\x00\x00\x00\xc0" {
		t.Errorf("two floats are encoded as %q", got)
	}
	if _, err := typed.Numbers[uint16]().Decode(strings.NewReader("abc"), 3); err == nil {
		t.Error("three bytes were decoded as 16-bit numbers")
	}
}

func sizeIsNear[T any](t *testing.T, name string, build func() T) {
	t.Helper()
	before := liveHeap()
	value := build()
	actual := liveHeap() - before
	if got := typed.SizeOf(value); got < actual*2/3 || got > actual*3/2 {
		t.Errorf("%s: SizeOf gives %d bytes and the runtime %d", name, got, actual)
	}
	runtime.KeepAlive(value)
}

func TestSizeOfIsNearWhatTheRuntimeAllocates(t *testing.T) {
	const n = 50_000
	sizeIsNear(t, "a ring", func() *record {
		first := new(record)
		head := first
		for i := range n {
			head = &record{Name: row(i), Scores: make([]float64, 2, 8), Next: head}
		}
		first.Next = head
		return head
	})
	sizeIsNear(t, "a map", func() map[string]fmt.Stringer {
		m := map[string]fmt.Stringer{}
		for i := range n {
			m[row(i)] = time.Now()
		}
		return m
	})
	sizeIsNear(t, "a flat map", func() map[int]int32 {
		m := map[int]int32{}
		for i := range 4 * n {
			m[i] = 1
		}
		return m
	})
	sizeIsNear(t, "shared slices", func() (shared [100][]byte) {
		one := make([]byte, 4<<20)
		for i := range shared {
			shared[i] = one
		}
		return shared
	})
}
