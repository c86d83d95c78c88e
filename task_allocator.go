package blockd

import (
	"context"

	"github.com/blockd/blockd/internal/lockorder"
)

// An Allocator is a task's memory for libraries that know a buffer only by its bytes. It has
// the methods of Apache Arrow's memory.Allocator, and is safe for concurrent use.
type Allocator struct {
	ctx  context.Context
	task *Task

	mu      lockorder.Mutex
	buffers map[*byte]*Buffer
}

// Allocator returns an allocator that calls [Task.Alloc] with ctx.
func (t *Task) Allocator(ctx context.Context) *Allocator {
	return &Allocator{ctx: ctx, task: t, buffers: map[*byte]*Buffer{}}
}

// Allocate returns size zeros that start on a 64-byte boundary. Having no other way
// to fail, it panics with the error of Alloc.
func (a *Allocator) Allocate(size int) []byte {
	const alignment = 64
	if size == 0 {
		return []byte{}
	}
	padded := size
	if size > 0 {
		padded = max(size, (size+alignment-1)&^(alignment-1))
	}
	buf, err := a.task.Alloc(a.ctx, padded)
	if err != nil {
		panic(err)
	}
	b := buf.Bytes()
	clear(b)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.buffers[&b[0]] = buf
	return b[:size:size]
}

// Reallocate returns b cut or filled with zeros to size bytes, and frees b.
func (a *Allocator) Reallocate(size int, b []byte) []byte {
	if size == len(b) {
		return b
	}
	moved := a.Allocate(size)
	copy(moved, b)
	a.Free(b)
	return moved
}

// Free gives back what Allocate or Reallocate has returned. It ignores any other bytes,
// and does nothing once the task is closed.
func (a *Allocator) Free(b []byte) {
	if cap(b) == 0 {
		return
	}
	first := &b[:1][0]
	a.mu.Lock()
	buf := a.buffers[first]
	delete(a.buffers, first)
	a.mu.Unlock()
	if buf != nil {
		buf.Free()
	}
}
