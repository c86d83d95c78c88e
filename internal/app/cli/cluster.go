package cli

import (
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
	// A put that had chosen the node may land after the first look that finds nothing.
	for last, empty := (cluster.Holdings{Blocks: -1}), 0; empty < 2; {
		start := time.Now()
		left, err := call[cluster.Holdings](ctx, daemon, http.MethodGet, clusterPath+"/nodes/"+node)
		if err != nil {
			return err
		} else if left != last && !c.JSON {
			c.Note("%s: %s left (%s)", node, english.Plural(int(left.Blocks), "block", ""), size(left.Bytes))
		}
		if last, empty = left, empty+1; left.Blocks > 0 && left.Stuck == left.Blocks {
			return fmt.Errorf("%s cannot move: too few other nodes can take them, or the node is down and has their only replica; "+
				"it stays draining, so add or start nodes, lower the blocks' replicas, or see --cancel and --force", english.Plural(int(left.Stuck), "block", ""))
		} else if left.Blocks > 0 {
			empty = 0
		}
		select {
		case <-time.After(max(time.Second/2, 2*time.Since(start))):
		case <-ctx.Done():
			return fmt.Errorf("the node goes on draining: %w", ctx.Err())
		}
	}
	if remove {
		if _, err := call[nothing](ctx, daemon, http.MethodDelete, clusterPath+"/nodes/"+node); err != nil {
			return err
		}
	}
	return c.print(nodeState{node, true, remove}, "")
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
	if err == nil {
		_, err = call[nothing](ctx, daemon, http.MethodDelete, clusterPath+"/nodes/"+node+"/force")
	}
	if err != nil {
		return err
	} else if held.Sole > 0 {
		c.Note("%s: gave up %s that no other member has", node, english.Plural(int(held.Sole), "block", ""))
	}
	return c.print(nodeState{Node: node, Removed: true}, "")
}

// describeCluster returns nil if the store is in none.
func describeCluster(ctx context.Context, store Store, f *fields) (*cluster.Status, error) {
	daemon, ok := store.(*client.Client)
	if !ok {
		return nil, nil
	}
	s, err := call[cluster.Status](ctx, daemon, http.MethodGet, clusterPath)
	if errors.Is(err, errNoCluster) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	f.add("cluster", "%s, as %s sees it; %s leads repair", s.Cluster, s.Node, s.Leader)
	if s.Error != "" {
		f.add("error", "%s", s.Error)
	}
	if h := s.Health; !h.Checked.IsZero() {
		f.add("health", "%s at %s: %d short of replicas, %d unreachable",
			english.Plural(int(h.Blocks), "block", ""), h.Checked.Local().Format(time.TimeOnly), h.Short, h.Unreachable)
	}
	for _, m := range s.Nodes {
		state := "down"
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
