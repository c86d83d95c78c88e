package typed

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/flight"
	"github.com/blockd/blockd/internal/heappool"
)

// A shelf is what both kinds of cache do with the store and its heap pool. V is
// what they keep for an id.
type shelf[V any] struct {
	internals *backend.Internals
	store     *blockd.Store
	encode    func(io.Writer, V) error
}

func newShelf[V any](store *blockd.Store, encode func(io.Writer, V) error) *shelf[V] {
	return &shelf[V]{backend.Of(store), store, encode}
}

// An item is a shelf's [heappool.Contents].
type item[V any] struct {
	shelf *shelf[V]
	value V
}

// Save turns a codec's panic into an error, since it runs on whichever goroutine needs
// the block, and that may have nothing to do with this cache.
func (it *item[V]) Save(ctx context.Context, v *heappool.Value) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("encode %q: the codec panicked: %v", v.ID, p)
		}
	}()
	o := backend.PutOptions{Value: v}
	if v.MemoryOnly {
		o.Level = uint8(blockd.MemoryOnly)
	}
	_, err = it.shelf.write(ctx, v.ID, it.value, o)
	return err
}

// find returns an id's value if this shelf put it on the heap. Another's may have
// been made by another codec, so it is reached through its bytes.
func (s *shelf[V]) find(ctx context.Context, id string) (*item[V], *heappool.Value) {
	if v := s.internals.Values.Find(ctx, id); v != nil {
		if it, ok := v.Contents.(*item[V]); ok && it.shelf == s {
			return it, v
		}
	}
	return nil, nil
}

// entry returns the pool's entry for a value, whose room it cuts to size.
func (s *shelf[V]) entry(id string, value V, size int64, r *room, level blockd.Level) *heappool.Value {
	r.shrink(size + r.overhead)
	return &heappool.Value{ID: id, Contents: &item[V]{s, value}, Cost: r.held, MemoryOnly: level == blockd.MemoryOnly}
}

// put stores a value for which there is room.
func (s *shelf[V]) put(ctx context.Context, id string, value V, size int64, r *room, o backend.PutOptions) error {
	v := s.entry(id, value, size, r, blockd.Level(o.Level))
	taken, err := s.internals.Values.Hold(ctx, v, o)
	if !taken && err == nil {
		var version uint64
		version, err = s.write(ctx, id, value, o)
		if err == nil {
			taken = s.internals.Values.Keep(v, version)
		}
	}
	if taken {
		r.held = 0 // the pool releases it from now on
	}
	return err
}

// keep offers a decoded value for which there is room.
func (s *shelf[V]) keep(block blockd.Info, value V, size int64, r *room) {
	v := s.entry(block.ID, value, size, r, block.Level)
	if taken := s.internals.Values.Keep(v, block.Version); taken {
		r.held = 0
	}
}

// write makes a block of a value, and returns its version.
func (s *shelf[V]) write(ctx context.Context, id string, value V, o backend.PutOptions) (uint64, error) {
	w := newBlockWriter(ctx, s.store, id, o)
	defer w.close()
	return w.commit(s.encode(w, value))
}

// once calls look and, in its turn and if the id is missing or damaged, compute.
func (s *shelf[V]) once(ctx context.Context, id string, look func(context.Context) error, compute flight.Step) error {
	err := s.internals.Flights.Do(ctx, id, func(ctx context.Context) (bool, error) {
		err := look(ctx)
		return isMissing(err), err
	}, compute)
	if errors.Is(err, flight.ErrRecursive) {
		return fmt.Errorf("get %q: %w", id, err)
	}
	return err
}

func isMissing(err error) bool {
	if _, undecodable := errors.AsType[*decodeError](err); undecodable {
		return false
	}
	return errors.Is(err, blockd.ErrNotFound) || errors.Is(err, blockd.ErrCorrupt)
}

func ifAbsent(options []blockd.PutOption) backend.PutOptions {
	o := backend.Apply(options)
	o.IfAbsent = true
	return o
}
