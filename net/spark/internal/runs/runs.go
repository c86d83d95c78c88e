package runs

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/net/spark/internal/indexcache"
)

// Blocks are a store's or a cluster's.
type Blocks interface {
	Get(ctx context.Context, id string, options ...blockd.ReadOption) (*blockd.Block, error)
	List(ctx context.Context, prefix string, options ...blockd.ReadOption) iter.Seq2[blockd.Info, error]
	DeletePrefix(ctx context.Context, prefix string) (int, error)
}

// Runs are those of one store or cluster. They are safe for concurrent use.
type Runs struct {
	blocks   Blocks
	replicas *blockd.Store // nil but in a cluster
	indexes  *indexcache.Cache

	mu     lockorder.Mutex
	marked map[string]bool // the runs whose marks have been read lately
}

// New returns the runs in blocks. If those are a cluster's, replicas is this node's own
// store, and otherwise nil.
func New(blocks Blocks, replicas *blockd.Store, indexes *indexcache.Cache) *Runs {
	return &Runs{blocks: blocks, replicas: replicas, indexes: indexes, marked: map[string]bool{}}
}

// ErrLost matches the faults that neither another try nor another node would cure.
var ErrLost = errors.New("cannot serve the output")

func lostf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrLost, fmt.Sprintf(format, args...))
}

// gone reports whether err says that a block is no more. One whose holders are away may return.
func gone(err error) bool {
	return (errors.Is(err, blockd.ErrNotFound) || errors.Is(err, blockd.ErrCorrupt)) && !errors.Is(err, blockd.ErrUnavailable)
}

// Usage sums up outputs.
type Usage struct{ Outputs, Bytes int64 }

// Measure sums up the outputs of a run.
func (r *Runs) Measure(ctx context.Context, m Mark) (u Usage, err error) {
	for info, err := range r.blocks.List(ctx, outputPrefix(m.Run)) {
		if err != nil {
			return u, err
		}
		u.Outputs++
		u.Bytes += info.Size
	}
	return u, nil
}

// Remove deletes a run, and returns the number of its outputs. The mark goes last, so
// that what a failure leaves is still collected.
func (r *Runs) Remove(ctx context.Context, m Mark) (outputs int, err error) {
	if outputs, err = r.blocks.DeletePrefix(ctx, outputPrefix(m.Run)); err != nil {
		return outputs, err
	}
	_, err = r.blocks.DeletePrefix(ctx, markPrefix+m.Run)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.marked, m.Run)
	return outputs, err
}
