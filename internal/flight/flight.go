// Package flight lets concurrent misses of an id take turns to compute it.
package flight

import (
	"context"
	"errors"

	"github.com/blockd/blockd/internal/lockorder"
)

// ErrRecursive means that a computation asked for its own result.
var ErrRecursive = errors.New("it is needed by its own computation")

// A Group is the computations of one store. The zero value is ready.
type Group struct {
	// When Closed is closed, all waiters look again. Those looks must end in an error,
	// or the waiters would spin.
	Closed <-chan struct{}

	mu      lockorder.Mutex
	flights map[string]chan struct{}
}

// A Step tries to get the result, which it passes on by its own means. It reports
// whether the result is missing still.
type Step func(ctx context.Context) (missing bool, err error)

// inside marks the context of a computation with the channel that its end closes.
type inside chan struct{}

// Do calls look and, for as long as the result is missing, either compute or,
// after waiting for whoever computes the id already, look again. A turn ends when
// compute returns or panics, and at once if its context ends.
func (g *Group) Do(ctx context.Context, id string, look, compute Step) error {
	for {
		missing, err := look(ctx)
		if !missing {
			return err
		}
		done, mine := g.join(id)
		if mine {
			missing, err = g.lead(ctx, id, done, look, compute)
			if !missing {
				return err
			}
			continue
		}
		if ctx.Value(inside(done)) != nil {
			return ErrRecursive
		}
		select {
		case <-done:
		case <-g.Closed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// join returns the channel that the end of id's turn closes. If nobody had the turn,
// it is now the caller's.
func (g *Group) join(id string) (done chan struct{}, mine bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	done = g.flights[id]
	if done != nil {
		return done, false
	}
	if g.flights == nil {
		g.flights = map[string]chan struct{}{}
	}
	g.flights[id] = make(chan struct{})
	return g.flights[id], true
}

// lead takes the caller through its turn, and ends that.
func (g *Group) lead(ctx context.Context, id string, done chan struct{}, look, compute Step) (missing bool, err error) {
	leave := func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.flights, id)
		close(done)
	}
	stop := context.AfterFunc(ctx, leave)
	defer func() {
		if stop() {
			leave()
		}
	}()
	// A whole turn may have passed since the caller looked.
	missing, err = look(ctx)
	if !missing {
		return false, err
	}
	return compute(context.WithValue(ctx, inside(done), true))
}
