package main

import (
	"context"
	"errors"
	"hash/maphash"
	"io"
	"iter"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/blockd/blockd"
)

const (
	partitions = 32
	entrySize  = 96 // about what a row takes in a Go map
)

var seed = maphash.MakeSeed()

// A joiner makes a grace hash join. It splits both sides by the hash of the key, and then
// joins each pair of partitions. It has no code for spilling: a partition is a temporary
// file, which stays in memory for as long as there is room.
type joiner struct {
	task       *blockd.Task
	mem        memory.Allocator
	tableLimit int64 // in bytes
}

// An emitter takes a row of the result. The values are valid only inside the call.
type emitter func(key int64, left, right string) error

func (j joiner) join(ctx context.Context, left, right array.RecordReader, emit emitter) error {
	lefts, err := j.split(ctx, left)
	if err != nil {
		return err
	}
	rights, err := j.split(ctx, right)
	if err != nil {
		return err
	}
	for i := range partitions {
		if err := j.joinPartitions(ctx, lefts[i], rights[i], emit); err != nil {
			return err
		}
		if err := errors.Join(lefts[i].Close(), rights[i].Close()); err != nil {
			return err
		}
	}
	return nil
}

// split deals the rows out to temporary files, and releases the reader.
func (j joiner) split(ctx context.Context, in array.RecordReader) (files [partitions]*blockd.Temp, err error) {
	defer in.Release()
	var builders [partitions]*array.RecordBuilder
	var writers [partitions]*ipc.Writer
	for i := range partitions {
		if files[i], err = j.task.CreateTemp(ctx); err != nil {
			return files, err
		}
		builders[i] = array.NewRecordBuilder(j.mem, in.Schema())
		defer builders[i].Release()
		writers[i] = ipc.NewWriter(files[i], ipc.WithSchema(in.Schema()), ipc.WithAllocator(j.mem))
		defer func() { err = errors.Join(err, writers[i].Close()) }()
	}
	for in.Next() {
		for key, value := range rows(in.RecordBatch()) {
			b := builders[maphash.Comparable(seed, key)%partitions]
			b.Field(0).(*array.Int64Builder).Append(key)
			b.Field(1).(*array.StringBuilder).Append(value)
		}
		for i, b := range builders {
			batch := b.NewRecordBatch()
			err := writers[i].Write(batch)
			batch.Release()
			if err != nil {
				return files, err
			}
		}
	}
	return files, in.Err()
}

// joinPartitions takes one round if the left partition fits in a table. One with a very
// common key, which no further split would shrink, takes several.
func (j joiner) joinPartitions(ctx context.Context, left, right *blockd.Temp, emit emitter) error {
	in, err := j.read(left)
	if err != nil {
		return err
	}
	defer in.Release()
	for more := true; more; {
		if more, err = j.round(ctx, in, right, emit); err != nil {
			return err
		}
	}
	return in.Err()
}

// round fills a table with the next rows from the left, and probes it with all from the right.
func (j joiner) round(ctx context.Context, left *ipc.Reader, right *blockd.Temp, emit emitter) (more bool, err error) {
	entries, err := j.task.Reserve(ctx, 0)
	if err != nil {
		return false, err
	}
	defer entries.Release()
	table := map[int64][]string{} // Its strings lie in the batches.
	for size := int64(0); !more && left.Next(); more = size >= j.tableLimit {
		batch := left.RecordBatch()
		batch.Retain()
		defer batch.Release()
		if err := entries.Grow(ctx, batch.NumRows()*entrySize); err != nil {
			return false, err
		}
		for key, value := range rows(batch) {
			table[key] = append(table[key], value)
		}
		size += batch.NumRows()*entrySize + int64(batch.Column(1).Data().SizeInBytes())
	}

	probes, err := j.read(right)
	if err != nil {
		return false, err
	}
	defer probes.Release()
	for probes.Next() {
		for key, value := range rows(probes.RecordBatch()) {
			for _, match := range table[key] {
				if err := emit(key, match, value); err != nil {
					return false, err
				}
			}
		}
	}
	return more, probes.Err()
}

func (j joiner) read(file *blockd.Temp) (*ipc.Reader, error) {
	return ipc.NewReader(io.NewSectionReader(file, 0, file.Size()), ipc.WithAllocator(j.mem))
}

// rows yields a batch's keys and values. It leaves out null keys, which equal nothing.
func rows(batch arrow.RecordBatch) iter.Seq2[int64, string] {
	keys, values := batch.Column(0).(*array.Int64), batch.Column(1).(*array.String)
	return func(yield func(int64, string) bool) {
		for i := range keys.Len() {
			if keys.IsValid(i) && !yield(keys.Value(i), values.Value(i)) {
				return
			}
		}
	}
}
