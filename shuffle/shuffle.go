package shuffle

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// Options describe a [Shuffle].
type Options struct {
	// Name appears in errors and in the names of tasks. It need not be unique.
	Name string
	// Maps is the number of map tasks, which are numbered from zero.
	Maps int
	// Partitioner is usually made by [Hash] or [Range].
	Partitioner Partitioner
	// Tracker is for a shuffle that spans several stores. If it is nil, the
	// outputs are tracked in this process.
	Tracker Tracker
}

// A Shuffle carries records from map tasks to the readers of their partitions.
// It is safe for concurrent use. Its data lasts until Unregister, the store's
// Close or a crash.
type Shuffle struct {
	store       *blockd.Store
	name        string
	maps        int
	partitions  int
	partitioner Partitioner
	tracker     Tracker
	prefix      string // of the ids of the outputs written here
}

// Register starts a shuffle in which no map has an output yet.
func Register(store *blockd.Store, options Options) (*Shuffle, error) {
	s := &Shuffle{
		store: store, name: "shuffle", maps: options.Maps, partitioner: options.Partitioner,
		tracker: options.Tracker, prefix: backend.Scratch + "shuffle/" + rand.Text() + "/",
	}
	if options.Name != "" {
		s.name = fmt.Sprintf("shuffle %q", options.Name)
	}
	if s.partitioner == nil {
		return nil, fmt.Errorf("register %s: %w: there is no partitioner", s.name, blockd.ErrInvalidOption)
	}
	s.partitions = s.partitioner.Partitions()
	if s.maps < 0 || s.maps > MaxPartitions || s.partitions < 1 || s.partitions > MaxPartitions {
		return nil, fmt.Errorf("register %s: %w: %d maps and %d partitions: the most is %d of each, and the least one partition",
			s.name, blockd.ErrInvalidOption, s.maps, s.partitions, MaxPartitions)
	}
	if s.tracker == nil {
		s.tracker = &localTracker{store: store, blocks: make([]string, s.maps)}
	}
	return s, nil
}

// Unregister deletes all outputs. Commits and reads then fail with
// [blockd.ErrClosed]; so may a read that is under way.
func (s *Shuffle) Unregister(ctx context.Context) error {
	// The tracker goes first, so that a writer that the sweep misses is refused,
	// and deletes its block itself.
	trackerErr := s.tracker.Unregister(backend.Inside(ctx))
	sweepErr := sweep(ctx, s.store, s.prefix)
	if err := cmp.Or(trackerErr, sweepErr); err != nil {
		return fmt.Errorf("unregister %s: %w", s.name, err)
	}
	return nil
}

// sweep deletes the scratch blocks under a prefix, which a closed store has
// done already.
func sweep(ctx context.Context, store *blockd.Store, prefix string) error {
	_, err := store.DeletePrefix(backend.Inside(ctx), prefix)
	if errors.Is(err, blockd.ErrClosed) {
		return nil
	}
	return err
}
