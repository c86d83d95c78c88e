package cluster

import (
	"context"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// Holdings count what the catalogue says that a node has.
type Holdings struct {
	Blocks int64 `json:"blocks"`
	Bytes  int64 `json:"bytes"`
	// Sole counts the blocks that no other member has.
	Sole int64 `json:"sole"`
	// Stuck counts those for which there are too few other nodes, or no member to copy from.
	Stuck int64 `json:"stuck"`
}

func (n *Node) member(ctx context.Context, name string) (*roster, *Member, error) {
	r, err := n.refreshRoster(ctx)
	if err != nil {
		return nil, nil, err
	}
	if m := r.named(normalName(name)); m != nil {
		return r, m, nil
	}
	return nil, nil, noSuchNode{}
}

type noSuchNode struct{}

func (noSuchNode) Error() string { return "the cluster has no such node" }
func (noSuchNode) Unwrap() error { return blockd.ErrNotFound }

// Holdings reads the whole catalogue to say what a node has.
// During a recovery it has nothing.
func (n *Node) Holdings(ctx context.Context, node string) (h Holdings, err error) {
	if n.recovering() != nil {
		return h, nil
	}
	r, m, err := n.member(ctx, node)
	if err != nil {
		return h, backend.Failed("node", node, err)
	}
	homes := map[placement]int{}
	for _, where := range []placement{anywhere, onLasting, withReaders} {
		homes[where] = len(n.rank(r, entry{placement: where}, []Member{*m}))
	}
	for e, err := range n.entries(ctx, "", "") {
		if err != nil {
			return h, backend.Failed("node", node, err)
		}
		if !e.visible() || !e.heldBy(m.number) {
			continue
		}
		sole := len(r.live(e.without(m.number).holders)) == 0
		h.Blocks++
		h.Bytes += e.size
		if sole {
			h.Sole++
		}
		if homes[e.placement] < e.want || sole && !m.Live {
			h.Stuck++
		}
	}
	return h, nil
}

// SetDraining says whether a node is to give up its replicas, and take no new ones.
// It serves meanwhile. [Node.Holdings] shows the progress.
func (n *Node) SetDraining(ctx context.Context, node string, draining bool) error {
	for {
		r, m, err := n.member(ctx, node)
		if err != nil || m.Draining == draining {
			return backend.Failed("drain", node, err)
		}
		key := nodeKeys + m.Name
		unchanged := n.etcd.at(key, r.revisionOf(key))
		done, err := n.commitIf(ctx, []clientv3.Cmp{unchanged}, n.etcd.put(key, encode(nodeRecord{m.id, draining, decode[nodeRecord](r.keys[key].Value).URL})))
		if done || err != nil {
			return backend.Failed("drain", node, err)
		}
	}
}

// RemoveNode ends a node's membership for good, and frees its name. If it runs, it
// stops. Without force, it must be draining or down, and have no block that no other
// member has. With force, it also gives up a node that a recovery is waiting for.
func (n *Node) RemoveNode(ctx context.Context, node string, force bool) error {
	if force && n.recovering() != nil {
		return backend.Failed("remove", node, n.giveUp(ctx, node))
	}
	_, m, err := n.member(ctx, node)
	if err != nil {
		return backend.Failed("remove", node, err)
	}
	if !force {
		h, err := n.Holdings(ctx, node)
		if err != nil {
			return err
		}
		if h.Sole > 0 {
			return backend.Failed("remove", node, fmt.Errorf("%w: %d blocks are on no other member: drain it first", blockd.ErrInvalidOption, h.Sole))
		}
		if m.accepts() {
			return backend.Failed("remove", node, fmt.Errorf("%w: it still takes replicas: drain it first", blockd.ErrInvalidOption))
		}
	}
	var ops []clientv3.Op
	if force {
		if ops, err = n.noteStranded(ctx, *m); err != nil {
			return backend.Failed("remove", node, err)
		}
	}
	_, err = n.guarded(ctx, append(ops, n.etcd.removal(m)...)...)
	return backend.Failed("remove", node, err)
}

// removal returns the operations that remove a node. They leave a mark, by which it tells
// that from an etcd that has forgotten it.
func (e *etcd) removal(m *Member) []clientv3.Op {
	ops := []clientv3.Op{e.put(removedKeys+m.id, nil)}
	for _, keys := range []string{nodeKeys, liveKeys, awayKeys, fenceKeys, beatKeys, departedKeys} {
		ops = append(ops, e.delete(keys+m.Name))
	}
	return ops
}
