package cluster

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/blockd/blockd/internal/wake"
)

// keepCompacting has the leader drop etcd's history once it is a period old.
func (n *Node) keepCompacting() {
	if n.options.EtcdKeepHistory {
		return
	}
	var older int64
	for wake.Sleep(n.life, 4*n.options.Lease) {
		if !n.leads() {
			older = 0
			continue
		}
		var err error
		switch older, err = n.compact(older); {
		case errors.Is(err, rpctypes.ErrPermissionDenied):
			n.options.Logger.Warn("etcd lets only its root compact the history, so this node will not: start etcd with --auto-compaction-retention")
			return
		case err != nil && !errors.Is(err, rpctypes.ErrCompacted) && n.life.Err() == nil:
			n.log.Warn("cannot compact etcd's history", "error", err)
		}
	}
}

// compact drops the history before a revision, unless that is zero, and returns the
// revision to pass next time.
func (n *Node) compact(revision int64) (next int64, err error) {
	reply, err := n.guarded(n.life)
	if err != nil {
		return 0, err
	}
	if revision != 0 {
		err = n.etcd.call(n.life, true, func(ctx context.Context, m *etcdMember) error {
			_, err := m.client().Compact(ctx, revision)
			return err
		})
	}
	return reply.Header.Revision, err
}
