package cluster

import (
	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// putOptions adds up a caller's options. A store leaves a replica's expiry to the catalogue, so
// the node that is asked gives a block the time to live of its own quota.
func (n *Node) putOptions(id string, options []blockd.PutOption) backend.PutOptions {
	o := backend.Apply(options)
	if ttl := backend.Of(n.store).QuotaTTL(id); ttl > 0 && !o.HasTTL {
		o.HasTTL, o.TTL = true, ttl
	}
	return o
}
