package blockd

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/mmapdisk"
)

// The pages of a temporary file grow with it, between these sizes.
const (
	minTempPage = 4 << 10
	maxTempPage = 256 << 10
)

// A Temp is a temporary file, which can be read while it grows. It is never listed, evicted
// or saved, and ends with Close, its task, the store or a crash. It is safe for concurrent use.
//
// It lies in free memory, as part of its task's share. When there is no more, or any task
// needs that, it moves to disk for good. There it counts against Options.Disk, is encrypted
// with Options.Key, and has up to 32 KiB of buffers on the heap, so small calls stay cheap.
type Temp struct {
	task   *Task
	ctx    context.Context // also ends with Close, and with the store
	cancel context.CancelFunc
	memory *Consumer // nil if the file began on disk

	size   atomic.Int64
	closed atomic.Bool
	file   atomic.Pointer[mmapdisk.Temp] // nil while the bytes are in pages

	// mu is held to write, and to read pages.
	mu    lockorder.Mutex
	pages []tempPage
	room  []byte // the unwritten end of the last page
}

type tempPage struct {
	buf *Buffer
	end int64 // the offset in the file at which it ends
}

// CreateTemp returns an empty temporary file. The context governs its reads and writes too,
// so it must last as long as the bytes are needed. A file that is created with the context
// of a spill begins on disk, and that context ends with the one of the request that caused it.
func (t *Task) CreateTemp(ctx context.Context) (*Temp, error) {
	f := &Temp{task: t}
	if err := t.store.gate.admit(ctx); err != nil {
		return nil, f.failed("create", err)
	}
	f.mu.SetRank(lockorder.Temp)
	f.ctx, f.cancel = t.store.gate.untilClose(ctx)
	if backend.IsSpilling(ctx) {
		f.file.Store(t.store.disk.NewTemp())
	} else {
		f.memory = t.newConsumer(&Consumer{name: "temporary file", spill: f.spill, temp: true})
		f.memory.SpillForOthers()
	}
	if !t.adoptTemp(f) {
		f.Close()
		return nil, f.failed("create", ErrClosed)
	}
	return f, nil
}

// Size returns the number of bytes written.
func (f *Temp) Size() int64 { return f.size.Load() }

// Write appends all of p or, with an error, none. It never waits for memory and has nobody
// spill, so a spill may call it. After [ErrDiskFull], the file can be read and written as before.
func (f *Temp) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.write(p); err != nil {
		return 0, f.failed("write", err)
	}
	f.size.Add(int64(len(p)))
	return len(p), nil
}

func (f *Temp) write(p []byte) error {
	if err := f.admit(); err != nil {
		return err
	}
	if f.file.Load() == nil {
		if f.writePages(p) {
			return nil
		}
		if err := f.moveToDisk(); err != nil {
			return err
		}
	}
	return f.appendTo(f.file.Load(), p)
}

// writePages reports false, and writes nothing, if there is no room.
func (f *Temp) writePages(p []byte) bool {
	if len(p) <= len(f.room) {
		f.room = f.room[copy(f.room, p):]
		return true
	}
	start := f.size.Load() + int64(len(f.room))
	n := max(len(p)-len(f.room), int(min(max(start/4, minTempPage), maxTempPage)))
	buf, err := f.memory.allocFree(n)
	if err != nil {
		return false
	}
	f.pages = append(f.pages, tempPage{buf, start + int64(n)})
	p = p[copy(f.room, p):]
	f.room = buf.Bytes()[copy(buf.Bytes(), p):]
	return true
}

func (f *Temp) spill(context.Context, int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.pages) == 0 || f.closed.Load() {
		return nil
	}
	// Nobody can read a file whose context has ended, so its bytes need not be kept.
	if f.ctx.Err() != nil {
		f.freePages()
		return nil
	}
	return f.failed("write", f.moveToDisk())
}

// moveToDisk leaves the file in memory if it fails.
func (f *Temp) moveToDisk() error {
	file := f.task.store.disk.NewTemp()
	for i, page := range f.pages {
		bytes := page.buf.Bytes()
		if i == len(f.pages)-1 {
			bytes = bytes[:len(bytes)-len(f.room)]
		}
		if err := f.appendTo(file, bytes); err != nil {
			file.Close()
			return err
		}
	}
	f.file.Store(file)
	f.freePages()
	return nil
}

func (f *Temp) freePages() {
	for _, page := range f.pages {
		page.buf.Free()
	}
	f.pages, f.room = nil, nil
	f.task.budgets.volunteers().remove(f.memory)
}

func (f *Temp) appendTo(file *mmapdisk.Temp, p []byte) error {
	s := f.task.store
	if err := s.gate.enter(f.ctx); err != nil {
		return err
	}
	defer s.gate.leave()
	return s.withDiskRoom(f.ctx, func() error { return file.Append(f.ctx, p) })
}

// ReadAt implements [io.ReaderAt]. It sees every Write that has returned.
func (f *Temp) ReadAt(p []byte, off int64) (int, error) {
	if off < 0 {
		return 0, f.failed("read", fmt.Errorf("negative offset %d", off))
	}
	n := int(max(0, min(int64(len(p)), f.Size()-off)))
	if err := f.read(p[:n], off); err != nil {
		return 0, f.failed("read", err)
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (f *Temp) read(p []byte, off int64) error {
	if f.file.Load() == nil {
		if inMemory, err := f.readPages(p, off); inMemory {
			return err
		}
	}
	if err := f.admit(); err != nil || len(p) == 0 {
		return err
	}
	return f.file.Load().ReadAt(f.ctx, p, off)
}

func (f *Temp) readPages(p []byte, off int64) (inMemory bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file.Load() != nil {
		return false, nil
	}
	if err := f.admit(); err != nil {
		return true, err
	}
	i, _ := slices.BinarySearchFunc(f.pages, off, func(page tempPage, off int64) int { return int(page.end - 1 - off) })
	for ; len(p) > 0; i++ {
		bytes, end := f.pages[i].buf.Bytes(), f.pages[i].end
		p, off = p[copy(p, bytes[int64(len(bytes))-(end-off):]):], end
	}
	return true, nil
}

func (f *Temp) admit() error {
	if f.closed.Load() {
		return ErrClosed
	}
	return f.task.store.gate.admit(f.ctx)
}

func (f *Temp) failed(op string, err error) error {
	if err == nil {
		return nil
	}
	if f.closed.Load() {
		err = ErrClosed
	}
	return fmt.Errorf("%s a temporary file of %q: %w", op, f.task.name, f.task.store.gate.explain(err))
}

// Close discards the file. Calling it again does nothing.
func (f *Temp) Close() error {
	wasClosed := f.closed.Swap(true)
	f.cancel()
	f.mu.Lock()
	if file := f.file.Load(); file != nil && !wasClosed {
		file.Close()
	}
	f.freePages()
	f.mu.Unlock()
	if f.memory != nil {
		f.memory.Close()
	}
	f.task.forgetTemp(f)
	return nil
}
