package server

import (
	"context"
	"encoding/json"

	"github.com/blockd/blockd/internal/usage"
)

// usageAtOnce is how many sums are made at a time. Each keeps a processor busy, for
// seconds if there are millions of blocks.
const usageAtOnce = 1

// usage adds up what the caller may view under a prefix. Where that is nothing it
// refuses, since a zero would say that nothing is there.
func (h *handler) usage(ctx context.Context, q question) (json.RawMessage, error) {
	if len(q.rights.Visible(q.subject)) == 0 {
		return nil, h.deny(q.caller, q.rights, reading, "usage", q.subject)
	}
	select {
	case h.summing <- struct{}{}:
		defer func() { <-h.summing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	report, err := usage.Sum(q.subject, listVisible(ctx, h.store, q.rights, q.subject, ""))
	if err != nil {
		return nil, err
	}
	return json.Marshal(report)
}
