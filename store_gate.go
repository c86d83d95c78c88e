package blockd

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/blockd/blockd/index"
	"github.com/blockd/blockd/mmapdisk"
	"github.com/blockd/blockd/unified"
)

// A gate lets calls into a store until it closes.
type gate struct {
	ctx    context.Context // ends when Close begins
	stop   context.CancelFunc
	closed atomic.Bool
	_      [64]byte // Readers load the fields above, and writers change the one below.

	// inside is held, shared, by every call that changes a block, and for good by
	// Close. Reads do without it, because their pins keep what they use.
	inside sync.RWMutex
}

func newGate() *gate {
	g := new(gate)
	g.ctx, g.stop = context.WithCancel(context.Background())
	return g
}

// enter admits a call that changes blocks. It never waits. If it returns nil, leave
// must follow.
func (g *gate) enter(ctx context.Context) error {
	if err := g.admit(ctx); err != nil {
		return err
	}
	if !g.inside.TryRLock() {
		return ErrClosed
	}
	return nil
}

func (g *gate) leave() { g.inside.RUnlock() }

// admit is enter for a call that only reads, and need not leave.
func (g *gate) admit(ctx context.Context) error {
	if g.closed.Load() {
		return ErrClosed
	}
	return ctx.Err()
}

// shut refuses new calls and ends the waits of those inside. It reports whether the
// gate was open.
func (g *gate) shut() bool {
	wasOpen := !g.closed.Swap(true)
	g.stop()
	return wasOpen
}

// drain waits for the calls inside a gate that is shut.
func (g *gate) drain() { g.inside.Lock() }

// untilClose returns a context that also ends when the store closes. It
// allocates, so it is for calls that are about to wait.
func (g *gate) untilClose(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(g.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// explain turns the ways in which the store's parts report a Close into ErrClosed.
func (g *gate) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unified.ErrClosed), errors.Is(err, mmapdisk.ErrClosed), errors.Is(err, index.ErrClosed):
		return ErrClosed
	case g.closed.Load() && errors.Is(err, context.Canceled):
		return ErrClosed
	}
	return err
}

// explainMiss says why the index has no block: a closed one looks empty.
func (g *gate) explainMiss() error {
	if g.closed.Load() {
		return ErrClosed
	}
	return ErrNotFound
}
