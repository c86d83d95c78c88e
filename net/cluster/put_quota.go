package cluster

import (
	"context"
	"slices"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// Stores leave a replica's expiry to the catalogue. So the node that is asked for a put gives it
// the time to live of its own quota.

func (h hosted) Put(ctx context.Context, id string, data []byte, options ...blockd.PutOption) error {
	return h.Store.Put(ctx, id, data, h.withQuotaTTL(id, options)...)
}

func (h hosted) Create(ctx context.Context, id string, options ...blockd.PutOption) (*blockd.Writer, error) {
	return h.Store.Create(ctx, id, h.withQuotaTTL(id, options)...)
}

func (h hosted) withQuotaTTL(id string, options []blockd.PutOption) []blockd.PutOption {
	if ttl := backend.Of(h.node.store).QuotaTTL(id); ttl > 0 && !backend.Apply(options).HasTTL {
		return append(slices.Clip(options), blockd.WithTTL(ttl))
	}
	return options
}
