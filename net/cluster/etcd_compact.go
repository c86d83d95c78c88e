package cluster

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// keepCompacting has the leader drop etcd's history once it is a period old.
func (n *Node) keepCompacting() {
	if n.options.EtcdKeepHistory {
		return
	}
	var older int64
	for n.pause(4*n.options.Lease, nil) {
		if !n.leads() {
			continue
		}
		var err error
		older, err = n.compact(older)
		if err != nil && !errors.Is(err, rpctypes.ErrCompacted) && n.life.Err() == nil {
			n.log.Warn("cannot compact etcd's history", "error", err)
		}
	}
}

// compact drops the history before a revision, unless that is zero, and returns the
// revision to pass next time.
func (n *Node) compact(revision int64) (next int64, err error) {
	ctx, cancel := context.WithTimeout(n.life, time.Minute)
	defer cancel()
	reply, err := n.guarded(ctx)
	if err != nil {
		return revision, err
	}
	if revision != 0 {
		_, err = n.etcd.client.Compact(ctx, revision)
	}
	return reply.Header.Revision, err
}
