package blockd

import (
	"errors"
	"fmt"
	"io"

	"github.com/blockd/blockd/internal/backend"
)

// A Block reads one version of a block. It keeps that version, and the memory
// or file that holds it, until Close, even if the id is replaced or deleted. A store
// logs a block that is garbage collected without Close, but cannot take back what it keeps.
//
// ReadAt, Slice and WriteRangeTo may be called concurrently. Read, Seek and WriteTo
// share a position, so they may not.
type Block backend.Block[Info]

func (b *Block) fields() *backend.BlockState[Info] { return (*backend.Block[Info])(b).State() }

// Info describes the version that b reads.
func (b *Block) Info() Info { return b.fields().Info }

// Size returns the block's length in bytes.
func (b *Block) Size() int64 { return b.fields().Info.Size }

// Read implements [io.Reader].
func (b *Block) Read(p []byte) (int, error) {
	f := b.fields()
	n, err := b.ReadAt(p, f.Offset)
	f.Offset += int64(n)
	if n > 0 {
		return n, nil
	}
	return 0, err
}

// ReadAt implements [io.ReaderAt].
func (b *Block) ReadAt(p []byte, off int64) (int, error) {
	if off < 0 {
		return 0, backend.Failed("read", b.Info().ID, fmt.Errorf("negative offset %d", off))
	}
	n := int(max(0, min(int64(len(p)), b.Size()-off)))
	if n > 0 {
		if err := b.fields().Source.ReadRange(p[:n], off); err != nil {
			return 0, backend.Failed("read", b.Info().ID, err)
		}
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// Slice returns n bytes from offset off. They are read-only, and valid until b is closed,
// even if the store is closed first. A range that passes the block's end is refused with
// [io.ErrUnexpectedEOF].
//
// Nothing is copied where [Store.View] copies nothing. Otherwise each distinct range holds
// budgeted memory until Close, or fails with [ErrNoMemory].
//
// Unlike View, Slice cannot guard its bytes. If their file is cut short from outside, or the
// disk fails to read a page of it, touching them crashes the program. So may writing to them.
func (b *Block) Slice(off, n int64) ([]byte, error) {
	data, err := b.slice(off, n)
	return data, backend.Failed("slice", b.Info().ID, err)
}

func (b *Block) slice(off, n int64) ([]byte, error) {
	slicer, ok := b.fields().Source.(backend.Slicer)
	switch {
	case off < 0 || n < 0:
		return nil, fmt.Errorf("negative range: %d bytes at offset %d", n, off)
	case n > b.Size()-off:
		return nil, fmt.Errorf("%w: %d bytes at offset %d are not within a block of %d", io.ErrUnexpectedEOF, n, off, b.Size())
	case n == 0:
		return []byte{}, nil
	case !ok:
		return nil, errors.ErrUnsupported
	}
	return slicer.Slice(off, n)
}

// Seek implements [io.Seeker].
func (b *Block) Seek(offset int64, whence int) (int64, error) {
	f := b.fields()
	switch whence {
	case io.SeekStart:
	case io.SeekCurrent:
		offset += f.Offset
	case io.SeekEnd:
		offset += b.Size()
	default:
		return 0, backend.Failed("seek", f.Info.ID, fmt.Errorf("unknown whence %d", whence))
	}
	if offset < 0 {
		return 0, backend.Failed("seek", f.Info.ID, fmt.Errorf("negative offset %d", offset))
	}
	f.Offset = offset
	return offset, nil
}

// WriteTo implements [io.WriterTo] by way of WriteRangeTo.
func (b *Block) WriteTo(w io.Writer) (int64, error) {
	f := b.fields()
	n, err := b.WriteRangeTo(w, f.Offset, b.Size())
	f.Offset += n
	return n, err
}

// WriteRangeTo writes n bytes from offset off to w, or fewer if the block ends
// first. It neither uses nor moves the position.
//
// A store writes memory blocks straight from its arena. It sends an
// uncompressed disk block of 64 KiB or more with sendfile if w is a socket,
// such as a [net.TCPConn].
func (b *Block) WriteRangeTo(w io.Writer, off, n int64) (int64, error) {
	if off < 0 || n < 0 {
		return 0, backend.Failed("read", b.Info().ID, fmt.Errorf("negative range: %d bytes at offset %d", n, off))
	}
	if n = min(n, b.Size()-off); n <= 0 {
		return 0, nil
	}
	written, err := b.fields().Source.WriteRange(w, off, n)
	return written, backend.Failed("read", b.Info().ID, err)
}

// Close lets go of the block. Calling it again does nothing.
func (b *Block) Close() error { return b.fields().Source.Close() }

// A Writer writes one block, which nobody sees until Commit. It is not safe for
// concurrent use. After an error, all that is left to do is Close. A store logs and
// discards a writer that is garbage collected without Commit or Close.
type Writer backend.Writer

func (w *Writer) to() backend.Sink { return (*backend.Writer)(w).Sink() }

// Write implements [io.Writer].
func (w *Writer) Write(p []byte) (int, error) { return w.to().Write(p) }

// ReadFrom implements [io.ReaderFrom], reading straight into the writer's buffer.
func (w *Writer) ReadFrom(r io.Reader) (int64, error) { return w.to().ReadFrom(r) }

// Commit publishes the block, replacing any other of its id, and closes w.
func (w *Writer) Commit() error { return w.to().Commit() }

// Close discards the block unless it was committed. Calling it again does
// nothing, so it can be deferred.
func (w *Writer) Close() error { return w.to().Close() }
