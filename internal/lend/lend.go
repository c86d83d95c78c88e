// Package lend lets a server send the bytes of a block from where they lie.
package lend

import (
	"context"
	"net"
	"os"
	"syscall"
)

// A Lender is the source of an open block, if it can do that.
// What it lends is read-only, and valid until the source is closed.
type Lender interface {
	// Resident returns the block if it is in memory.
	Resident() (data []byte, ok bool)
	// Stored fills run with the chunks on disk that hold the first of n bytes
	// from offset off: at least one chunk, and no more than n or MaxChunks call
	// for. It returns errors.ErrUnsupported if the block can only be copied out.
	// With verify, it checks chunks that would otherwise be left to the receiver.
	Stored(ctx context.Context, run *Run, off, n int64, verify bool) error
	// Send writes run.Bytes, but for the first skip, by sendfile. It returns
	// errors.ErrUnsupported if the rest has to be written in another way.
	Send(ctx context.Context, to Socket, run *Run, skip int64) (int64, error)
	// Share returns the file that holds the block, as it is, and no other. It may have to
	// write that first. It returns errors.ErrUnsupported if there can be no such file.
	// With verify, the File checks chunks that have been checked before.
	Share(ctx context.Context, verify bool) (File, error)
}

// A File is a block's own file, which stays in place until Close.
type File interface {
	// Verify checks the chunks that hold n bytes from offset off, as a read would.
	Verify(ctx context.Context, off, n int64) error
	// Open returns a new, read-only descriptor, and where the block begins in it. The
	// CRC-32C of each of its chunks follows the block.
	Open(ctx context.Context) (file *os.File, offset int64, err error)
	Close()
}

// A Socket is a connection with a descriptor.
type Socket interface {
	net.Conn
	syscall.Conn
}

// MaxChunks is the most chunks in a Run.
const MaxChunks = 16

// A Run is consecutive chunks of a block, as they are stored. All but the last
// decode to 64 KiB. A compressed run has whole chunks of the block, so it may
// begin before the range that was asked for and end after it.
type Run struct {
	// Offset and Size give the part of the block that the chunks decode to.
	Offset int64
	Size   int
	Codec  uint8 // an mmapdisk.Codec
	Count  int
	Chunks [MaxChunks]Chunk
	// Bytes is mapped from a file. If that is cut short, touching it faults.
	Bytes []byte
	At    int64 // where Bytes begins among the block's stored bytes
}

// A Chunk is the length and the CRC-32C of some stored bytes.
type Chunk struct{ Length, Sum uint32 }
