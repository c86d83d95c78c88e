package typed

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// maxHead is the size of the largest block that is put in one piece.
const maxHead = 32 << 10

var heads = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// A blockWriter gathers a small block, and streams a large one.
type blockWriter struct {
	ctx     context.Context
	store   *blockd.Store
	id      string
	options backend.PutOptions
	result  backend.PutResult

	head *bytes.Buffer
	rest *blockd.Writer
	err  error // the store's, which a codec may overlook or disguise
}

func newBlockWriter(ctx context.Context, store *blockd.Store, id string, o backend.PutOptions) *blockWriter {
	return &blockWriter{ctx: ctx, store: store, id: id, options: o, head: heads.Get().(*bytes.Buffer)}
}

func (w *blockWriter) option(o *backend.PutOptions) {
	*o = w.options
	o.Result = &w.result
}

func (w *blockWriter) Write(p []byte) (n int, err error) {
	if w.err != nil {
		return 0, w.err
	}
	if w.rest == nil {
		if w.head.Len()+len(p) <= maxHead {
			return w.head.Write(p)
		}
		w.err = w.startStream()
		if w.err != nil {
			return 0, w.err
		}
	}
	n, w.err = w.rest.Write(p)
	return n, w.err
}

// startStream creates the block, and writes what has been gathered.
func (w *blockWriter) startStream() (err error) {
	w.rest, err = w.store.Create(w.ctx, w.id, w.option)
	if err != nil {
		return err
	}
	_, err = w.rest.Write(w.head.Bytes())
	return err
}

// explain returns the error of an encoding that ended with err.
func (w *blockWriter) explain(err error) error {
	if w.err != nil || err == nil {
		return w.err
	}
	return fmt.Errorf("encode %q: %w", w.id, err)
}

// commit publishes the block, unless its encoding failed, and returns its version.
func (w *blockWriter) commit(encodeErr error) (version uint64, err error) {
	if err := w.explain(encodeErr); err != nil {
		return 0, err
	}
	if w.rest != nil {
		err = w.rest.Commit()
	} else {
		err = w.store.Put(w.ctx, w.id, w.head.Bytes(), w.option)
	}
	return w.result.Version, err
}

func (w *blockWriter) close() {
	if w.rest != nil {
		w.rest.Close()
	}
	w.head.Reset()
	heads.Put(w.head)
}

// A decodeError means that a block is sound, but not of the codec's making.
type decodeError struct {
	id  string
	err error
}

func (e *decodeError) Error() string { return fmt.Sprintf("decode %q: %v", e.id, e.err) }
func (e *decodeError) Unwrap() error { return e.err }

// A blockReader remembers a failure of the store's, which a codec may disguise.
type blockReader struct {
	block *blockd.Block
	err   error
}

func (r *blockReader) Read(p []byte) (int, error) {
	n, err := r.block.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // readers return it bare
		r.err = err
	}
	return n, err
}

// explain returns the error of a decode that ended with err.
func (r *blockReader) explain(err error) error {
	if r.err != nil || err == nil {
		return r.err
	}
	return &decodeError{r.block.Info().ID, err}
}
