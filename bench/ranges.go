package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/bench/harness"
	"github.com/blockd/blockd/rangecache"
)

const readTime = "ns/read"

func init() {
	var cases []harness.Case
	for _, tier := range []blockd.Tier{blockd.TierMemory, blockd.TierDisk} {
		for _, size := range []int{4 * kib, 64 * kib, mib} {
			cases = append(cases, harness.Case{
				Name: fmt.Sprintf("%s-%s", tier, harness.SizeName(size)),
				Targets: []harness.Target{
					{Unit: readTime, Against: "block", Lower: true, Bound: 1.2},
					{Unit: readTime, Against: "open-block", Lower: true, Bound: 1.2},
				},
				Setup: func(env *harness.Env) (contenders, error) { return rangeHits(env, tier, size) },
			})
		}
	}
	harness.Register(harness.Suite{Name: "ranges", About: "hits in rangecache, beside ReadAt of a block that is opened for it or is open already", Cases: cases})
}

// A gotBlock opens its block for each read.
type gotBlock struct {
	store *blockd.Store
	id    string
}

func (g gotBlock) ReadAt(p []byte, off int64) (int, error) {
	block, err := g.store.Get(context.Background(), g.id)
	if err != nil {
		return 0, err
	}
	defer block.Close()
	return block.ReadAt(p, off)
}

// rangeHits stores the same bytes as a cached file and as one block, and reads them at random.
func rangeHits(env *harness.Env, tier blockd.Tier, size int) (cs contenders, err error) {
	data := bytes.Repeat(payload(0, 8*mib-64), env.Scaled(16, 1))
	dir, err := env.TempDir()
	if err != nil {
		return nil, err
	}
	options := blockd.Options{Memory: 4 * int64(len(data))}
	if tier == blockd.TierDisk {
		options.Memory = int64(len(data)) / 16
	}
	store, err := blockd.Open(dir, options)
	if err != nil {
		return nil, err
	}
	env.Cleanup(store.Close)
	ranges, err := rangecache.New(store, rangecache.Options{})
	if err != nil {
		return nil, err
	}
	var warm atomic.Bool
	file := ranges.Open(env.Ctx, "file", "1", int64(len(data)), func(_ context.Context, p []byte, off int64) error {
		if warm.Load() {
			return errors.New("a read missed")
		}
		copy(p, data[off:])
		return nil
	})
	_, err = io.Copy(io.Discard, io.NewSectionReader(file, 0, file.Size()))
	if err = errors.Join(err, store.Put(env.Ctx, "block", data), store.Sync(env.Ctx)); err != nil {
		return nil, err
	}
	warm.Store(true)
	block, err := store.Get(env.Ctx, "block")
	if err != nil {
		return nil, err
	}
	env.Cleanup(block.Close)

	for _, c := range []struct {
		name   string
		reader io.ReaderAt
	}{{"rangecache", file}, {"block", gotBlock{store, "block"}}, {"open-block", block}} {
		got, err := io.ReadAll(io.NewSectionReader(c.reader, 0, file.Size()))
		if err != nil || !bytes.Equal(got, data) {
			return nil, errors.Join(err, fmt.Errorf("%s has the wrong bytes", c.name))
		}
		cs = append(cs, harness.Contender{Name: c.name, Run: func(env *harness.Env) (harness.Sample, error) {
			return timeRanges(env, c.reader, len(data), size)
		}})
	}
	return cs, nil
}

func timeRanges(env *harness.Env, r io.ReaderAt, length, size int) (harness.Sample, error) {
	p := make([]byte, size)
	sample, err := env.Measure(func() (harness.Work, error) {
		return harness.Loop{Workers: 1, Limit: env.Duration(100 * time.Millisecond), Size: size}.Run(func(_, i int) error {
			_, err := r.ReadAt(p, int64(scatter(i, length-size)))
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return harness.Sample{readTime: 1e9 / sample[harness.Rate]}, nil
}
