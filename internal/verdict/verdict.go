// Package verdict decides whether a Sync has to tell its caller of a loss.
//
// Every write has a place on a line that only grows, also across restarts: a store's
// versions, or a cluster's revisions in etcd. A loss is a [Span] of that line, which
// the store keeps in a [Log]. Every caller has a [Window], the span of the writes that
// were acknowledged to it since its last verdict. A Sync saves, and then fails if a
// loss overlaps the window. Either way the caller has been told, and the window starts
// again.
package verdict

import (
	"context"
	"errors"
)

// ErrLost is in the error of a Sync that has saved what there was to save, and reports
// that a write is gone.
var ErrLost = errors.New("acknowledged writes may have been lost")

// A Span is the places from First to Last. The zero value is empty.
type Span struct {
	First uint64 `json:"first,string"`
	Last  uint64 `json:"last,string"`
}

// Empty reports whether s has no place in it.
func (s Span) Empty() bool { return s.Last == 0 || s.First > s.Last }

// Overlaps reports whether a place is in both spans.
func (s Span) Overlaps(other Span) bool {
	return !s.Empty() && !other.Empty() && s.First <= other.Last && other.First <= s.Last
}

// Join returns the least span that covers both.
func (s Span) Join(other Span) Span {
	switch {
	case s.Empty():
		return other
	case other.Empty():
		return s
	}
	return Span{min(s.First, other.First), max(s.Last, other.Last)}
}

// A Question is a Sync made for somebody else, whose window the asker keeps. With an
// empty span, the Sync only saves.
type Question struct {
	Span Span
}

type questionKey struct{}

// Ask returns a context with which a Sync answers q, and leaves its own window alone.
func Ask(ctx context.Context, q *Question) context.Context {
	return context.WithValue(ctx, questionKey{}, q)
}

// Asked returns nil unless ctx comes from [Ask].
func Asked(ctx context.Context) *Question {
	q, _ := ctx.Value(questionKey{}).(*Question)
	return q
}
