package server

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"math"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/usage"
)

// A sumLane makes one sum at a time, of up to so many blocks. A sum keeps a processor busy,
// for seconds if there are millions of blocks, and may take megabytes.
type sumLane struct {
	turn      chan struct{}
	maxBlocks int64
}

// sumLanes keep the sums of a few blocks from waiting behind those of many. Each sum
// is tried in the short lane first.
type sumLanes struct{ short, long sumLane }

func newSumLanes() sumLanes {
	return sumLanes{sumLane{make(chan struct{}, 1), 10_000}, sumLane{make(chan struct{}, 1), math.MaxInt64}}
}

var errTooManyBlocks = errors.New("there are too many blocks for this lane")

func (l sumLane) sum(ctx context.Context, prefix string, blocks iter.Seq2[blockd.Info, error]) (usage.Report, error) {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return usage.Report{}, ctx.Err()
	}
	return usage.Sum(prefix, func(yield func(blockd.Info, error) bool) {
		var seen int64
		for info, err := range blocks {
			if seen++; seen > l.maxBlocks {
				err = errTooManyBlocks
			}
			if !yield(info, err) {
				return
			}
		}
	})
}

// usage adds up what the caller may view under a prefix. Where that is nothing it
// refuses, since a zero would say that nothing is there.
func (h *handler) usage(ctx context.Context, q question) (json.RawMessage, error) {
	if len(q.rights.Visible(q.subject)) == 0 {
		return nil, h.deny(q.caller, q.rights, reading, "usage", q.subject)
	}
	blocks := listVisible(ctx, h.store, q.rights, q.subject, "")
	report, err := h.sums.short.sum(ctx, q.subject, blocks)
	if errors.Is(err, errTooManyBlocks) {
		report, err = h.sums.long.sum(ctx, q.subject, blocks)
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(report)
}
