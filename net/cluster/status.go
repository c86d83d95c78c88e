package cluster

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// Status describes a cluster, as one node sees it.
type Status struct {
	Cluster string `json:"cluster"`
	// Node is the one that was asked, and Leader the one that checks the whole catalogue.
	Node   string `json:"node"`
	Leader string `json:"leader"`
	// Nodes are in the order of their names.
	Nodes  []Member   `json:"nodes"`
	Health Health     `json:"health"`
	Etcd   EtcdStatus `json:"etcd"`
	// Recovery describes the one that is under way, or else the last if there was any.
	Recovery Recovery `json:"recovery,omitzero"`
	// Unadopted counts the blocks in Node's store that are not the cluster's.
	Unadopted int64 `json:"unadopted"`
	// Error, unless empty, says why the rest may be out of date.
	Error string `json:"error,omitempty"`
}

// An EtcdStatus is what a node last found of etcd.
type EtcdStatus struct {
	// State is "up", "full" while it has no room for new blocks, "recovering" or "down".
	State string `json:"state"`
	// Used and Quota are bytes of its database. Quota is zero if it is not known.
	Used  int64 `json:"used"`
	Quota int64 `json:"quota"`
	// Problem, unless empty, says what is wrong or soon will be.
	Problem string `json:"problem,omitempty"`
}

const etcdUp, etcdFull, etcdRecovering, etcdDown = "up", "full", "recovering", "down"

func (n *Node) etcdStatus() EtcdStatus {
	room := n.etcd.room.Load()
	s := EtcdStatus{State: etcdUp, Used: room.used, Quota: room.quota}
	switch down, recovering, full := n.etcd.down(), n.recovering(), room.refusal(); {
	case down != nil:
		s.State, s.Problem = etcdDown, down.Error()
	case recovering != nil:
		s.State, s.Problem = etcdRecovering, recovering.Error()
	case full != nil:
		s.State, s.Problem = etcdFull, full.Error()
	case room.over(warnAtPercent):
		s.Problem = fmt.Sprintf("%v, and puts are refused from %d%%", room, refuseAtPercent)
	}
	return s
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
		Cluster: n.options.Cluster, Node: n.identity.Name, Leader: r.leader.Name, Nodes: slices.Clone(r.members),
		Health: r.health(), Etcd: n.etcdStatus(), Recovery: n.recoveryStatus(r), Unadopted: n.store.Stats().Blocks,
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
