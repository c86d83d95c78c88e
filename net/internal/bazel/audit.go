package bazel

import (
	"bufio"
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/blockd/blockd"
)

// A message says which fields of a protocol buffer lead to blobs. The numbers are
// those of Bazel's remote execution API, version 2.
type message struct {
	fields map[protowire.Number]*message
	// A digest has no such fields. Its blob holds the message content, unless that is nil.
	isDigest bool
	content  *message
}

var (
	fileDigest = &message{isDigest: true}
	directory  = &message{fields: map[protowire.Number]*message{
		1: {fields: map[protowire.Number]*message{2: fileDigest}}, // files
	}}
	tree         = &message{fields: map[protowire.Number]*message{1: directory, 2: directory}} // root, children
	actionResult = &message{fields: map[protowire.Number]*message{
		2: {fields: map[protowire.Number]*message{2: fileDigest}},                      // output_files
		3: {fields: map[protowire.Number]*message{3: {isDigest: true, content: tree}}}, // output_directories
		6: fileDigest,                                                                  // stdout_digest
		8: fileDigest,                                                                  // stderr_digest
	}}
)

const digestHash protowire.Number = 1

var errForeign = errors.New("not a message of Bazel's")

// An audit looks for the blobs of one result. Results and trees can be large, so
// it streams them.
type audit struct {
	cache   *Cache
	ctx     context.Context
	blobs   string
	running sync.WaitGroup
	missing atomic.Pointer[error]
}

// run returns an error if a blob of the result is missing. It lets pass what is no
// result at all, because ccache keeps its own values under ac/.
func (a *audit) run(result *blockd.Block) error {
	err := a.walkBlock(result, actionResult)
	a.running.Wait()
	if errors.Is(err, errForeign) {
		return nil
	}
	if err != nil {
		return err
	}
	if missing := a.missing.Load(); missing != nil {
		return *missing
	}
	return nil
}

func (a *audit) walkBlock(block *blockd.Block, m *message) error {
	return a.walk(bufio.NewReader(io.NewSectionReader(block, 0, block.Size())), block.Size(), m)
}

// walk reads a message of n bytes.
func (a *audit) walk(r *bufio.Reader, n int64, m *message) error {
	const longestHead = 20 // a tag and a number
	for n > 0 {
		head, err := r.Peek(int(min(n, longestHead)))
		if err != nil {
			return err
		}
		number, kind, used := protowire.ConsumeTag(head)
		if used < 0 {
			return errForeign
		}
		var length uint64
		var more int
		if kind == protowire.BytesType {
			length, more = protowire.ConsumeVarint(head[used:])
		} else {
			more = protowire.ConsumeFieldValue(number, kind, head[used:])
		}
		n -= int64(used + more)
		if more < 0 || length > uint64(n) {
			return errForeign
		}
		_, _ = r.Discard(used + more) // it has been peeked at
		n -= int64(length)
		switch {
		case m.fields[number] != nil:
			err = a.walk(r, int64(length), m.fields[number])
		case m.isDigest && number == digestHash:
			err = a.visit(r, length, m.content)
		default:
			_, err = r.Discard(int(length))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// visit reads a digest's hash, and uses its blob.
func (a *audit) visit(r io.Reader, length uint64, content *message) error {
	if length != uint64(len(a.cache.empty)) {
		return errForeign
	}
	key := make([]byte, length)
	if _, err := io.ReadFull(r, key); err != nil {
		return err
	}
	id := a.blobs + string(key)
	if blockd.CheckID(id) != nil {
		return errForeign
	}
	if a.missing.Load() != nil { // the walk goes on only to see whether this is a result at all
		return nil
	}
	if content == nil && a.cache.helpers.TryAcquire(1) {
		a.running.Go(func() {
			defer a.cache.helpers.Release(1)
			a.use(id, nil)
		})
	} else {
		a.use(id, content)
	}
	return nil
}

// use opens a blob, and walks it if it holds a message.
func (a *audit) use(id string, content *message) {
	blob, err := a.cache.Get(a.ctx, id)
	if err == nil {
		defer blob.Close()
		if content != nil {
			err = a.walkBlock(blob, content)
		}
	}
	if errors.Is(err, errForeign) { // a tree that Bazel could not read either
		err = blockd.ErrNotFound
	}
	if err != nil {
		a.missing.CompareAndSwap(nil, &err)
	}
}
