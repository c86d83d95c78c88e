package cluster

import (
	"context"
	"slices"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/wake"
)

// maxBatch keeps a transaction within etcd's default of 128 operations.
const maxBatch = 96

// A request waits for a place in a transaction.
type request struct {
	id   string
	done chan struct{} // closed when the fields below are set
	// entry is what the id had before the transaction.
	entry entry
	err   error
}

func (r *request) base() *request { return r }

// A batcher sends requests one transaction at a time. Those that come meanwhile
// share the next.
type batcher[R interface {
	comparable
	base() *request
}] struct {
	bell    wake.Bell
	mu      lockorder.Mutex
	queue   []R
	stopped bool
}

func (b *batcher[R]) start(n *Node, send func([]R) error) {
	b.bell = wake.NewBell()
	n.spawn("catalogue", func() {
		for b.bell.Wait(n.life, n.options.Lease) {
			for batch := b.take(); len(batch) > 0; batch = b.take() {
				err := send(batch)
				if err != nil { // those still queued would wait as long, only to fail in the same way
					batch = append(batch, b.drain(false)...)
				}
				finish(batch, err)
			}
		}
		finish(b.drain(true), n.admit(context.Background()))
	})
}

func finish[R interface{ base() *request }](batch []R, err error) {
	for _, r := range batch {
		if err != nil {
			r.base().err = err
		}
		close(r.base().done)
	}
}

// take returns the next batch. It leaves a second request for an id in the queue,
// since etcd refuses a transaction that changes a key twice.
func (b *batcher[R]) take() (batch []R) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queue = slices.DeleteFunc(b.queue, func(r R) bool {
		if len(batch) == maxBatch || slices.ContainsFunc(batch, func(other R) bool { return other.base().id == r.base().id }) {
			return false
		}
		batch = append(batch, r)
		return true
	})
	return batch
}

// drain empties the queue. With stop, later requests fail at once.
func (b *batcher[R]) drain(stop bool) (all []R) {
	b.mu.Lock()
	defer b.mu.Unlock()
	all, b.queue, b.stopped = b.queue, nil, stop
	return all
}

func (b *batcher[R]) add(r R) {
	r.base().done = make(chan struct{})
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopped {
		finish([]R{r}, blockd.ErrClosed)
		return
	}
	b.queue = append(b.queue, r)
	b.bell.Ring()
}

// join returns a request for the same id that has yet to be sent, or else adds r.
func (b *batcher[R]) join(r R) R {
	b.mu.Lock()
	for _, other := range b.queue[max(len(b.queue)-maxBatch, 0):] {
		if other.base().id == r.base().id {
			b.mu.Unlock()
			return other
		}
	}
	b.mu.Unlock()
	b.add(r)
	return r
}

// await returns an error if ctx ends first, and withdraws r unless it has been sent.
func (b *batcher[R]) await(ctx context.Context, r R) (sent bool, err error) {
	select {
	case <-r.base().done:
		return true, nil
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.Index(b.queue, r)
	if i >= 0 {
		b.queue = slices.Delete(b.queue, i, i+1)
	}
	return i < 0, ctx.Err()
}
