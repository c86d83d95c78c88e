package verdict

import (
	"errors"
	"math"
	"slices"
	"sync/atomic"

	"github.com/blockd/blockd/internal/lockorder"
)

// maxParts bounds a window whose Syncs keep failing.
const maxParts = 64

// A Window is what one caller has yet to hear a verdict on. The zero value is empty.
type Window struct {
	endless atomic.Uint64 // open.First while open has no end, and otherwise zero

	mu    lockorder.Mutex
	open  Span   // acknowledged since the latest Sync began
	parts []part // taken up by Syncs that have not come to a verdict
	syncs uint64
}

type part struct {
	span Span
	sync uint64 // the number of the first Sync that covers all of it
}

// Note adds a write that is being acknowledged.
func (w *Window) Note(write Span) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.open = w.open.Join(write)
	if w.open.Last == math.MaxUint64 {
		w.endless.Store(w.open.First)
	}
}

// NoteFrom adds a write and all later ones, for a caller whose writes they all are.
// For the later ones it then costs one atomic load.
func (w *Window) NoteFrom(first uint64) {
	if noted := w.endless.Load(); noted == 0 || first < noted {
		w.Note(From(first))
	}
}

// Sync calls judge with the window, and starts a new one if that comes to a verdict:
// nil, or [ErrLost]. Until then other Syncs cover these writes too, so all that run
// at one time hear of a loss.
func (w *Window) Sync(judge func(Span) error) error {
	span, number := w.begin()
	err := judge(span)
	if err == nil || errors.Is(err, ErrLost) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.parts = slices.DeleteFunc(w.parts, func(p part) bool { return p.sync <= number })
	}
	return err
}

func (w *Window) begin() (_ Span, number uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.syncs++
	if len(w.parts) == maxParts {
		w.open = w.open.Join(w.parts[maxParts-1].span)
		w.parts = w.parts[:maxParts-1]
	}
	w.parts = append(w.parts, part{w.open, w.syncs})
	w.open = Span{}
	w.endless.Store(0)
	return w.spanLocked(), w.syncs
}

// Span covers the writes that have had no verdict.
func (w *Window) Span() Span {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.spanLocked()
}

func (w *Window) spanLocked() Span {
	span := w.open
	for _, p := range w.parts {
		span = span.Join(p.span)
	}
	return span
}
