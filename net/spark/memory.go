package spark

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/lockorder"
)

const (
	// bufferSize is the most that one write sends.
	bufferSize = 128 << 10
	// patience is how long we wait for memory that we can do without, and
	// backOff how long we then do without it.
	patience = 50 * time.Millisecond
	backOff  = time.Second
)

// memory is the service's part of the store's limit: under half, split so that
// no use can starve another, and taken only while it is needed.
type memory struct {
	task                       *blockd.Task
	indexes, buffers, requests quota

	mu    lockorder.Mutex
	spare []*outputBuffer // those that no connection is using
}

// An outputBuffer goes from one connection to the next until a sweep frees it.
type outputBuffer struct {
	lease    *lease
	giveBack func() // made once, so that a loan allocates nothing
}

func newMemory(store *blockd.Store) *memory {
	limit := store.Stats().MemoryLimit
	m := &memory{task: store.NewTask("spark")}
	m.indexes = quota{task: m.task, limit: min(limit/16, 64<<20)}
	m.buffers = quota{task: m.task, limit: min(limit/8, 64<<20)}
	m.requests = quota{task: m.task, limit: limit / 4}
	return m
}

func (m *memory) used() int64 {
	return m.indexes.used.Load() + m.buffers.used.Load() + m.requests.used.Load()
}

// lendBuffer is the scratch.Budget of the connections' outputs.
func (m *memory) lendBuffer() (bytes []byte, giveBack func()) {
	if buffer := m.takeSpare(); buffer != nil {
		return buffer.lease.Bytes(), buffer.giveBack
	}
	l, err := m.buffers.try(bufferSize)
	if err != nil {
		return nil, nil
	}
	buffer := &outputBuffer{lease: l}
	buffer.giveBack = func() { m.addSpare(buffer) }
	return l.Bytes(), buffer.giveBack
}

func (m *memory) takeSpare() *outputBuffer {
	m.mu.Lock()
	defer m.mu.Unlock()
	last := len(m.spare) - 1
	if last < 0 {
		return nil
	}
	buffer := m.spare[last]
	m.spare = m.spare[:last]
	return buffer
}

func (m *memory) addSpare(buffer *outputBuffer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.spare = append(m.spare, buffer)
}

// trim frees the spare buffers.
func (m *memory) trim() {
	m.mu.Lock()
	spare := m.spare
	m.spare = nil
	m.mu.Unlock()
	for _, buffer := range spare {
		buffer.lease.Free()
	}
}

func (m *memory) close() error {
	m.trim()
	return m.task.Close()
}

// A quota is memory for one use.
type quota struct {
	task    *blockd.Task
	limit   int64
	used    atomic.Int64
	retryAt atomic.Int64 // Unix nanoseconds; see try
}

// A lease is memory outside the heap, which is valid until Free.
type lease struct {
	bytes  []byte
	buffer *blockd.Buffer
	quota  *quota
}

func (l *lease) Bytes() []byte { return l.bytes }

func (l *lease) Free() {
	l.buffer.Free()
	l.quota.used.Add(-int64(len(l.bytes)))
}

func (q *quota) alloc(ctx context.Context, n int) (*lease, error) {
	used := q.used.Add(int64(n))
	if used > q.limit {
		q.used.Add(-int64(n))
		return nil, fmt.Errorf("%w: need %d bytes, with %d of %d in use; raise the memory limit",
			blockd.ErrNoMemory, n, used-int64(n), q.limit)
	}
	buffer, err := q.task.Alloc(ctx, n)
	if err != nil {
		q.used.Add(-int64(n))
		return nil, err
	}
	return &lease{buffer.Bytes()[:n:n], buffer, q}, nil
}

// try is alloc for memory that only makes things faster.
func (q *quota) try(n int) (*lease, error) {
	if q.used.Load()+int64(n) > q.limit || time.Now().UnixNano() < q.retryAt.Load() {
		return nil, blockd.ErrNoMemory
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	l, err := q.alloc(ctx, n)
	if err != nil {
		q.retryAt.Store(time.Now().Add(backOff).UnixNano())
	}
	return l, err
}
