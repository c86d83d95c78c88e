package shuffle

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/panics"
)

// A sorter is all of a [Sorter] but its handle. doc.go says how it works.
type sorter struct {
	store   *blockd.Store
	memory  member
	combine CombineFunc

	// life governs the goroutines that outlast a call.
	life context.Context
	end  context.CancelFunc

	// These belong to the caller's goroutine, so that Add takes no lock. A
	// spill leaves the open batch alone.
	open    batch
	slots   int   // how many more records the open batch may take
	unit    int   // the size of every workspace's buffers and unsorted batch
	largest int   // the longest record so far, if that is not short
	refusal error // why Add and Sorted are no longer allowed
	closed  bool

	// mu is never held while asking for memory, which may call spill. From the
	// oldest to the newest, records are in runs, jobs, batches, the table and open.
	mu      lockorder.Mutex
	runs    []run
	jobs    []*job
	batches []batch
	folding folding
	idle    []*workspace // together with those of jobs, at least one while there are batches
	stream  *stream      // the final merge, while it runs
	grant   int64        // an estimate of the memory that the sorter can have
	growing bool         // the request that makes it spill is its own
	started int          // how many jobs there have been
	failure error        // why records were lost, if any were
	told    bool         // the failure is a panic, and the caller has had it
}

var errSorted = fmt.Errorf("%w: its records have been read", blockd.ErrClosed)

func newSorter(store *blockd.Store, options SortOptions, name string) *sorter {
	s := &sorter{store: store, combine: options.Combine, unit: minUnit}
	s.mu.SetRank(lockorder.Sorter)
	s.life, s.end = context.WithCancel(context.Background())
	s.memory = join(store, options.Task, name, s.spill)
	s.memory.consumer.SpillForOthers()
	return s
}

func (s *sorter) add(ctx context.Context, key, value []byte) error {
	// Most records are short, and find room.
	at, end := len(s.open.data), len(s.open.data)+2+len(key)+len(value)
	if len(key)|len(value) < 0x80 && s.slots > 0 && end <= cap(s.open.data) && ctx.Err() == nil {
		s.slots--
		s.open.data = s.open.data[:end]
		rec := s.open.data[at:]
		rec[0], rec[1] = byte(len(key)), byte(len(value))
		copy(rec[2+copy(rec[2:], key):], value)
		return nil
	}
	body, err := s.reserve(ctx, len(key), len(value))
	if err != nil {
		return fmt.Errorf("add to sorter: %w", err)
	}
	copy(body[copy(body, key):], value)
	return nil
}

// reserve adds a record, and returns the place for its key and value.
func (s *sorter) reserve(ctx context.Context, keyLen, valueLen int) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	size := recordSize(keyLen, valueLen)
	if s.slots == 0 || size > cap(s.open.data)-len(s.open.data) {
		if err := s.nextBatch(ctx, keyLen, valueLen); err != nil {
			return nil, err
		}
	}
	s.slots--
	s.largest = max(s.largest, size)
	start := len(s.open.data)
	body := len(appendLengths(s.open.data, keyLen, valueLen))
	s.open.data = s.open.data[:start+size]
	return s.open.data[body:], nil
}

// nextBatch opens a batch with room for a record.
func (s *sorter) nextBatch(ctx context.Context, keyLen, valueLen int) error {
	if s.refusal != nil {
		return s.refusal
	}
	if size := keyLen + valueLen; size > minUnit {
		if limit := recordLimit(s.store); size > limit {
			return tooLarge("a record", size, limit)
		}
	}
	size := recordSize(keyLen, valueLen)
	if s.combine != nil && s.open.buf != nil && size <= maxFolded {
		if emptied := s.foldOpen(ctx); emptied {
			return nil
		}
	}
	buf, err := s.acquire(ctx, func(ctx context.Context) (*blockd.Buffer, error) { return s.grow(ctx, size) })
	if err != nil {
		return err
	}
	s.reopen(buf)
	return nil
}

// reopen makes an empty batch the open one.
func (s *sorter) reopen(buf *blockd.Buffer) {
	s.open = newBatch(buf)
	s.slots = cap(s.open.data) / scratchPerRecord
	if cap(s.open.data) > s.unit {
		s.slots = 1 // so it is in order, and needs no workspace of its size
	}
}

// allocBeside returns memory for the sorter's caller: some units, whose size it
// also returns, and extra bytes.
func (s *sorter) allocBeside(ctx context.Context, units, extra int) (*blockd.Buffer, int, error) {
	buf, err := s.acquire(ctx, func(ctx context.Context) (*blockd.Buffer, error) { return s.alloc(ctx, units*s.unit+extra) })
	return buf, s.unit, err
}

// acquire seals the open batch and calls ask with s.mu held. If memory is short
// even so, what is to be had may be less than units of this size need. So it gives
// back everything and asks once more with the smallest, and only then waits for other tasks.
func (s *sorter) acquire(ctx context.Context, ask func(context.Context) (*blockd.Buffer, error)) (*blockd.Buffer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seal()
	s.growing = true
	defer func() { s.growing = false }()
	buf, err := ask(backend.MakingDo(ctx))
	if errors.Is(err, blockd.ErrNoMemory) {
		if err = s.spillAll(ctx); err == nil {
			s.grant, s.unit = 0, minUnit
			buf, err = ask(ctx)
		}
	}
	if err != nil {
		s.handOnPanic()
	}
	return buf, err
}

func (s *sorter) Close() error {
	if s.closed {
		return nil
	}
	s.closed, s.refusal = true, blockd.ErrClosed
	s.discard()
	var untold error
	s.mu.Lock()
	if panics.In(s.failure) != nil && !s.told {
		untold = s.failure
	}
	s.mu.Unlock()
	if err := errors.Join(untold, s.memory.leave()); err != nil {
		return fmt.Errorf("close sorter: %w", err)
	}
	return nil
}

// discard drops all records, wherever they are.
func (s *sorter) discard() {
	s.end()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seal()
	s.endStream()
	s.dropBatches()
	s.freeWorkspaces()
	closeRuns(s.runs)
	s.runs = nil
}

// The methods below need s.mu.

// seal hands the table and the open batch over to whoever spills.
func (s *sorter) seal() {
	s.drainTable()
	s.batches = appendBatch(s.batches, s.open)
	s.open, s.slots = batch{}, 0
}

// fail notes why records have been lost, unless err is nil. A panic takes the place of any other cause.
func (s *sorter) fail(err error) {
	if s.failure == nil || panics.In(err) != nil && panics.In(s.failure) == nil {
		s.failure = err
	}
}

// handOnPanic panics, once, if the combiner has done so. Only the caller's goroutine calls it.
func (s *sorter) handOnPanic() {
	if p := panics.In(s.failure); p != nil && !s.told {
		s.told = true
		panic(p)
	}
}

// grow returns memory for a batch of at least size bytes, after seeing to the
// workspaces that will spill it.
func (s *sorter) grow(ctx context.Context, size int) (*blockd.Buffer, error) {
	if unit := s.nextUnit(); unit != s.unit || s.workspaces() < s.lanes() {
		if err := s.addWorkspace(ctx, unit); err != nil {
			return nil, cmp.Or(s.failure, err)
		}
	}
	return s.alloc(ctx, max(size, s.unit))
}

// nextUnit returns the unit that suits what the sorter has been granted.
func (s *sorter) nextUnit() int {
	s.grant = max(s.grant, s.memory.consumer.Held())
	unit := unitFor(s.grant)
	if unit == s.unit/2 { // or the unit would go back and forth while the grant is near a step
		return s.unit
	}
	return unit
}

// alloc asks for memory, which may make the sorter spill.
func (s *sorter) alloc(ctx context.Context, n int) (buf *blockd.Buffer, err error) {
	s.unlocked(func() { buf, err = s.memory.consumer.Alloc(ctx, n) })
	if s.failure == nil {
		return buf, err
	}
	if err == nil {
		buf.Free()
	}
	return nil, s.failure
}

// addWorkspace adds a workspace, and retires all that have another unit.
func (s *sorter) addWorkspace(ctx context.Context, unit int) (err error) {
	var w *workspace
	s.unlocked(func() { w, err = newWorkspace(ctx, s.memory.consumer, unit) })
	if err != nil {
		return err
	}
	if unit != s.unit {
		if err := s.sortAll(ctx); err != nil {
			w.free()
			return err
		}
		s.freeWorkspaces()
		s.unit = unit
	}
	s.idle = append(s.idle, w)
	return nil
}

func (s *sorter) freeWorkspaces() {
	for _, w := range s.idle {
		w.free()
	}
	s.idle = nil
}

func (s *sorter) unlocked(f func()) {
	s.mu.Unlock()
	defer s.mu.Lock()
	f()
}
