package typed

import (
	"encoding/binary"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
)

// A Codec turns values into bytes and back, and says what they cost on the heap.
// Its methods are called concurrently, on any goroutine that uses the store. They
// must not use the store themselves.
type Codec[T any] interface {
	// Encode writes value to w.
	Encode(w io.Writer, value T) error
	// Decode reads a value from r, which has size bytes.
	Decode(r io.Reader, size int64) (T, error)
	// Size returns the bytes that value and all it points to take in memory. The
	// heap limit is only as good as this figure. [SizeOf] works it out for any type.
	Size(value T) int64
}

// chunk is how many bytes or numbers a codec converts at a time.
const chunk = 8 << 10

// Bytes returns a codec that stores a byte slice as it is.
func Bytes() Codec[[]byte] { return bytesCodec{} }

type bytesCodec struct{}

func (bytesCodec) Size(value []byte) int64 { return sliceHeader + int64(cap(value)) }

func (bytesCodec) Encode(w io.Writer, value []byte) error {
	_, err := w.Write(value)
	return err
}

func (bytesCodec) Decode(r io.Reader, size int64) ([]byte, error) {
	value := make([]byte, size)
	_, err := io.ReadFull(r, value)
	return value, err
}

// String returns a codec that stores a string's bytes as they are. A substring keeps
// all of its parent in memory and is charged only for itself, so use [strings.Clone].
func String() Codec[string] { return stringCodec{} }

type stringCodec struct{}

func (stringCodec) Size(value string) int64 { return stringHeader + int64(len(value)) }

func (stringCodec) Encode(w io.Writer, value string) error {
	for len(value) > 0 {
		n, err := io.WriteString(w, value[:min(len(value), chunk)])
		if err != nil {
			return err
		}
		value = value[n:]
	}
	return nil
}

func (stringCodec) Decode(r io.Reader, size int64) (string, error) {
	var value strings.Builder
	value.Grow(int(size))
	for buf := make([]byte, min(size, chunk)); size > 0; size -= int64(len(buf)) {
		buf = buf[:min(size, chunk)]
		if _, err := io.ReadFull(r, buf); err != nil {
			return "", err
		}
		value.Write(buf)
	}
	return value.String(), nil
}

// A Number has the same size on every machine.
type Number interface {
	~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float32 | ~float64
}

// Numbers returns a codec that stores a slice of numbers, such as a column or a
// vector, as a little-endian array.
func Numbers[N Number]() Codec[[]N] { return numbersCodec[N]{int64(binary.Size(N(0)))} }

type numbersCodec[N Number] struct{ width int64 }

func (c numbersCodec[N]) Size(value []N) int64 { return sliceHeader + int64(cap(value))*c.width }

func (numbersCodec[N]) Encode(w io.Writer, value []N) error {
	for part := range slices.Chunk(value, chunk) {
		if err := binary.Write(w, binary.LittleEndian, part); err != nil {
			return err
		}
	}
	return nil
}

func (c numbersCodec[N]) Decode(r io.Reader, size int64) ([]N, error) {
	if size%c.width != 0 {
		return nil, fmt.Errorf("%d bytes are not a whole number of %d-byte numbers", size, c.width)
	}
	value := make([]N, size/c.width)
	for part := range slices.Chunk(value, chunk) {
		if err := binary.Read(r, binary.LittleEndian, part); err != nil {
			return nil, err
		}
	}
	return value, nil
}

// JSON returns a codec that uses [encoding/json] and [SizeOf]. What JSON leaves out,
// such as unexported fields, is gone once a value has been decoded.
func JSON[T any]() Codec[T] { return jsonCodec[T]{} }

type jsonCodec[T any] struct{ measured[T] }

func (jsonCodec[T]) Encode(w io.Writer, value T) error { return json.NewEncoder(w).Encode(&value) }

func (jsonCodec[T]) Decode(r io.Reader, size int64) (value T, err error) {
	text, err := bytesCodec{}.Decode(r, size)
	if err == nil {
		err = json.Unmarshal(text, &value)
	}
	return value, err
}

// Gob is like [JSON], with [encoding/gob]. Every encoding describes its type anew,
// so it suits large values, and not the elements of a long sequence.
func Gob[T any]() Codec[T] { return gobCodec[T]{} }

type gobCodec[T any] struct{ measured[T] }

func (gobCodec[T]) Encode(w io.Writer, value T) error { return gob.NewEncoder(w).Encode(&value) }

func (gobCodec[T]) Decode(r io.Reader, _ int64) (value T, err error) {
	err = gob.NewDecoder(r).Decode(&value)
	return value, err
}

type measured[T any] struct{}

func (measured[T]) Size(value T) int64 { return SizeOf(value) }
