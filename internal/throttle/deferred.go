package throttle

import (
	"context"
	"log/slog"
	"time"

	"github.com/blockd/blockd/internal/lockorder"
)

const (
	// maxQueued bounds the records that wait for a logger that is stuck.
	maxQueued = 256
	// flushPatience is how long Flush waits for such a logger.
	flushPatience = time.Second
)

// Deferred is [Logger] for code that logs while it holds locks. The user's logger is
// called from a goroutine of its own, so it may be slow, or call back into blockd.
func Deferred(logger *slog.Logger) *slog.Logger {
	if logger == nil {
		return slog.New(slog.DiscardHandler)
	}
	if queueOf(logger) != nil {
		return logger
	}
	return Logger(slog.New(&queue{to: logger.Handler()}))
}

// Flush waits until a logger from [Deferred] has passed on its records so far. Nil has none.
func Flush(logger *slog.Logger) {
	if logger == nil {
		return
	}
	q := queueOf(logger)
	if q == nil {
		return
	}
	q.mu.Lock()
	drained := q.drained
	q.mu.Unlock()
	if drained == nil {
		return
	}
	timer := time.NewTimer(flushPatience)
	defer timer.Stop()
	select {
	case <-drained:
	case <-timer.C:
	}
}

func queueOf(logger *slog.Logger) *queue {
	throttled, ok := logger.Handler().(*handler)
	if !ok {
		return nil
	}
	q, _ := throttled.Handler.(*queue)
	return q
}

// A queue passes records on in order. Its goroutine runs only while there are any.
type queue struct {
	to slog.Handler

	mu      lockorder.Mutex
	records []slog.Record
	drained chan struct{} // not nil while the goroutine runs
}

// Enabled leaves the question to the goroutine, since that too is a call of the user's code.
func (q *queue) Enabled(context.Context, slog.Level) bool { return true }

func (q *queue) WithAttrs(attrs []slog.Attr) slog.Handler { return &queue{to: q.to.WithAttrs(attrs)} }

func (q *queue) WithGroup(name string) slog.Handler { return &queue{to: q.to.WithGroup(name)} }

func (q *queue) Handle(_ context.Context, record slog.Record) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.records) < maxQueued {
		q.records = append(q.records, record.Clone())
	}
	if q.drained == nil {
		q.drained = make(chan struct{})
		go q.drain()
	}
	return nil
}

func (q *queue) drain() {
	ctx := context.Background()
	for record, ok := q.next(); ok; record, ok = q.next() {
		if q.to.Enabled(ctx, record.Level) {
			_ = q.to.Handle(ctx, record) // As in slog.Logger, there is nobody to tell.
		}
	}
}

func (q *queue) next() (slog.Record, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.records) == 0 {
		close(q.drained)
		q.drained = nil
		return slog.Record{}, false
	}
	record := q.records[0]
	q.records = q.records[1:]
	return record, true
}
