package shuffle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// ReadOptions configure [Shuffle.Read]. The zero value works.
type ReadOptions struct {
	// Sorted puts the records of the whole range in the order of their keys.
	Sorted bool
	// Combine, if set, folds the records of each key into one, and implies Sorted.
	Combine CombineFunc
	// Task is the task whose memory the read shares. If it is nil, the read is a
	// task of its own.
	Task *blockd.Task
}

// Read yields the records of the partitions from from to to-1. An error is the
// last thing yielded; a [*MissingError] names the maps to run before trying
// again. A range can be read any number of times.
//
// Unless they are sorted, records come map by map, and within a map partition
// by partition. Either way those of one key are in the order of their maps, and
// then in the order they were added.
func (s *Shuffle) Read(ctx context.Context, from, to int, options ReadOptions) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		r := &reader{shuffle: s, from: from, to: to, task: fmt.Sprintf("partitions [%d, %d) of %s", from, to, s.name)}
		read := r.unsorted
		if options.Sorted || options.Combine != nil {
			read = r.sorted
		}
		more := true
		err := read(ctx, options, func(rec Record) bool {
			more = yield(rec, nil)
			return more
		})
		if err != nil && more {
			yield(Record{}, fmt.Errorf("read %s: %w", r.task, err))
		}
	}
}

// A reader goes through a range of partitions in one output after another.
type reader struct {
	shuffle  *Shuffle
	from, to int
	task     string

	alloc func(n int) (*blockd.Buffer, error)
	frame *blockd.Buffer // grows to the longest so far
}

func (r *reader) unsorted(ctx context.Context, options ReadOptions, yield func(Record) bool) (err error) {
	memory := join(r.shuffle.store, options.Task, r.task, nil)
	defer func() { err = cmp.Or(err, memory.leave()) }()
	r.alloc = func(n int) (*blockd.Buffer, error) { return memory.consumer.Alloc(ctx, n) }
	return r.each(ctx, yield)
}

func (r *reader) sorted(ctx context.Context, options ReadOptions, yield func(Record) bool) (err error) {
	sorter := newSorter(r.shuffle.store, SortOptions{Combine: options.Combine, Task: options.Task}, r.task)
	defer func() { err = cmp.Or(err, sorter.Close()) }()
	r.alloc = func(n int) (*blockd.Buffer, error) {
		buf, _, err := sorter.allocBeside(ctx, 0, n)
		return buf, err
	}
	var addErr error
	err = r.each(ctx, func(rec Record) bool {
		addErr = sorter.add(ctx, rec.Key, rec.Value)
		return addErr == nil
	})
	if err = cmp.Or(err, addErr); err != nil {
		return err
	}
	return sorter.each(ctx, yield)
}

// each yields the records as they are stored.
func (r *reader) each(ctx context.Context, yield func(Record) bool) error {
	if r.from < 0 || r.from > r.to || r.to > r.shuffle.partitions {
		return fmt.Errorf("%w: the range must lie within [0, %d)", blockd.ErrInvalidOption, r.shuffle.partitions)
	}
	inside := backend.Inside(ctx)
	outputs, err := r.shuffle.tracker.Locate(inside, r.from, r.to)
	if err != nil {
		return err
	}
	packed, err := r.alloc(maxFrame)
	if err != nil {
		return err
	}
	defer packed.Free()
	defer r.freeFrame()
	for _, output := range outputs {
		err := r.readOutput(inside, output, packed.Bytes(), yield)
		switch {
		case err == nil:
		case errors.Is(err, errStopped):
			return nil
		case errors.Is(err, blockd.ErrNotFound), errors.Is(err, blockd.ErrCorrupt), errors.Is(err, blockd.ErrUnavailable), errors.Is(err, blockd.ErrChanged):
			if err := r.shuffle.tracker.Withdraw(inside, output); err != nil {
				return err
			}
			return &MissingError{Maps: []int{output.Map}, Cause: err}
		default:
			return fmt.Errorf("map %d: %w", output.Map, err)
		}
	}
	return nil
}

// errStopped says that a yield has asked for no more.
var errStopped = errors.New("stopped")

func (r *reader) readOutput(ctx context.Context, output Output, packed []byte, yield func(Record) bool) error {
	block, err := r.shuffle.tracker.Open(ctx, output)
	if err != nil {
		return err
	}
	defer block.Close()
	frames := &frameReader{from: block, room: r.room, packed: packed}
	if frames.at, frames.end, err = findPartitions(block, block.Size(), r.shuffle.partitions, r.from, r.to); err != nil {
		return err
	}
	ahead := readAhead(block, frames.at, frames.end)
	defer ahead.release(frames.end)
	frames.from = ahead
	for ctx.Err() == nil {
		records, err := frames.next()
		if err != nil || len(records) == 0 {
			return err
		}
		for at := 0; at < len(records); {
			b := parseRecord(records, at)
			at = b.end
			if at > len(records) {
				return errCutRecord
			}
			if !yield(b.recordIn(records)) {
				return errStopped
			}
		}
	}
	return ctx.Err()
}

func (r *reader) room(n int) (_ []byte, err error) {
	if r.frame == nil || n > len(r.frame.Bytes()) {
		r.freeFrame()
		if r.frame, err = r.alloc(max(n, maxFrame)); err != nil {
			return nil, err
		}
	}
	return r.frame.Bytes()[:n:n], nil
}

func (r *reader) freeFrame() {
	if r.frame != nil {
		r.frame.Free()
		r.frame = nil
	}
}
