package verdict

import (
	"errors"
	"io"
	"testing"
)

func TestALogStaysBoundedAndForgetsNoLoss(t *testing.T) {
	var log Log
	const far = 1 << 40
	log.Add(Loss{Span{far, far}, "far"})
	for v := uint64(3); v < 3000; v += 3 {
		log.Add(Loss{Span{v, v}, "near"})
	}
	for v := uint64(3); v < 3000; v += 3 {
		if log.Judge(Span{v, v}) == nil {
			t.Fatalf("%d is forgotten", v)
		}
	}
	if err := log.Judge(Span{3000, far - 1}); err != nil || len(log.Within(From(0))) != maxLosses {
		t.Errorf("%d losses, and between them: %v", len(log.Within(From(0))), err)
	}
}

func TestAllSyncsThatRunAtOnceHearOfALoss(t *testing.T) {
	var log Log
	var w Window
	w.NoteFrom(7)
	w.NoteFrom(5) // It took its version earlier, and was acknowledged later.
	log.Add(Loss{Span{5, 5}, "gone"})
	for range 2 * maxParts { // Syncs that cannot save give no verdict.
		_ = w.Sync(func(Span) error { return io.ErrShortWrite })
	}

	var inner error
	outer := w.Sync(func(writes Span) error {
		inner = w.Sync(log.Judge)
		w.Note(Span{9, 9})
		return log.Judge(writes)
	})
	if !errors.Is(inner, ErrLost) || !errors.Is(outer, ErrLost) {
		t.Errorf("they got %v and %v", inner, outer)
	}
	if left := w.Span(); left != (Span{9, 9}) {
		t.Errorf("the next window is %v", left)
	}
}
