package cluster

import (
	"context"
	"fmt"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sys/unix"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// Status describes a cluster, as one node sees it.
type Status struct {
	Cluster string `json:"cluster"`
	// Node is the one that was asked, and Leader the one that repairs.
	Node   string `json:"node"`
	Leader string `json:"leader"`
	// Nodes are in the order of their names.
	Nodes  []Member `json:"nodes"`
	Health Health   `json:"health"`
	// Unadopted counts the blocks in Node's store that are not the cluster's.
	Unadopted int64 `json:"unadopted"`
	// Error, unless empty, says why the rest may be out of date.
	Error string `json:"error,omitempty"`
}

// Status returns the cluster's state or, while etcd is down, the last that was known.
func (n *Node) Status(ctx context.Context) Status {
	_, err := n.refreshRoster(ctx)
	s := n.status()
	if err != nil {
		s.Error = err.Error()
	}
	return s
}

func (n *Node) status() Status {
	r := n.roster.Load()
	return Status{
		Cluster: n.options.Cluster, Node: n.identity.Name, Leader: r.leader, Nodes: slices.Clone(r.members),
		Health: decode[Health](r.keys[healthKey].GetValue()), Unadopted: n.store.Stats().Blocks,
	}
}

// Peers returns the other nodes that can take replicas.
func (n *Node) Peers() []Member {
	return slices.DeleteFunc(slices.Clone(n.roster.Load().members), func(m Member) bool { return !m.accepts() || n.isSelf(m) })
}

// localStats are the store's, with replicas counted as blocks.
func (n *Node) localStats() blockd.Stats {
	stats := n.store.Stats()
	stats.Blocks += backend.Of(n.store).Replicas.Load()
	return stats
}

func (n *Node) usage() Usage {
	stats := n.store.Stats()
	u := Usage{Replicas: backend.Of(n.store).Replicas.Load(), MemoryUsed: stats.MemoryUsed, MemoryLimit: stats.MemoryLimit, DiskUsed: stats.DiskUsed}
	for _, dir := range stats.Dirs {
		if fs := new(unix.Statfs_t); dir.Error == "" && unix.Statfs(dir.Path, fs) == nil {
			// Rounded, so that other programs' writes seldom make an idle node publish.
			u.DiskFree += int64(fs.Bavail*uint64(fs.Bsize)) &^ (1<<24 - 1)
		}
	}
	if stats.DiskLimit > 0 {
		u.DiskFree = max(min(u.DiskFree+stats.DiskAllocated, stats.DiskLimit)-stats.DiskUsed-stats.Unsaved, 0)
	}
	return u
}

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
	} else if m := r.named(normalName(name)); m != nil {
		return r, m, nil
	}
	return nil, nil, noSuchNode{}
}

type noSuchNode struct{}

func (noSuchNode) Error() string { return "the cluster has no such node" }
func (noSuchNode) Unwrap() error { return blockd.ErrNotFound }

// Holdings reads the whole catalogue to say what a node has.
func (n *Node) Holdings(ctx context.Context, node string) (h Holdings, err error) {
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
		} else if !e.visible() || !slices.Contains(e.holders, m.number) {
			continue
		}
		sole := len(r.live(e.without(m.number).holders)) == 0
		if h.Blocks, h.Bytes = h.Blocks+1, h.Bytes+e.size; sole {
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
		done := err == nil && m.Draining == draining
		if err == nil && !done {
			key := nodeKeys + m.Name
			done, err = n.when(ctx, []clientv3.Cmp{n.etcd.at(key, r.revisionOf(key))}, n.etcd.put(key, encode(nodeRecord{m.id, draining})))
		}
		if done || err != nil {
			return backend.Failed("drain", node, err)
		}
	}
}

// RemoveNode ends a node's membership for good, and frees its name. If it runs, it
// stops. Without force, it must be draining or down, and have no block that no other
// member has.
func (n *Node) RemoveNode(ctx context.Context, node string, force bool) error {
	_, m, err := n.member(ctx, node)
	if err != nil {
		return backend.Failed("remove", node, err)
	}
	if !force {
		if h, err := n.Holdings(ctx, node); err != nil {
			return err
		} else if h.Sole > 0 {
			return backend.Failed("remove", node, fmt.Errorf("%w: %d blocks are on no other member: drain it first", blockd.ErrInvalidOption, h.Sole))
		} else if m.accepts() {
			return backend.Failed("remove", node, fmt.Errorf("%w: it still takes replicas: drain it first", blockd.ErrInvalidOption))
		}
	}
	var ops []clientv3.Op
	for _, keys := range []string{nodeKeys, liveKeys, fenceKeys, beatKeys} {
		ops = append(ops, n.etcd.delete(keys+m.Name))
	}
	_, err = n.guarded(ctx, ops...)
	return backend.Failed("remove", node, err)
}
