// Package verdict decides whether a Sync has to tell its caller of a loss.
//
// Every write has a place on a line that only grows, also across restarts: a store's
// versions, or a cluster's revisions in etcd. A loss is a [Span] of that line, which
// the store keeps in a [Log]. Every caller has a [Window], the span of the writes that
// were acknowledged to it since its last verdict. A Sync saves, and then fails if a
// loss overlaps the window. Either way the caller has been told, and the window starts
// again.
//
// A crash leaves a doubt and not a loss, as some of the writes since the last save may
// have survived. A caller that has kept a list of its writes looks for each of those.
package verdict

import (
	"context"
	"errors"
	"math"
)

// ErrLost is in the error of a Sync that has saved what there was to save, and reports
// that a write is gone.
var ErrLost = errors.New("acknowledged writes may have been lost")

// A Span is the places from First to Last. The zero value is empty.
type Span struct {
	First uint64 `json:"first,string"`
	Last  uint64 `json:"last,string"`
}

// From returns the span that begins at first and has no end.
func From(first uint64) Span { return Span{first, math.MaxUint64} }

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

// A Caller says who keeps the window that a write belongs to.
type Caller uint8

const (
	// Program is whoever calls the store or the node itself, which keeps its window.
	Program Caller = iota
	// Native is a client, which keeps a list of its own writes.
	Native
	// Plain stands for all callers over plain HTTP. They have no session, so their
	// window has to outlast the process.
	Plain
)

// A Receipt places a write. It is empty for one that cannot be lost.
type Receipt struct {
	// Span reaches from the write's own place to that of its acknowledgement.
	Span Span
	// Durable says that no crash can take the write.
	Durable bool
}

// A Call is a delete or a Sync that is made for somebody else.
type Call struct {
	Caller Caller
	// Receipt is set by a delete.
	Receipt Receipt

	// Writes is the window for a Sync to judge, unless the caller is Plain. If it is
	// empty, the Sync only saves.
	Writes Span
	// Doubt is set by a Sync that succeeds. Writes in it may have been lost, and only
	// a caller that knows their ids can find out.
	Doubt Span
	// Latest is set by a store's Sync to the last version that was given out before it.
	Latest uint64
}

type callKey struct{}

// For returns a context with which a delete or a Sync is made for c.Caller.
func For(ctx context.Context, c *Call) context.Context { return context.WithValue(ctx, callKey{}, c) }

// CallOf returns nil unless ctx comes from [For].
func CallOf(ctx context.Context) *Call {
	c, _ := ctx.Value(callKey{}).(*Call)
	return c
}
