package blockd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/forgotten"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/panics"
	"github.com/blockd/blockd/unified"
)

// A Task is a piece of work that takes memory from the store's budgets: buffers
// from Options.Memory, and reservations for Go values from Options.HeapMemory.
//
// A task may evict cached blocks until they are down to Options.StorageFraction of a
// budget. Of N tasks that hold or await memory, each gets at most 1/N of the
// rest, and waits for the others if it would otherwise have under 1/2N. When a request
// cannot be met, the task's own consumers are asked to spill, and those of other tasks
// that allow it with [Consumer.SpillForOthers].
//
// A Task and its consumers are safe for concurrent use.
type Task struct {
	store   *Store
	budgets *taskBudgets
	name    string
	shares  [budgets]*unified.Task
	own     *Consumer // holds what the task takes for itself

	life     context.Context // governs the spills that other tasks ask for
	end      context.CancelFunc
	panicked atomic.Pointer[panics.Error] // in such a spill, until the task has been told
	watch    forgotten.Watch

	// mu also guards the task's consumers and their holdings. It is never held
	// across a wait or a callback.
	mu        lockorder.Mutex
	closed    bool
	consumers []*Consumer
	sources   map[*source]struct{}
	temps     map[*Temp]struct{}
}

// NewTask returns a task that holds nothing, and takes no share until it does.
// The name appears in [Stats] and in errors. A task that is collected before it is closed
// is logged, but not closed, since the bytes of its buffers may still be in use.
func (s *Store) NewTask(name string) *Task {
	t := &Task{store: s, budgets: s.budgets, name: name, shares: s.budgets.newShares(name)}
	t.life, t.end = context.WithCancel(context.Background())
	t.mu.SetRank(lockorder.Task)
	t.own = t.NewConsumer(name, nil)
	t.watch.Start(backend.Of(s).Forgotten, "a Task was never closed, and keeps what it holds", slog.String("name", name), nil)
	return t
}

// Alloc is [Consumer.Alloc] for memory that the task cannot spill.
func (t *Task) Alloc(ctx context.Context, n int) (*Buffer, error) { return t.own.Alloc(ctx, n) }

// Reserve is [Consumer.Reserve] for memory that the task cannot spill.
func (t *Task) Reserve(ctx context.Context, n int64) (*Reservation, error) {
	return t.own.Reserve(ctx, n)
}

// Get is [Store.Get] for a block that is closed with the task at the latest.
func (t *Task) Get(ctx context.Context, id string, options ...ReadOption) (*Block, error) {
	src, err := t.store.reader.openSource(ctx, id, options)
	if err != nil {
		return nil, err
	}
	if !t.adopt(src) {
		src.Close()
		return nil, backend.Failed("get", id, ErrClosed)
	}
	return src.block(), nil
}

// adopt has the task close src, unless the task is closed already.
func (t *Task) adopt(src *source) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return false
	}
	if t.sources == nil {
		t.sources = map[*source]struct{}{}
	}
	t.sources[src] = struct{}{}
	src.onClose = t.forget
	return true
}

func (t *Task) forget(src *source) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.sources, src)
}

// adoptTemp is adopt for a temporary file.
func (t *Task) adoptTemp(f *Temp) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return false
	}
	if t.temps == nil {
		t.temps = map[*Temp]struct{}{}
	}
	t.temps[f] = struct{}{}
	return true
}

func (t *Task) forgetTemp(f *Temp) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.temps, f)
}

// Close discards the task's temporary files, frees all that it and its consumers hold,
// and fails their waiting requests with [ErrClosed]. Nobody may use their buffers from then
// on. If there were buffers, reservations or blocks to free, it returns a [*LeakError].
// Calling it again does nothing.
func (t *Task) Close() error {
	leak := t.close()
	if p := t.panicked.Swap(nil); p != nil {
		return errors.Join(fmt.Errorf("a spill of task %q ended in a %w", t.name, p), leak)
	}
	return leak
}

func (t *Task) close() error {
	t.watch.Stop()
	t.end()
	t.mu.Lock()
	consumers, sources, temps := t.consumers, slices.Collect(maps.Keys(t.sources)), t.temps
	t.closed, t.consumers, t.sources, t.temps = true, nil, nil, nil
	t.mu.Unlock()

	for f := range temps {
		f.Close()
	}
	leak := LeakError{Task: t.name}
	for _, c := range consumers {
		held := c.close()
		if held > 0 {
			leak.Bytes += held
			leak.Consumers = append(leak.Consumers, c.name)
		}
	}
	for _, src := range sources {
		leak.Blocks = append(leak.Blocks, src.id)
		src.Close()
	}
	for _, share := range t.shares {
		share.Close()
	}
	if leak.Bytes == 0 && leak.Blocks == nil {
		return nil
	}
	slices.Sort(leak.Blocks)
	return &leak
}

// A LeakError says what a task still held when it was closed. All of it has been freed.
type LeakError struct {
	Task string
	// Bytes were in the buffers and reservations of these Consumers. The task's own
	// go by its name.
	Bytes     int64
	Consumers []string
	// Blocks has the ids of those that were still open.
	Blocks []string
}

func (e *LeakError) Error() string {
	const named = 5
	var leaks []string
	if e.Bytes > 0 {
		leaks = append(leaks, fmt.Sprintf("%d bytes held by %q", e.Bytes, e.Consumers[:min(len(e.Consumers), named)]))
	}
	if len(e.Blocks) > 0 {
		leaks = append(leaks, fmt.Sprintf("%d open blocks %q", len(e.Blocks), e.Blocks[:min(len(e.Blocks), named)]))
	}
	return fmt.Sprintf("task %q was closed with %s", e.Task, strings.Join(leaks, " and "))
}
