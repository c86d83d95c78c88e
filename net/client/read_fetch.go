package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/internal/buffer"
	"github.com/blockd/blockd/net/internal/frame"
)

// A Range is a part of a block. It ends where the block does, if that is sooner.
type Range struct {
	ID     string
	Offset int64
	// Length zero means up to the end, so a Range with only an ID is the whole block.
	Length int64
}

// FetchOptions configure [Client.Fetch]. The zero value works.
type FetchOptions struct {
	// MaxInFlight bounds the bytes that have been asked for and not yet passed
	// through the loop. Zero means 32 MiB.
	MaxInFlight int64
	// Threshold is the size above which a result is not held in memory. It streams
	// as the loop reads it or, with TempDir, is first copied to a file. Zero means
	// a quarter of MaxInFlight.
	Threshold int64
	// TempDir, if set, takes those files. They have no names, so not even a crash
	// leaves any behind.
	TempDir string
	// Verify is [blockd.Verify].
	Verify bool
	// Stats, if set, is filled in when the loop ends.
	Stats *FetchStats
}

// FetchStats say how a fetch went.
type FetchStats struct {
	// Bytes is the size of all results, and BytesToFiles of those that went to files.
	Bytes, BytesToFiles int64
	// Waited is how long the loop waited for its next result, in all.
	Waited  time.Duration
	Retries int64
}

// A Result is one range of a fetch. Its bytes are valid for that step of the loop only.
type Result struct {
	// Index says which of the ranges it is. It is set with an error too.
	Index int
	Info  blockd.Info
	// Data reads the range.
	Data *io.SectionReader
	// Bytes is the range itself, unless that is above the threshold.
	Bytes []byte
}

const (
	// fetchWidth is how many ranges are under way at once.
	fetchWidth = 64
	// firstGuess is set aside for a range of unknown length. A longer one takes
	// a second request.
	firstGuess = 128 << 10
)

// Fetch gets many ranges at once, and yields each exactly once, in the order in
// which they arrive. An error concerns one range, and the others go on.
func (c *Client) Fetch(ctx context.Context, ranges []Range, options FetchOptions) iter.Seq2[Result, error] {
	return func(yield func(Result, error) bool) {
		f := newFetch(c, options)
		ctx, cancel := context.WithCancel(ctx)
		var workers sync.WaitGroup
		defer workers.Wait()
		defer cancel()
		stopped := make(chan struct{})
		defer close(stopped)

		var next atomic.Int64
		arrivals := make(chan arrival)
		for range min(len(ranges), fetchWidth) {
			workers.Go(func() {
				for i := int(next.Add(1) - 1); i < len(ranges); i = int(next.Add(1) - 1) {
					a := arrival{result: Result{Index: i}, err: f.invalid}
					if a.err == nil {
						a.err = f.get(ctx, ranges[i], &a)
					}
					select {
					case arrivals <- a:
					case <-stopped:
						f.release(&a)
						return
					}
				}
			})
		}
		f.deliver(len(ranges), arrivals, yield)
	}
}

type fetch struct {
	options FetchOptions
	client  *Client
	room    *semaphore.Weighted
	retries atomic.Int64
	invalid error // if set, the options are wrong, and every range fails with it
}

// An arrival is a result, and all that it holds.
type arrival struct {
	result Result
	err    error
	held   int64 // its part of the fetch's room
	source *source
	buf    *buffer.Buffer
	file   *os.File
}

func newFetch(c *Client, o FetchOptions) *fetch {
	if o.MaxInFlight < 0 || o.Threshold < 0 {
		return &fetch{client: c, room: semaphore.NewWeighted(0), invalid: fmt.Errorf("fetch: %w: MaxInFlight or Threshold is negative", blockd.ErrInvalidOption)}
	}
	o.MaxInFlight = cmp.Or(o.MaxInFlight, 32<<20)
	o.Threshold = min(cmp.Or(o.Threshold, o.MaxInFlight/4), o.MaxInFlight)
	return &fetch{options: o, client: c, room: semaphore.NewWeighted(o.MaxInFlight)}
}

func (f *fetch) deliver(n int, arrivals <-chan arrival, yield func(Result, error) bool) {
	var stats FetchStats
	var a arrival
	defer func() {
		f.release(&a)
		stats.Retries = f.retries.Load()
		if f.options.Stats != nil {
			*f.options.Stats = stats
		}
	}()
	for more := true; more && n > 0; n-- {
		start := time.Now()
		a = <-arrivals
		stats.Waited += time.Since(start)
		if a.err != nil {
			a.result = Result{Index: a.result.Index}
		} else {
			stats.Bytes += a.result.Data.Size()
			if a.file != nil {
				stats.BytesToFiles += a.result.Data.Size()
			}
		}
		more = yield(a.result, a.err)
		f.release(&a)
	}
}

func (f *fetch) release(a *arrival) {
	if a.source != nil {
		a.source.Close()
	}
	if a.file != nil {
		a.file.Close()
	}
	a.buf.Free()
	f.room.Release(a.held)
	*a = arrival{}
}

// hold makes n bytes of the room a's. It gives back what a has before it waits for
// more, so nobody waits for somebody who is waiting.
func (f *fetch) hold(ctx context.Context, a *arrival, n int64) error {
	if n <= a.held {
		f.room.Release(a.held - n)
		a.held = n
		return nil
	}
	f.room.Release(a.held)
	a.held = 0
	if err := f.room.Acquire(ctx, n); err != nil {
		return err
	}
	a.held = n
	return nil
}

func (f *fetch) get(ctx context.Context, r Range, a *arrival) error {
	if min(r.Offset, r.Length, f.options.Threshold) < 0 {
		return fmt.Errorf("fetch %q: %w: an offset, length or limit is negative", r.ID, blockd.ErrInvalidOption)
	}
	s := f.client.newSource(ctx, r.ID, nil)
	a.source = s
	s.reading.flags, s.reading.retries = frame.Verify.If(f.options.Verify), &f.retries
	s.window.off, s.window.limit = r.Offset, min(cmp.Or(r.Length, firstGuess), f.options.Threshold)
	if err := f.hold(ctx, a, s.window.limit); err != nil {
		return nameCall(frame.Get, r.ID, err)
	}
	if err := s.open(cmp.Or(r.Length, math.MaxInt64), 0); err != nil {
		return err
	}
	a.result.Info = s.reading.info
	size := max(min(cmp.Or(r.Length, math.MaxInt64), s.reading.info.Size-r.Offset), 0)
	return nameCall(frame.Get, r.ID, f.complete(ctx, a, r.Offset, size))
}

// complete brings a range where it belongs, now that its size is known.
func (f *fetch) complete(ctx context.Context, a *arrival, off, size int64) error {
	switch {
	case size <= f.options.Threshold:
		return f.load(ctx, a, off, size)
	case f.options.TempDir != "":
		return f.download(ctx, a, off, size)
	}
	a.result.Data = io.NewSectionReader(a.source.block(), off, size)
	return f.hold(ctx, a, 0)
}

// load brings a range into memory, unless it came with the first request.
func (f *fetch) load(ctx context.Context, a *arrival, off, size int64) error {
	if err := f.hold(ctx, a, size); err != nil {
		return err
	}
	a.result.Bytes = a.source.window.bytes
	if int64(len(a.result.Bytes)) < size {
		a.buf = buffer.Get(int(size))
		a.result.Bytes = a.buf.Bytes
		if err := a.source.reading.read(ctx, a.result.Bytes, off); err != nil {
			return err
		}
	}
	a.result.Data = io.NewSectionReader(bytes.NewReader(a.result.Bytes), 0, size)
	return nil
}

func (f *fetch) download(ctx context.Context, a *arrival, off, size int64) (err error) {
	if err := f.hold(ctx, a, min(pipeDepth*pieceSize, size, f.options.MaxInFlight)); err != nil {
		return err
	}
	if a.file, err = os.CreateTemp(f.options.TempDir, "blockd-fetch-"); err != nil {
		return err
	}
	if err := os.Remove(a.file.Name()); err != nil {
		return err
	}
	a.result.Data = io.NewSectionReader(a.file, 0, size)
	_, err = a.source.WriteRange(a.file, off, size)
	return errors.Join(err, f.hold(ctx, a, 0))
}
