package typed

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
)

const (
	seqMagic   = "bseq"
	seqVersion = 1
	// seqBuffer is how much of a sequence is written or read at a time.
	seqBuffer = 32 << 10
)

// An encoder writes a sequence in the format that [SeqCache] describes.
type encoder[T any] struct {
	w       io.Writer
	codec   Codec[T]
	pending []byte
	element bytes.Buffer
}

func newEncoder[T any](w io.Writer, codec Codec[T]) *encoder[T] {
	return &encoder[T]{w: w, codec: codec, pending: append([]byte(seqMagic), seqVersion)}
}

func (e *encoder[T]) add(elements ...T) error {
	for _, element := range elements {
		e.element.Reset()
		if err := e.codec.Encode(&e.element, element); err != nil {
			return err
		}
		e.pending = binary.AppendUvarint(e.pending, uint64(e.element.Len()))
		if len(e.pending)+e.element.Len() < seqBuffer {
			e.pending = append(e.pending, e.element.Bytes()...)
			continue
		}
		if err := e.flush(); err != nil {
			return err
		}
		if _, err := e.element.WriteTo(e.w); err != nil {
			return err
		}
	}
	return nil
}

func (e *encoder[T]) flush() error {
	_, err := e.w.Write(e.pending)
	e.pending = e.pending[:0]
	return err
}

// decodeAll yields the elements of a sequence of size bytes. An error ends it.
func decodeAll[T any](r io.Reader, size int64, codec Codec[T]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		whole := &io.LimitedReader{R: r, N: size}
		d := decoder[T]{codec: codec, whole: whole, buffered: bufio.NewReaderSize(whole, int(min(size, seqBuffer)))}
		var none T
		if err := d.header(); err != nil {
			yield(none, err)
			return
		}
		for i := 0; d.left() > 0; i++ {
			element, err := d.next()
			if err != nil {
				yield(none, fmt.Errorf("element %d: %w", i, err))
				return
			}
			if !yield(element, nil) {
				return
			}
		}
	}
}

type decoder[T any] struct {
	codec    Codec[T]
	whole    *io.LimitedReader
	buffered *bufio.Reader
	element  io.LimitedReader
}

func (d *decoder[T]) left() int64 { return d.whole.N + int64(d.buffered.Buffered()) }

func (d *decoder[T]) header() error {
	var header [len(seqMagic) + 1]byte
	_, err := io.ReadFull(d.buffered, header[:])
	if err != nil || string(header[:len(seqMagic)]) != seqMagic {
		return errors.New("the block is not a sequence")
	}
	if version := header[len(seqMagic)]; version != seqVersion {
		return fmt.Errorf("the sequence has format version %d, and only %d is known", version, seqVersion)
	}
	return nil
}

func (d *decoder[T]) next() (element T, err error) {
	size, err := binary.ReadUvarint(d.buffered)
	if err != nil {
		return element, err
	}
	if size > uint64(d.left()) {
		return element, fmt.Errorf("it claims %d bytes and %d are left", size, d.left())
	}
	d.element = io.LimitedReader{R: d.buffered, N: int64(size)}
	element, err = d.codec.Decode(&d.element, int64(size))
	if err != nil {
		return element, err
	}
	_, err = d.buffered.Discard(int(d.element.N)) // whatever the codec left unread
	return element, err
}
