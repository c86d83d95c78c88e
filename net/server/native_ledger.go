package server

import (
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/verdict"
	"github.com/blockd/blockd/net/internal/frame"
)

// ledgerLanes is the least number of lanes that are remembered, and half the most.
const ledgerLanes = 8192

// A ledger remembers how the latest write in each lane went, so that a retry is
// answered and not done again. A client has as many lanes as it has writes at one
// time, so no rate of writes pushes an outcome out: only new clients do.
type ledger struct {
	mu            lockorder.Mutex
	recent, older map[[2]uint64]*attempt
	// epoch changes when lanes are forgotten, as it does at a restart. While it is
	// the same, a write that is not here has not been done.
	epoch uint64
}

// An attempt is one try at a write. The fields after ended are set before that
// is closed, and tell of earlier attempts too.
type attempt struct {
	sequence uint64
	number   uint32
	ended    chan struct{}
	abort    func() // nil once it has ended; guarded by ledger.mu

	done     bool
	doubtful bool // it may have been done
	outcome  outcome
}

// An outcome is what Done says of a write.
type outcome struct {
	version  uint64
	count    int64
	replaced bool
	receipt  verdict.Receipt
}

func newLedger() *ledger {
	return &ledger{recent: map[[2]uint64]*attempt{}, epoch: rand.Uint64() | 1}
}

func (l *ledger) currentEpoch() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epoch
}

// begin enters an attempt, and returns the one before it at the same write, which
// it aborts. It returns no attempt for one that has been overtaken.
func (l *ledger) begin(once frame.Once, abort func()) (next, previous *attempt) {
	next = &attempt{sequence: once.Sequence, number: once.Attempt, ended: make(chan struct{}), abort: abort}
	if once.Lane == [2]uint64{} {
		return next, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	previous = l.recent[once.Lane]
	if previous == nil {
		previous = l.older[once.Lane]
	}
	switch {
	case previous == nil || previous.sequence < once.Sequence:
		// This is a new write, unless its earlier attempts have been forgotten.
		next.doubtful = once.Epoch != 0 && once.Epoch != l.epoch
		previous = nil
	case previous.sequence > once.Sequence || previous.number >= once.Attempt:
		return nil, nil
	case previous.abort != nil:
		previous.abort()
	}
	l.recent[once.Lane] = next
	if len(l.recent) > ledgerLanes {
		if l.older != nil {
			l.epoch += 2 // it stays odd, so never zero
		}
		l.recent, l.older = map[[2]uint64]*attempt{}, l.recent
	}
	return next, previous
}

func (l *ledger) end(a *attempt) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a.abort = nil
	close(a.ended)
}

// once answers a write with the outcome of an earlier attempt, or else calls
// write, which also reports whether it got as far as asking the store to change.
//
// A client retries only when it has given up on a connection. So an earlier
// attempt that is still running is on a dead one, and is ended with that.
func (c *call) once(write func() (_ outcome, touched bool, _ error)) (err error) {
	a, previous := c.session.native.ledger.begin(c.request.Once, c.session.cancel)
	if a == nil {
		return fmt.Errorf("%v %q: %w: a later attempt or write has overtaken it", c.request.Type, c.request.ID, blockd.ErrUnavailable)
	}
	defer c.session.native.ledger.end(a)
	if previous != nil {
		<-previous.ended
		a.done, a.doubtful, a.outcome = previous.done, previous.doubtful, previous.outcome
	}
	if !a.done {
		var touched bool
		a.outcome, touched, err = write()
		conflict := errors.Is(err, blockd.ErrExists) || errors.Is(err, blockd.ErrNotFound)
		if conflict && a.doubtful {
			err = fmt.Errorf("%w: %s, which may be the doing of an attempt whose answer was lost", blockd.ErrUnavailable, err.Error())
		}
		a.done = err == nil
		if touched && !conflict {
			a.doubtful = true
		}
	}
	done := frame.Message{Type: frame.Done, Version: a.outcome.version, Length: a.outcome.count}
	if receipt := a.outcome.receipt; err == nil && !receipt.Span.Empty() {
		done.HasSpan, done.Span, done.IsDurable = true, receipt.Span, receipt.Durable
		c.session.window.Note(receipt.Span)
	}
	if a.outcome.replaced {
		done.Flags = frame.Replaced
	}
	c.reply(&done)
	return err
}
