package typed

import (
	"context"
	"errors"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// A Cache puts and gets values of one type. It is safe for concurrent use. Make
// one and keep it: a value that another cache put is decoded from its bytes.
type Cache[T any] struct {
	shelf *shelf[T]
	codec Codec[T]
}

// New returns a cache of values in store.
func New[T any](store *blockd.Store, codec Codec[T]) *Cache[T] {
	return &Cache[T]{newShelf(store, codec.Encode), codec}
}

// Put stores value under id, replacing any block of that id at one instant. It
// waits while other values are encoded to make room. Nobody may change value, or
// what it points to, afterwards.
func (c *Cache[T]) Put(ctx context.Context, id string, value T, options ...blockd.PutOption) error {
	return c.put(ctx, id, value, backend.Apply(options))
}

func (c *Cache[T]) put(ctx context.Context, id string, value T, o backend.PutOptions) error {
	if err := c.shelf.internals.Values.Check(ctx, id, o); err != nil {
		return err
	}
	room := c.shelf.newRoom(id)
	defer room.release()
	if blockd.Level(o.Level) != blockd.DiskOnly {
		size := c.codec.Size(value)
		if fits := room.fit(ctx, size, 0); fits {
			return c.shelf.put(ctx, id, value, size, &room, o)
		}
	}
	_, err := c.shelf.write(ctx, id, value, o)
	return err
}

// Get returns the value of id, or fails with [blockd.ErrNotFound]. The value may be
// shared with other callers, so it must not be changed. It stays valid for good, but
// counts against Options.HeapMemory only while the cache keeps it.
func (c *Cache[T]) Get(ctx context.Context, id string) (T, error) {
	if it, _ := c.shelf.find(ctx, id); it != nil {
		return it.value, nil
	}
	var none T
	block, err := c.shelf.store.Get(ctx, id)
	if err != nil {
		return none, err
	}
	value, err := c.decode(block)
	if err != nil {
		return none, err
	}
	if info := block.Info(); info.Level != blockd.DiskOnly {
		room := c.shelf.newRoom(id)
		defer room.release()
		size := c.codec.Size(value)
		if fits := room.fit(ctx, size, 0); fits {
			c.shelf.keep(info, value, size, &room)
		}
	}
	return value, nil
}

func (c *Cache[T]) decode(block *blockd.Block) (T, error) {
	defer block.Close()
	r := &blockReader{block: block}
	value, err := c.codec.Decode(r, block.Size())
	return value, r.explain(err)
}

// GetOrCompute is Get for a value that can be made again. It follows the rules of
// [blockd.Store.GetOrCompute], and takes turns with that too.
func (c *Cache[T]) GetOrCompute(ctx context.Context, id string, compute func(context.Context) (T, error), options ...blockd.PutOption) (T, error) {
	if it, _ := c.shelf.find(ctx, id); it != nil {
		return it.value, nil
	}
	var value, none T
	err := c.shelf.once(ctx, id, func(ctx context.Context) (err error) {
		value, err = c.Get(ctx, id)
		return err
	}, func(ctx context.Context) (overtaken bool, err error) {
		o := ifAbsent(options)
		if err := c.shelf.internals.Values.Check(ctx, id, o); err != nil {
			return errors.Is(err, blockd.ErrExists), err
		}
		value, err = compute(ctx)
		if err != nil {
			return false, err
		}
		err = c.put(ctx, id, value, o)
		return errors.Is(err, blockd.ErrExists), err
	})
	if err != nil {
		return none, err
	}
	return value, nil
}
