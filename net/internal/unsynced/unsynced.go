// Package unsynced is a caller's list of the writes that it has had no verdict on.
//
// After a crash, a store knows only which span of writes was at risk. With the list,
// the caller looks for each of its own in that span, and so raises no alarm for those
// that have survived. Package verdict has the terms.
package unsynced

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/verdict"
)

const (
	// kept is the least number of writes that are known by name, and half the most.
	kept = 16 << 10
	// restartGap is far more than a caller's consecutive writes lie apart in one run of a
	// store, and far less than a restart adds to its versions.
	restartGap = 1 << 32
)

type kind uint8

const (
	put kind = iota
	deleteID
	deletePrefix
	// forgotten stands for a run of writes whose names have been given up.
	forgotten
)

type write struct {
	number  uint64
	name    string
	span    verdict.Span // empty if it only ends earlier writes
	risk    verdict.Span // the part of span that a doubt concerns
	expiry  int64        // in Unix milliseconds, or zero
	kind    kind
	durable bool
}

// Writes is a bounded list. The zero value is empty, and it is safe for concurrent use.
type Writes struct {
	mu     lockorder.Mutex
	list   []write // in order of acknowledgement
	latest uint64
}

// Put adds a put that has been acknowledged.
func (ws *Writes) Put(id string, o backend.PutOptions, receipt verdict.Receipt) {
	w := write{kind: put, name: id, durable: o.Durable}
	if o.HasTTL {
		w.expiry = time.Now().Add(o.TTL).UnixMilli()
	}
	ws.add(w, receipt)
}

// Delete adds a delete that has been acknowledged.
func (ws *Writes) Delete(id string, receipt verdict.Receipt) {
	ws.add(write{kind: deleteID, name: id}, receipt)
}

// DeletePrefix adds the delete of a prefix that has been acknowledged.
func (ws *Writes) DeletePrefix(prefix string, receipt verdict.Receipt) {
	ws.add(write{kind: deletePrefix, name: prefix}, receipt)
}

func (ws *Writes) add(w write, receipt verdict.Receipt) {
	w.span = receipt.Span
	if !receipt.Durable {
		w.risk = receipt.Span
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w.span.Empty() && len(ws.list) == 0 {
		return
	}
	if len(ws.list) >= 2*kept {
		older := len(ws.list) - kept
		ws.list = slices.Replace(ws.list, 0, older, forget(ws.list[:older])...)
	}
	ws.latest++
	w.number = ws.latest
	ws.list = append(ws.list, w)
}

// forget sums up writes. It keeps the runs of a store apart, or the doubt between two of
// them would seem to concern writes that lie on either side.
func forget(writes []write) (runs []write) {
	const maxRuns = 64
	for _, w := range writes {
		if w.span.Empty() {
			continue
		}
		if n := len(runs); n == 0 || n < maxRuns && w.span.First > runs[n-1].span.Last+restartGap {
			runs = append(runs, write{kind: forgotten})
		}
		run := &runs[len(runs)-1]
		run.number, run.span, run.risk = w.number, run.span.Join(w.span), run.risk.Join(w.risk)
	}
	return runs
}

// Sync calls sync with the caller's window, and then looks in store for the writes that
// are in doubt. They stay on the list until that comes to a verdict, nil or
// [verdict.ErrLost], so all Syncs that run at one time hear of a loss.
func (ws *Writes) Sync(ctx context.Context, store Store, sync func(window verdict.Span) (doubt verdict.Span, _ error)) error {
	ws.mu.Lock()
	writes, latest := slices.Clone(ws.list), ws.latest
	ws.mu.Unlock()

	var window verdict.Span
	for _, w := range writes {
		window = window.Join(w.span)
	}
	doubt, err := sync(window)
	if err == nil && doubt.Overlaps(window) {
		err = checkAll(ctx, store, writes, doubt)
	}
	if err == nil || errors.Is(err, verdict.ErrLost) {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		ws.list = slices.DeleteFunc(ws.list, func(w write) bool { return w.number <= latest })
	}
	return err
}
