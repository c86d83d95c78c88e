package cluster

import (
	"context"
	"slices"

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
		if dir.Error != "" {
			continue
		}
		var fs unix.Statfs_t
		if err := unix.Statfs(dir.Path, &fs); err == nil {
			// Rounded, so that other programs' writes seldom make an idle node publish.
			u.DiskFree += int64(fs.Bavail*uint64(fs.Bsize)) &^ (1<<24 - 1)
		}
	}
	if stats.DiskLimit > 0 {
		u.DiskFree = max(min(u.DiskFree+stats.DiskAllocated, stats.DiskLimit)-stats.DiskUsed-stats.Unsaved, 0)
	}
	return u
}
