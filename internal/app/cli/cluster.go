package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/cluster"
)

const clusterPath = "/v1/cluster"

// Drain moves every replica off a node, and says how many are left as that changes.
func (c Console) Drain(ctx context.Context, daemon *client.Client, node string, remove bool) error {
	if _, err := call[nothing](ctx, daemon, http.MethodPut, clusterPath+"/draining/"+node); err != nil {
		return err
	}
	if err := c.waitUntilEmpty(ctx, daemon, node); err != nil {
		return err
	}
	if remove {
		if _, err := call[nothing](ctx, daemon, http.MethodDelete, clusterPath+"/nodes/"+node); err != nil {
			return err
		}
	}
	return c.print(nodeState{node, true, remove}, "")
}

// waitUntilEmpty returns once two looks in a row have found no block on the node. One
// is too few, because a put that had already chosen the node may land after it.
func (c Console) waitUntilEmpty(ctx context.Context, daemon *client.Client, node string) error {
	last := cluster.Holdings{Blocks: -1}
	for emptyLooks := 0; emptyLooks < 2; {
		start := time.Now()
		left, err := call[cluster.Holdings](ctx, daemon, http.MethodGet, clusterPath+"/nodes/"+node)
		if err != nil {
			return err
		}
		if left != last && !c.JSON {
			c.Note("%s: %s left (%s)", node, english.Plural(int(left.Blocks), "block", ""), size(left.Bytes))
		}
		last = left
		switch {
		case left.Blocks == 0:
			emptyLooks++
		case left.Stuck == left.Blocks:
			return fmt.Errorf("%s cannot move: too few other nodes can take them, or the node is down and has their only replica; "+
				"it stays draining, so add or start nodes, lower the blocks' replicas, or see --cancel and --force", english.Plural(int(left.Stuck), "block", ""))
		default:
			emptyLooks = 0
		}
		select {
		case <-time.After(max(time.Second/2, 2*time.Since(start))):
		case <-ctx.Done():
			return fmt.Errorf("the node goes on draining: %w", ctx.Err())
		}
	}
	return nil
}

type nodeState struct {
	Node    string `json:"node"`
	Drained bool   `json:"drained"`
	Removed bool   `json:"removed"`
}

// Undrain lets a node take replicas again.
func (c Console) Undrain(ctx context.Context, daemon *client.Client, node string) error {
	if _, err := call[nothing](ctx, daemon, http.MethodDelete, clusterPath+"/draining/"+node); err != nil {
		return err
	}
	return c.print(nodeState{Node: node}, "")
}

// RemoveNode removes a node, whatever it holds.
func (c Console) RemoveNode(ctx context.Context, daemon *client.Client, node string) error {
	held, err := call[cluster.Holdings](ctx, daemon, http.MethodGet, clusterPath+"/nodes/"+node)
	if err != nil {
		return err
	}
	if _, err := call[nothing](ctx, daemon, http.MethodDelete, clusterPath+"/nodes/"+node+"/force"); err != nil {
		return err
	}
	if held.Sole > 0 {
		c.Note("%s: gave up %s that no other member has", node, english.Plural(int(held.Sole), "block", ""))
	}
	return c.print(nodeState{Node: node, Removed: true}, "")
}

// describeCluster adds the cluster's status to f and returns it, or nil if the store is in no cluster.
func describeCluster(ctx context.Context, store Store, f *fields) (*cluster.Status, error) {
	daemon, ok := store.(*client.Client)
	if !ok {
		return nil, nil
	}
	s, err := call[cluster.Status](ctx, daemon, http.MethodGet, clusterPath)
	if errors.Is(err, errNoCluster) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	f.add("cluster", "%s, as %s sees it; %s leads", s.Cluster, s.Node, cmp.Or(s.Leader, "nobody"))
	describeEtcd(s, f)
	if h := s.Health; !h.Checked.IsZero() {
		f.add("health", "%s counted at %s; %d short of replicas, %d unreachable",
			english.Plural(int(h.Blocks), "block", ""), h.Checked.Local().Format(time.TimeOnly), h.Short, h.Unreachable)
	}
	for _, m := range s.Nodes {
		state := "down"
		if m.Away && s.Etcd.State == "recovering" {
			state = "takes part in the recovery"
		} else if m.Away {
			state = "away, and expected back"
		}
		if m.Live {
			state = fmt.Sprintf("%s, %s, memory %s of %s, disk %s and %s free", m.URL,
				english.Plural(int(m.Replicas), "replica", ""), size(m.MemoryUsed), size(m.MemoryLimit), size(m.DiskUsed), size(m.DiskFree))
		}
		if m.Zone != "" {
			state += ", zone " + m.Zone
		}
		if m.Draining {
			state += ", draining"
		}
		f.add("node", "%s: %s", m.Name, state)
	}
	if s.Unadopted > 0 {
		f.add("kept", "%s in this node's store, outside the cluster", english.Plural(int(s.Unadopted), "block", ""))
	}
	return &s, nil
}

func describeEtcd(s cluster.Status, f *fields) {
	switch e := s.Etcd; {
	case e.Problem != "":
		f.add("etcd", "%s: %s", e.State, e.Problem)
	case s.Error != "":
		f.add("error", "%s", s.Error)
	case e.Quota > 0:
		f.add("etcd", "%s, %s of %s used", e.State, size(e.Used), size(e.Quota))
	case e.State != "": // the first release does not say
		f.add("etcd", "%s, %s used", e.State, size(e.Used))
	}
	if r := s.Recovery; !r.Finished.IsZero() {
		f.add("recovery", "found %s at %s; %d missing, %d ambiguous",
			english.Plural(int(r.Blocks), "block", ""), r.Finished.Local().Format(time.DateTime), r.Missing, r.Ambiguous)
	}
}
