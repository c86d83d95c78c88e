package protocol

import (
	"errors"
	"fmt"
	"io"
	"math"
)

// The ids of block messages.
const (
	openBlocks         = 0
	registerExecutor   = 2
	streamHandle       = 3
	removeBlocks       = 7
	blocksRemoved      = 8
	fetchShuffleBlocks = 9
	getLocalDirs       = 10
	localDirs          = 11
	pushBlock          = 12
	finalizeMerge      = 13
	fetchMergedChunks  = 15
	diagnoseCorruption = 16
	corruptionCause    = 17
	removeMerge        = 19
)

const (
	maxDirs      = 256
	maxPath      = 1024
	maxExecutors = 4096 // in one request for directories
)

// ErrPushMerge refuses what Spark's own service also refuses outside YARN.
var ErrPushMerge = errors.New("push-based shuffle is not supported: it exists only on YARN")

// A Message is one of *Register, *Fetch, *GetDirs, *Remove and *Diagnose.
type Message interface {
	// Application returns the id of the application that the message is about.
	Application() []byte
}

// A Target is the executor that a message is about.
type Target struct{ App, Executor []byte }

// Application implements Message.
func (t *Target) Application() []byte { return t.App }

func (d *Decoder) target() Target { return Target{d.Bytes(MaxName), d.Bytes(MaxName)} }

// Register says where an executor keeps its files.
type Register struct {
	Target
	Dirs    Strings
	Subdirs int32
}

// GetDirs asks where executors keep their files.
type GetDirs struct {
	App       []byte
	Executors Strings
}

// Application implements Message.
func (g *GetDirs) Application() []byte { return g.App }

// Remove asks for files to be deleted.
type Remove struct {
	Target
	Files Strings
}

// Diagnose asks why a block arrived damaged.
type Diagnose struct {
	Target
	Block     Block
	Checksum  int64 // of the bytes that arrived
	Algorithm []byte
}

// ParseMessage decodes the body of an RPC.
func ParseMessage(body []byte) (Message, error) {
	var m Message
	d := NewDecoder(body)
	switch id := d.Byte(); id {
	case registerExecutor:
		m = &Register{d.target(), d.strings(maxDirs, maxPath), d.int32()}
		d.Bytes(MaxFrame) // the shuffle manager: all of them use the same files
	case openBlocks:
		m = d.openBlocks()
	case fetchShuffleBlocks:
		m = d.fetchShuffleBlocks()
	case getLocalDirs:
		m = &GetDirs{d.Bytes(MaxName), d.strings(maxExecutors, MaxName)}
	case removeBlocks:
		m = &Remove{d.target(), d.strings(math.MaxInt32, MaxName)}
	case diagnoseCorruption:
		m = &Diagnose{d.target(), oneBlock(d.int32(), d.int64(), d.int32()), d.int64(), d.Bytes(MaxName)}
	case pushBlock, finalizeMerge, fetchMergedChunks, removeMerge:
		return nil, ErrPushMerge
	default:
		return nil, fmt.Errorf("message %d is not a request to a shuffle service", id)
	}
	if d.err != nil {
		return nil, d.err
	}
	return m, nil
}

// StreamHandle returns the body that answers a Fetch.
func StreamHandle(stream int64, chunks int32) []byte {
	return appendInt32(appendInt64(append(make([]byte, 0, 13), streamHandle), stream), chunks)
}

// Removed returns the body that answers a Remove.
func Removed(files int32) []byte { return appendInt32([]byte{blocksRemoved}, files) }

// A Cause is the answer to a Diagnose.
type Cause byte

// The causes.
const (
	DiskIssue Cause = iota
	NetworkIssue
	UnknownIssue
	ChecksumsAgree
	UnsupportedAlgorithm
)

// Body returns the body that answers a Diagnose.
func (c Cause) Body() []byte { return []byte{corruptionCause, byte(c)} }

// ExecutorDirs is one executor's part of the answer to a GetDirs.
type ExecutorDirs struct {
	ID   string
	Dirs []string
}

// WriteDirs writes the reply to a GetDirs. It can be thousands of times the
// size of the request, so it goes out piece by piece.
func (f *Frame) WriteDirs(w io.Writer, executors []*ExecutorDirs) (err error) {
	size, dirs := 1+3*4, 0
	for _, e := range executors {
		size += 4 + len(e.ID) + 4
		dirs += len(e.Dirs)
		for _, dir := range e.Dirs {
			size += 4 + len(dir)
		}
	}
	var b []byte
	put := func(piece []byte) {
		b = piece[:0]
		if err == nil {
			_, err = w.Write(piece)
		}
	}
	put(appendInt32(append(f.appendResponseHeader(b, size), localDirs), int32(len(executors))))
	for _, e := range executors {
		put(AppendBytes(b, e.ID))
	}
	put(appendInt32(b, int32(len(executors))))
	for _, e := range executors {
		put(appendInt32(b, int32(len(e.Dirs))))
	}
	put(appendInt32(b, int32(dirs)))
	for _, e := range executors {
		for _, dir := range e.Dirs {
			put(AppendBytes(b, dir))
		}
	}
	return err
}
