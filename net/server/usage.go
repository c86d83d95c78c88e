package server

import (
	"context"
	"encoding/json"

	"github.com/blockd/blockd/internal/usage"
	"github.com/blockd/blockd/net/auth"
)

const usagePath = "/v1/usage"

// usageAtOnce is how many sums are made at a time. Each keeps a processor busy, for
// seconds if there are millions of blocks.
const usageAtOnce = 1

func (h *handler) usage(r request) error {
	return r.reply(h.sumUsage(r.Context(), &r.caller, r.rights, r.query.Get("prefix")))
}

// sumUsage adds up what the caller may view under a prefix. Where that is nothing it
// refuses, since a zero would say that nothing is there.
func (h *handler) sumUsage(ctx context.Context, c *caller, rights *auth.Rights, prefix string) (json.RawMessage, error) {
	if len(rights.Visible(prefix)) == 0 {
		return nil, h.deny(c, rights, reading, "usage", prefix)
	}
	select {
	case h.summing <- struct{}{}:
		defer func() { <-h.summing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	report, err := usage.Sum(prefix, listVisible(ctx, h.store, rights, prefix, ""))
	if err != nil {
		return nil, err
	}
	return json.Marshal(report)
}
