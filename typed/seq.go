package typed

import (
	"context"
	"errors"
	"io"
	"iter"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// A SeqCache puts and gets sequences of any length, such as the rows of a partition.
// It is safe for concurrent use, and like a [Cache] is made once.
//
// The block of a sequence is the bytes "bseq", a format version of 1, and for each
// element its encoded length as a uvarint and then its encoding.
type SeqCache[T any] struct {
	shelf *shelf[[]T]
	codec Codec[T]
}

// NewSeq returns a cache of sequences in store. The codec is that of an element.
func NewSeq[T any](store *blockd.Store, codec Codec[T]) *SeqCache[T] {
	return &SeqCache[T]{newShelf(store, func(w io.Writer, elements []T) error {
		e := newEncoder(w, codec)
		if err := e.add(elements...); err != nil {
			return err
		}
		return e.flush()
	}), codec}
}

// Put stores the elements under id, replacing any block of that id at one instant.
// It reserves heap memory as they come. When no more can be had, it encodes those it
// has and streams the rest after them, to the arena and on to disk. It ranges over
// elements once, and stores nothing if they yield an error.
//
// Nobody may change an element, or what it points to, once it has been yielded.
func (c *SeqCache[T]) Put(ctx context.Context, id string, elements iter.Seq2[T, error], options ...blockd.PutOption) error {
	return c.put(ctx, id, elements, backend.Apply(options))
}

func (c *SeqCache[T]) put(ctx context.Context, id string, elements iter.Seq2[T, error], o backend.PutOptions) error {
	if err := c.shelf.internals.Values.Check(ctx, id, o); err != nil {
		return err
	}
	u := c.unroll(ctx, id, blockd.Level(o.Level) != blockd.DiskOnly)
	defer u.abandon()
	w := newBlockWriter(ctx, c.shelf.store, id, o)
	defer w.close()
	e := newEncoder(w, c.codec)
	for element, err := range elements {
		if err == nil {
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
		if gathered := u.add(ctx, element); gathered {
			continue
		}
		// From the first element that finds no room on, the sequence is encoded.
		err = e.add(u.elements...)
		u.abandon()
		if err != nil {
			return w.explain(err)
		}
		if err := e.add(element); err != nil {
			return w.explain(err)
		}
	}
	if u.fits {
		return c.shelf.put(ctx, id, u.elements, u.size(), &u.room, o)
	}
	_, err := w.commit(e.flush())
	return err
}

// Get yields the elements of id, or an error such as [blockd.ErrNotFound], which ends
// the sequence. Each range over it reads one version of the block. Elements may be
// shared with other callers, so they must not be changed.
//
// An encoded sequence is decoded as it is read, so it may be larger than memory.
// If it is read to the end and fits, it is kept decoded.
func (c *SeqCache[T]) Get(ctx context.Context, id string) iter.Seq2[T, error] {
	return readFrom(func() (reading[T], error) { return c.open(ctx, id) })
}

// GetOrCompute is Get for a sequence that can be made again. It follows the rules of
// [blockd.Store.GetOrCompute], and stores the whole sequence before it yields any. If
// the block is dropped even before it can be read, the elements come straight from a
// second call of compute.
func (c *SeqCache[T]) GetOrCompute(ctx context.Context, id string, compute func(context.Context) iter.Seq2[T, error], options ...blockd.PutOption) iter.Seq2[T, error] {
	return readFrom(func() (read reading[T], err error) {
		look := func(context.Context) (err error) {
			read, err = c.open(ctx, id)
			return err
		}
		err = c.shelf.once(ctx, id, look, func(inside context.Context) (overtaken bool, err error) {
			var failed bool // compute has failed, so an ErrExists in err is not about this id
			err = c.put(inside, id, func(yield func(T, error) bool) {
				for element, err := range compute(inside) {
					failed = err != nil
					if !yield(element, err) {
						return
					}
				}
			}, ifAbsent(options))
			if err != nil {
				return !failed && errors.Is(err, blockd.ErrExists), err
			}
			err = look(ctx)
			if isMissing(err) {
				read, err = func(yield func(T, error) bool) { compute(ctx)(yield) }, nil
			}
			return false, err
		})
		return read, err
	})
}

// A reading is a sequence that holds a pin until it has been ranged over, once.
type reading[T any] iter.Seq2[T, error]

func readFrom[T any](open func() (reading[T], error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		read, err := open()
		if err != nil {
			var none T
			yield(none, err)
			return
		}
		read(yield)
	}
}

func (c *SeqCache[T]) open(ctx context.Context, id string) (reading[T], error) {
	if read := c.openDecoded(ctx, id); read != nil {
		return read, nil
	}
	block, err := c.shelf.store.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	return func(yield func(T, error) bool) {
		defer block.Close()
		c.decode(ctx, block, yield)
	}, nil
}

// openDecoded returns nil unless this cache has the sequence on the heap.
func (c *SeqCache[T]) openDecoded(ctx context.Context, id string) reading[T] {
	it, v := c.shelf.find(ctx, id)
	if it == nil {
		return nil
	}
	if pinned := c.shelf.internals.Heap.Pin(v); !pinned {
		return nil
	}
	return func(yield func(T, error) bool) {
		defer c.shelf.internals.Heap.Unpin(v)
		for _, element := range it.value {
			if !yield(element, nil) {
				return
			}
		}
	}
}

func (c *SeqCache[T]) decode(ctx context.Context, block *blockd.Block, yield func(T, error) bool) {
	info, r := block.Info(), &blockReader{block: block}
	// Nothing is evicted for a sequence that is too large even when encoded.
	u := c.unroll(ctx, info.ID, info.Level != blockd.DiskOnly && info.Size <= c.shelf.internals.Heap.MaxCost())
	defer u.abandon()
	for element, err := range decodeAll(r, info.Size, c.codec) {
		err = r.explain(err)
		if err == nil {
			err = ctx.Err()
		}
		if err != nil {
			var none T
			yield(none, err)
			return
		}
		if gathered := u.add(ctx, element); !gathered {
			u.abandon()
		}
		if !yield(element, nil) {
			return
		}
	}
	if u.fits {
		c.shelf.keep(info, u.elements, u.size(), &u.room)
	}
}
