// Package throttle keeps a log short when a fault repeats.
package throttle

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/blockd/blockd/internal/lockorder"
)

const (
	burst  = 5
	period = time.Minute
)

// Logger passes the first few records of each message in a minute on to
// logger, and notes on the next one how many it left out. Messages must be
// constants. A nil logger discards everything.
func Logger(logger *slog.Logger) *slog.Logger {
	if logger == nil {
		return slog.New(slog.DiscardHandler)
	}
	if _, done := logger.Handler().(*handler); done {
		return logger
	}
	return slog.New(&handler{Handler: logger.Handler(), windows: map[string]window{}})
}

type handler struct {
	slog.Handler
	mu      sync.Mutex
	windows map[string]window
}

type window struct {
	start time.Time
	seen  int
}

func (h *handler) Handle(ctx context.Context, record slog.Record) error {
	h.mu.Lock()
	w := h.windows[record.Message]
	if record.Time.Sub(w.start) >= period {
		if w.seen > burst {
			record = record.Clone()
			record.AddAttrs(slog.Int("repeats_left_out", w.seen-burst))
		}
		w = window{start: record.Time}
	}
	w.seen++
	h.windows[record.Message] = w
	h.mu.Unlock()
	if w.seen > burst {
		return nil
	}
	if _, deferred := h.Handler.(*queue); !deferred {
		lockorder.HoldsNone() // The user's logger may be slow, or call back.
	}
	return h.Handler.Handle(ctx, record)
}
