package verdict

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/blockd/blockd/internal/lockorder"
)

// maxLosses bounds a log. Beyond it the closest two losses become one, so a log may
// come to cover more than was lost, and never less.
const maxLosses = 64

// maxCause keeps a log small enough to be stored often, though a cause may quote an id.
const maxCause = 300

// A Loss is a span in which writes were lost.
type Loss struct {
	Span
	Cause string `json:"cause"`
}

// Err returns what a caller is told of the loss.
func (l Loss) Err() error { return fmt.Errorf("%w: %s", ErrLost, l.Cause) }

// A Log is a bounded list of losses. The zero value is empty. It takes only a leaf lock.
type Log struct {
	mu     lockorder.Mutex
	losses []Loss // in order, and disjoint
	added  uint64
}

// Add enters a loss.
func (l *Log) Add(loss Loss) {
	if loss.Empty() {
		return
	}
	loss.Cause = strings.ToValidUTF8(loss.Cause[:min(len(loss.Cause), maxCause)], "")
	l.mu.Lock()
	defer l.mu.Unlock()
	l.added++
	l.losses = slices.DeleteFunc(l.losses, func(old Loss) bool {
		if !old.Overlaps(loss.Span) {
			return false
		}
		if old.Join(loss.Span) == old.Span { // The wider loss explains the narrower.
			loss.Cause = old.Cause
		}
		loss.Span = loss.Join(old.Span)
		return true
	})
	i, _ := slices.BinarySearchFunc(l.losses, loss, func(a, b Loss) int { return cmp.Compare(a.First, b.First) })
	l.losses = slices.Insert(l.losses, i, loss)
	if len(l.losses) > maxLosses {
		l.joinClosest()
	}
}

func (l *Log) joinClosest() {
	gapAfter := func(i int) uint64 { return l.losses[i+1].First - l.losses[i].Last }
	closest := 0
	for i := range len(l.losses) - 1 {
		if gapAfter(i) < gapAfter(closest) {
			closest = i
		}
	}
	l.losses[closest].Last = l.losses[closest+1].Last
	l.losses = slices.Delete(l.losses, closest+1, closest+2)
}

// Within returns the losses that overlap a span, in order.
func (l *Log) Within(span Span) (found []Loss) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, loss := range l.losses {
		if loss.Overlaps(span) {
			found = append(found, loss)
		}
	}
	return found
}

// Judge returns the error of the latest loss that overlaps a span, if one does.
func (l *Log) Judge(span Span) error {
	if found := l.Within(span); len(found) > 0 {
		return found[len(found)-1].Err()
	}
	return nil
}

// Added counts the losses that were ever entered.
func (l *Log) Added() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.added
}
