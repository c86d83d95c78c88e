package shuffle

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"runtime"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/forgotten"
)

// SortOptions configure a [Sorter]. The zero value works.
type SortOptions struct {
	// Combine, if set, folds the records of each key into one.
	Combine CombineFunc
	// Task is the task whose memory the sorter shares, and must outlive it. If
	// it is nil, the sorter is a task of its own.
	Task *blockd.Task
}

// A Sorter sorts any number of records by the bytes of their keys, within the
// memory that its store grants. Records with equal keys keep their order.
//
// It spills for other tasks when they need their share, and makes do with what they leave
// free. It waits for them only if that is too little for a few small buffers.
//
// Its methods are not safe for concurrent use, but other goroutines may use its
// task meanwhile, and so make it spill.
type Sorter struct {
	inner *sorter // which the store can reach, and so is never collected
	watch forgotten.Watch
}

// NewSorter returns an empty sorter, which holds no memory until the first Add.
// It must be closed. One that is collected before that is logged, and discarded.
func NewSorter(store *blockd.Store, options SortOptions) *Sorter {
	const message = "a Sorter was never closed, and is discarded"
	s := &Sorter{inner: newSorter(store, options, "sorter")}
	s.watch.Start(backend.Of(store).Forgotten, message, slog.Bool("combines", options.Combine != nil), s.inner)
	return s
}

// Add copies a record into the sorter, spilling if memory is short.
//
// A record of more than a quarter of the store's memory is refused with
// [blockd.ErrNoMemory]. After that error, or the context's, the sorter still
// has all earlier records. If a spill fails, the records are lost, and Add or
// at the latest Sorted says so.
func (s *Sorter) Add(ctx context.Context, key, value []byte) error {
	err := s.inner.add(ctx, key, value)
	runtime.KeepAlive(s)
	return err
}

// Sorted yields the records in the order of their keys. An error is the last
// thing yielded. When the loop ends, for whatever reason, the records are gone
// and their memory and disk space are free; Add and Sorted then fail.
//
// The body of the loop may ask for memory, and the sorter then spills what it
// has not yet yielded.
func (s *Sorter) Sorted(ctx context.Context) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		defer runtime.KeepAlive(s)
		if err := s.inner.each(ctx, func(rec Record) bool { return yield(rec, nil) }); err != nil {
			yield(Record{}, fmt.Errorf("sort: %w", err))
		}
	}
}

// Close frees the sorter's memory and deletes its runs. Calling it again does
// nothing.
func (s *Sorter) Close() error {
	s.watch.Stop()
	return s.inner.Close()
}
