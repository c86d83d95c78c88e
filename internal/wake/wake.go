// Package wake has the ways in which blockd's goroutines wait for one another.
package wake

import (
	"context"
	"time"

	"github.com/blockd/blockd/internal/lockorder"
)

// A Bell wakes one goroutine, which listens by receiving from it. Rings that it
// has not heard yet merge into one.
type Bell chan struct{}

// NewBell returns a bell that has not rung.
func NewBell() Bell { return make(Bell, 1) }

// Ring never waits.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// Wait returns when the bell rings or d has passed, and reports whether ctx still lives.
// A nil bell never rings.
func (b Bell) Wait(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-b:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Sleep waits for d to pass, and reports false if ctx has ended.
func Sleep(ctx context.Context, d time.Duration) bool { return Bell(nil).Wait(ctx, d) }

// A Turn is a lock whose waiters can give up, and are served in order of arrival.
// The goroutine that takes it gives it back.
type Turn struct {
	holders chan struct{}
	rank    lockorder.Rank
}

// NewTurn returns a turn for one goroutine at a time.
func NewTurn(rank lockorder.Rank) Turn { return NewSharedTurn(rank, 1) }

// NewSharedTurn returns a turn for n goroutines at a time.
func NewSharedTurn(rank lockorder.Rank, n int) Turn { return Turn{make(chan struct{}, n), rank} }

// Take waits for the turn. It consults ctx only if it has to wait.
func (t Turn) Take(ctx context.Context) error {
	lockorder.MayWait(t.rank)
	if t.TryTake() { // costs a fraction of a select that can wait
		return nil
	}
	select {
	case t.holders <- struct{}{}:
		lockorder.Acquired(t.rank)
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// TryTake takes the turn if it is free.
func (t Turn) TryTake() bool {
	select {
	case t.holders <- struct{}{}:
		lockorder.Acquired(t.rank)
		return true
	default:
		return false
	}
}

// Free reports whether the turn could have been taken a moment ago.
func (t Turn) Free() bool { return len(t.holders) < cap(t.holders) }

// Give ends the caller's turn.
func (t Turn) Give() {
	lockorder.Released(t.rank)
	<-t.holders
}
