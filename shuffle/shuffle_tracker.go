package shuffle

import (
	"context"
	"fmt"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/lockorder"
)

// A Tracker knows where the map outputs of one shuffle are. It must be safe for
// concurrent use.
//
// An output is a hidden block in its writer's store. The contexts that a Tracker
// is given let it name such blocks in calls on a store.
type Tracker interface {
	// Commit records an output, whose partitions have the given sizes in bytes,
	// which it must not keep. If the map already has one, it fails with
	// [blockd.ErrExists]. After any error the writer deletes the block.
	Commit(ctx context.Context, output Output, sizes []int64) error
	// Locate returns outputs in the order of their maps, and may leave out those
	// that have nothing in the partitions from from to to-1. If some map has no
	// output, it fails with a [*MissingError].
	Locate(ctx context.Context, from, to int) ([]Output, error)
	// Open opens an output's block. If this or a read fails with [blockd.ErrNotFound],
	// [blockd.ErrCorrupt], [blockd.ErrChanged] or [blockd.ErrUnavailable], the output
	// is withdrawn.
	Open(ctx context.Context, output Output) (*blockd.Block, error)
	// Withdraw forgets a lost output, so that its map can commit again. If the map
	// has another by now, it does nothing.
	Withdraw(ctx context.Context, output Output) error
	// Unregister forgets all outputs and deletes those that are not in the
	// caller's store. From then on Commit and Locate fail with [blockd.ErrClosed].
	Unregister(ctx context.Context) error
}

// An Output says where the records of one map are.
type Output struct {
	Map int
	// Block is an id that no other attempt shares.
	Block string
	// Node is for a [Tracker] to fill in, if it spans several stores.
	Node string
}

// A MissingError says that maps must be run, or run again, before a shuffle can
// be read. It matches [blockd.ErrNotFound].
type MissingError struct {
	// Maps have no output, in ascending order.
	Maps []int
	// Cause is nil unless an output was lost while it was being read.
	Cause error
}

func (e *MissingError) Error() string {
	const named = 10
	text := fmt.Sprintf("no output from maps %v", e.Maps[:min(len(e.Maps), named)])
	if len(e.Maps) > named {
		text += fmt.Sprintf(" and %d more", len(e.Maps)-named)
	}
	if e.Cause != nil {
		text += ": " + e.Cause.Error()
	}
	return text
}

// Is reports whether target is [blockd.ErrNotFound].
func (e *MissingError) Is(target error) bool { return target == blockd.ErrNotFound }

// Unwrap returns the cause.
func (e *MissingError) Unwrap() error { return e.Cause }

var errUnregistered = fmt.Errorf("%w: the shuffle is unregistered", blockd.ErrClosed)

// A localTracker tracks outputs that are all in one store. It keeps no sizes: a
// look at a block's own table is cheap, and maps times partitions is not.
type localTracker struct {
	store *blockd.Store

	mu     lockorder.Mutex
	blocks []string // by map, empty if it has none; nil once unregistered
}

func (t *localTracker) Commit(_ context.Context, output Output, _ []int64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.blocks == nil {
		return errUnregistered
	}
	if t.blocks[output.Map] != "" {
		return fmt.Errorf("%w: another attempt came first", blockd.ErrExists)
	}
	t.blocks[output.Map] = output.Block
	return nil
}

func (t *localTracker) Locate(context.Context, int, int) ([]Output, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.blocks == nil {
		return nil, errUnregistered
	}
	outputs := make([]Output, len(t.blocks))
	var missing []int
	for m, block := range t.blocks {
		outputs[m] = Output{Map: m, Block: block}
		if block == "" {
			missing = append(missing, m)
		}
	}
	if missing != nil {
		return nil, &MissingError{Maps: missing}
	}
	return outputs, nil
}

func (t *localTracker) Open(ctx context.Context, output Output) (*blockd.Block, error) {
	return t.store.Get(ctx, output.Block)
}

func (t *localTracker) Withdraw(_ context.Context, output Output) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.blocks == nil {
		return errUnregistered
	}
	if t.blocks[output.Map] == output.Block {
		t.blocks[output.Map] = ""
	}
	return nil
}

func (t *localTracker) Unregister(context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.blocks = nil
	return nil
}
