// Package backend is what lies behind the public handles and options. It lets
// the store and the network client hand out the same blockd.Block and
// blockd.Writer types without either exporting a constructor:
//
//	return (*blockd.Block)(backend.NewBlock(source, info))
package backend

import (
	"fmt"
	"io"
	"time"

	"github.com/blockd/blockd/internal/heappool"
	"github.com/blockd/blockd/internal/verdict"
)

// A Source yields the bytes of one version of a block. Ranges are never empty
// and lie inside the block. All methods may be called concurrently; reads that
// begin after Close fail.
type Source interface {
	// ReadRange fills p from offset off.
	ReadRange(p []byte, off int64) error
	// WriteRange writes n bytes from offset off to w.
	WriteRange(w io.Writer, off, n int64) (int64, error)
	// Close may be called more than once.
	io.Closer
}

// A Remote is a Source that reads from another node.
type Remote interface {
	// Address returns that node's URL.
	Address() string
}

// A Prefetcher is a Source that can be told what is about to be read.
type Prefetcher interface {
	// Prefetch starts reading n bytes from offset off. It is advice, and does not wait for them.
	Prefetch(off, n int64)
}

// Block holds the fields of a blockd.Block. Info is blockd.Info, which this
// package cannot name.
type Block[Info any] struct {
	state BlockState[Info]
}

// BlockState is a source and a position in it.
type BlockState[Info any] struct {
	Source Source
	Info   Info
	Offset int64
}

// NewBlock returns a block that reads from src.
func NewBlock[Info any](src Source, info Info) *Block[Info] {
	return &Block[Info]{BlockState[Info]{Source: src, Info: info}}
}

// State gives blockd.Block its fields.
func (b *Block[Info]) State() *BlockState[Info] { return &b.state }

// Prefetch is [Prefetcher.Prefetch], if the source has that.
func (b *Block[Info]) Prefetch(off, n int64) {
	if src, ok := b.state.Source.(Prefetcher); ok {
		src.Prefetch(off, n)
	}
}

// A Sink takes the bytes of a block that is being written. Close discards them
// unless Commit has succeeded, and may be called more than once.
type Sink interface {
	io.WriteCloser
	io.ReaderFrom
	Commit() error
}

// Writer holds the fields of a blockd.Writer.
type Writer struct{ sink Sink }

// NewWriter returns a writer that feeds sink.
func NewWriter(sink Sink) *Writer { return &Writer{sink} }

// Sink gives blockd.Writer its sink.
func (w *Writer) Sink() Sink { return w.sink }

// PutOptions is the sum of some blockd.PutOption values.
type PutOptions struct {
	Level       uint8 // a blockd.Level
	IfAbsent    bool
	Durable     bool
	HasTTL      bool
	TTL         time.Duration
	HasSize     bool
	Size        int64
	HasReplicas bool
	Replicas    int
	// MinReplicas, unless zero, lets the put do with so few if there are no more nodes.
	// Repair adds the rest when there are.
	MinReplicas int
	// Caller is whom the put is made for.
	Caller verdict.Caller
	// Result, if set, is filled in when the block is published.
	Result *PutResult
	// Value, if set, is the unsaved value that the put saves. The put fails with
	// blockd.ErrExists if that is no longer the id's.
	Value *heappool.Value
}

// The values of package blockd's constants, which this package cannot name.
const (
	MemoryOnly   = 1
	DiskOnly     = 2
	MaxBlockSize = 1 << 40
	MaxReplicas  = 64
)

// Problem says what is wrong with the options of a put that has size bytes so far.
func (o *PutOptions) Problem(size int64) string {
	switch {
	case o.Level > DiskOnly:
		return fmt.Sprintf("unknown level %d", o.Level)
	case o.Durable && o.Level == MemoryOnly:
		return "a block that is only in memory cannot be durable"
	case o.HasTTL && o.TTL <= 0:
		return fmt.Sprintf("the time to live must be positive, not %v", o.TTL)
	case o.Size < 0 || max(o.Size, size) > MaxBlockSize:
		return fmt.Sprintf("the size must be 0 to %d bytes", int64(MaxBlockSize))
	case o.HasReplicas && (o.Replicas < 1 || o.Replicas > MaxReplicas):
		return fmt.Sprintf("the number of replicas must be 1 to %d", MaxReplicas)
	}
	return ""
}

// PutResult says what a put did.
type PutResult struct {
	Version  uint64
	Replaced bool
	Receipt  verdict.Receipt
}

// ReadOptions is the sum of some blockd.ReadOption values.
type ReadOptions struct {
	After  string
	Verify bool
	Stale  bool
}

// Apply adds up options. It allocates only if there are any.
func Apply[T PutOptions | ReadOptions, Option ~func(*T)](options []Option) (sum T) {
	if len(options) == 0 {
		return sum
	}
	escaping := new(T)
	for _, option := range options {
		option(escaping)
	}
	return *escaping
}
