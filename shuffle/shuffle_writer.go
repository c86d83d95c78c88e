package shuffle

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"runtime"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/forgotten"
)

// WriteOptions configure a [Writer]. The zero value works.
type WriteOptions struct {
	// Combine, if set, folds the map's records of each key into one.
	Combine CombineFunc
	// Task is the task whose memory the writer shares, and must outlive it. If
	// it is nil, the writer is a task of its own.
	Task *blockd.Task
}

// A Writer is one attempt at one map task. Nobody sees its records until Commit.
// It is not safe for concurrent use.
type Writer struct {
	shuffle *Shuffle
	name    string
	mapID   int
	// The sorter's keys begin with the partition. Only for a combiner does the
	// record's key follow; otherwise the whole record is the sorter's value.
	sorter *sorter
	byKey  bool
	watch  forgotten.Watch
}

const partitionSize = 4

// NewWriter starts an attempt at a map task. It must be closed.
func (s *Shuffle) NewWriter(mapID int, options WriteOptions) (*Writer, error) {
	name := fmt.Sprintf("map %d of %s", mapID, s.name)
	if mapID < 0 || mapID >= s.maps {
		return nil, fmt.Errorf("write %s: %w: it has %d maps, numbered from 0", name, blockd.ErrInvalidOption, s.maps)
	}
	sorting := SortOptions{Task: options.Task}
	if options.Combine != nil {
		sorting.Combine = func(key, sum, value []byte) []byte { return options.Combine(key[partitionSize:], sum, value) }
	}
	w := &Writer{
		shuffle: s, name: name, mapID: mapID,
		sorter: newSorter(s.store, sorting, name), byKey: options.Combine != nil,
	}
	const message = "a shuffle's Writer was neither committed nor closed, and is discarded"
	w.watch.Start(backend.Of(s.store).Forgotten, message, slog.String("name", name), w.sorter)
	return w, nil
}

// Add copies a record into its key's partition, on the terms of [Sorter.Add].
func (w *Writer) Add(ctx context.Context, key, value []byte) error {
	partition := w.shuffle.partitioner.Partition(key)
	if partition < 0 || partition >= w.shuffle.partitions {
		return fmt.Errorf("write %s: %w: the partitioner put key %.40q in partition %d of %d",
			w.name, blockd.ErrInvalidOption, key, partition, w.shuffle.partitions)
	}
	keyLen, valueLen := partitionSize+len(key), len(value)
	if !w.byKey {
		keyLen, valueLen = partitionSize, recordSize(len(key), len(value))
	}
	body, err := w.sorter.reserve(ctx, keyLen, valueLen)
	if err != nil {
		return fmt.Errorf("write %s: %w", w.name, err)
	}
	body = binary.BigEndian.AppendUint32(body[:0], uint32(partition))
	if w.byKey {
		_ = append(append(body, key...), value...)
	} else {
		appendRecord(body, key, value)
	}
	runtime.KeepAlive(w)
	return nil
}

// Commit publishes the map's output at one instant, and closes w. Of several
// attempts at a map, the first to commit wins; the others fail with
// [blockd.ErrExists] and leave nothing.
func (w *Writer) Commit(ctx context.Context) error {
	commitErr := w.commit(ctx)
	closeErr := w.Close()
	if err := errors.Join(commitErr, closeErr); err != nil {
		return fmt.Errorf("commit %s: %w", w.name, err)
	}
	return nil
}

// Close discards the records unless they were committed. Calling it again does
// nothing, so it can be deferred.
func (w *Writer) Close() error {
	w.watch.Stop()
	return w.sorter.Close()
}

func (w *Writer) commit(ctx context.Context) error {
	s := w.shuffle
	if w.sorter.closed {
		return blockd.ErrClosed
	}
	buf, unit, err := w.sorter.allocBeside(ctx, 2, s.partitions*offsetSize)
	if err != nil {
		return err
	}
	defer buf.Free()
	staged, packed, sizes := buf.Bytes()[:unit], buf.Bytes()[unit:2*unit:2*unit], asWords[int64](buf.Bytes()[2*unit:])

	output := Output{Map: w.mapID, Block: fmt.Sprintf("%s%d/%s", s.prefix, w.mapID, rand.Text())}
	block, err := s.store.Create(backend.Inside(ctx), output.Block, blockd.WithLevel(blockd.DiskOnly))
	if err != nil {
		return err
	}
	defer block.Close()
	if err := w.drain(ctx, newOutputWriter(newFrameWriter(block, staged, packed), sizes)); err != nil {
		return err
	}
	if err := block.Commit(); err != nil {
		return err
	}
	if err := s.tracker.Commit(backend.Inside(ctx), output, sizes); err != nil {
		return errors.Join(err, sweep(context.WithoutCancel(ctx), s.store, output.Block))
	}
	return nil
}

func (w *Writer) drain(ctx context.Context, to *outputWriter) (err error) {
	sortErr := w.sorter.each(ctx, func(rec Record) bool {
		partition := int(binary.BigEndian.Uint32(rec.Key))
		if w.byKey {
			rec.Key = rec.Key[partitionSize:]
		} else {
			rec = parseRecord(rec.Value, 0).recordIn(rec.Value)
		}
		err = to.add(partition, rec)
		return err == nil
	})
	if err = cmp.Or(err, sortErr); err != nil {
		return err
	}
	return to.finish()
}
