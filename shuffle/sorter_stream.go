package shuffle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/panics"
)

const (
	// streamParts is how many buffers go round between a merge and its reader.
	streamParts = 4
	// leastReadBudget is asked for however small the grant has been.
	leastReadBudget = 16 * maxFrame
)

// each is Sorted. It returns nil if it was told to stop.
func (s *sorter) each(ctx context.Context, yield func(Record) bool) error {
	if s.refusal != nil {
		return s.refusal
	}
	s.refusal = errSorted
	defer s.discard()
	defer context.AfterFunc(ctx, s.end)() // which ends the reads and writes of runs
	err := s.yieldAll(ctx, yield)
	if err == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handOnPanic()
	if errors.Is(err, context.Canceled) {
		return cmp.Or(ctx.Err(), err)
	}
	return err
}

func (s *sorter) yieldAll(ctx context.Context, yield func(Record) bool) error {
	for {
		st, err := s.nextStream(ctx)
		if st == nil {
			return err
		}
		for part := range st.full {
			for at := 0; at < len(part.records); {
				b := parseRecord(part.records, at)
				if !yield(b.recordIn(part.records)) {
					return nil
				}
				if s.closed { // by the body of the loop
					return blockd.ErrClosed
				}
				at = b.end
			}
			if err := ctx.Err(); err != nil {
				return err
			}
			st.empty <- part.room
		}
	}
}

// A stream is the final merge. It runs on a goroutine of its own, and copies
// records into parts, so that the caller never holds a batch's memory and a
// spill can halt the merge at any time. A new stream then takes up the rest.
type stream struct {
	buf     *blockd.Buffer // the parts, and the frames of the runs
	merger  *merger        // nil once halted
	readers []runReader

	empty chan []byte
	full  chan part
	stop  chan struct{}
	done  chan struct{} // closed when err is set
	err   error
}

// A part's records lie in its room, unless a combiner has outgrown that.
type part struct{ room, records []byte }

func (st *stream) produce() error {
	for !st.merger.head().done() {
		select {
		case <-st.stop:
			return nil
		case room := <-st.empty:
			records, err := st.merger.fill(room[:0], len(room))
			if err != nil {
				return err
			}
			st.full <- part{room, records}
		}
	}
	return nil
}

func (st *stream) finish(err error) {
	st.err = err
	close(st.full)
	close(st.done)
}

// nextStream ends the current stream, all of whose parts have been read, and
// starts another if any record is left.
func (s *sorter) nextStream(ctx context.Context) (*stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seal()
	s.endStream()
	// Half of the grant is left to whatever takes the records.
	st, err := s.planStream(backend.MakingDo(ctx), max(int(s.grant/2), leastReadBudget), s.unit)
	if errors.Is(err, errRefused) { // Nothing is left but to wait for other tasks.
		return s.planStream(ctx, leastReadBudget, minUnit)
	}
	return st, err
}

// The methods below need s.mu.

// planStream is nextStream with at most budget bytes for the frames of runs.
func (s *sorter) planStream(ctx context.Context, budget, partSize int) (*stream, error) {
	for {
		if err := s.sortAll(ctx); err != nil {
			return nil, err
		}
		if len(s.runs)+len(s.batches) == 0 {
			return nil, nil
		}
		if len(s.batches) == 0 {
			s.freeWorkspaces()
		}
		var err error
		asked := readMemory(s.runs)
		if asked <= budget || len(s.runs) == 1 {
			err = s.startStream(ctx, partSize)
		} else {
			asked, err = s.reduceRuns(ctx, budget, partSize)
		}
		if s.stream != nil {
			return s.stream, nil
		}
		// If memory was refused, the next plan is a more modest one.
		switch {
		case err == nil:
		case !errors.Is(err, errRefused) || partSize == minUnit && budget == 0:
			return nil, err
		case partSize > minUnit:
			partSize = minUnit
		default:
			budget = min(budget, asked) / 2 &^ (maxFrame - 1)
		}
	}
}

// errRefused marks the lack of memory that a more modest merge may get round.
var errRefused = errors.New("no room to merge")

func (s *sorter) allocToMerge(ctx context.Context, n int) (*blockd.Buffer, error) {
	buf, err := s.alloc(ctx, n)
	if errors.Is(err, blockd.ErrNoMemory) {
		err = fmt.Errorf("%w: %w", errRefused, err)
	}
	return buf, err
}

// startStream sets s.stream, unless it fails or asking for memory made the
// sorter spill, which calls for a new plan.
func (s *sorter) startStream(ctx context.Context, partSize int) error {
	parts := streamParts
	for _, r := range s.runs {
		s.largest = max(s.largest, r.widest) // a combiner may have raised it
	}
	if s.largest > partSize {
		parts, partSize = 1, s.largest
	}
	started, frames := s.started, readMemory(s.runs)
	buf, err := s.allocToMerge(ctx, frames+parts*partSize)
	if err != nil {
		return err
	}
	if spilled := s.started != started; spilled {
		buf.Free()
		return nil
	}
	cursors, readers, err := openRuns(s.runs, buf.Bytes())
	if err != nil {
		buf.Free()
		return err
	}
	s.stream = &stream{
		buf: buf, merger: s.newMerger(appendCursors(cursors, s.batches)), readers: readers,
		empty: make(chan []byte, parts), full: make(chan part, parts),
		stop: make(chan struct{}), done: make(chan struct{}),
	}
	for room := range slices.Chunk(buf.Bytes()[frames:], partSize) {
		s.stream.empty <- room
	}
	go panics.Run(s.stream.produce, s.stream.finish)
	return nil
}

// halt stops the stream's merge, and cuts what it has merged off the runs and
// batches. The parts that it has filled can still be read.
func (s *sorter) halt() {
	st := s.stream
	if st.merger == nil {
		return
	}
	close(st.stop)
	<-st.done
	cursors := st.merger.cursors
	st.merger = nil
	if st.err != nil {
		s.fail(st.err)
		return
	}
	runs, batches := s.runs[:0], s.batches[:0]
	for i, r := range s.runs {
		if c := &cursors[i]; !c.done() {
			reader := &st.readers[i]
			r.pieces, r.size, r.keys = reader.pieces, r.size-reader.start, nil
			r.frameAt, r.recordAt = c.frameAt-reader.start, c.at
			runs = append(runs, r)
		} else {
			closeRuns(s.runs[i : i+1])
		}
	}
	for i, b := range s.batches {
		if c := &cursors[len(s.runs)+i]; c.done() {
			b.free()
		} else {
			b.data = b.data[c.at:]
			batches = append(batches, b)
		}
	}
	s.runs, s.batches = runs, batches
}

func (s *sorter) endStream() {
	if s.stream != nil {
		s.halt()
		s.stream.buf.Free()
		s.stream = nil
	}
}

// reduceRuns spills all batches and merges some of the runs, which are too many to be
// read at once in budget bytes. It returns how much memory it asked for to read them.
func (s *sorter) reduceRuns(ctx context.Context, budget, unit int) (asked int, err error) {
	if err := s.spillAll(ctx); err != nil {
		return 0, err
	}
	from, to := cheapestMerge(s.runs, budget)
	asked = readMemory(s.runs[from:to])
	return asked, s.mergeRuns(ctx, from, to, unit)
}

// mergeRuns replaces some runs with one. There are no batches, so a spill finds
// nothing to do while the lock is dropped.
func (s *sorter) mergeRuns(ctx context.Context, from, to, unit int) error {
	runs := s.runs[from:to]
	buf, err := s.allocToMerge(ctx, 2*unit+readMemory(runs))
	if err != nil {
		return err
	}
	defer buf.Free()
	var merged run
	s.unlocked(func() { merged, err = s.rewrite(runs, buf.Bytes(), unit) })
	if err != nil {
		return err
	}
	s.runs = slices.Replace(s.runs, from, to, merged)
	return nil
}

// rewrite merges runs into a new one and deletes them. It takes no lock.
func (s *sorter) rewrite(runs []run, mem []byte, unit int) (run, error) {
	defer closeRuns(runs)
	cursors, _, err := openRuns(runs, mem[2*unit:])
	if err != nil {
		return run{}, err
	}
	return s.writeRun(s.newMerger(cursors), mem[:unit], mem[unit:2*unit:2*unit])
}
