package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/figures"
	"github.com/blockd/blockd/internal/journal"
	"github.com/blockd/blockd/net/server"
)

// replicaPath is for nodes, which ask each other to pull and drop replicas.
const replicaPath = "/replica/"

// extension is all that the node serves under /v1/cluster.
func (n *Node) extension() server.Extension {
	return server.Extension{Name: "cluster", Problems: n.problems, Metrics: figures.Collector(n.measure), Routes: []server.Route{
		{Method: http.MethodGet, AnyUser: true, Serve: func(ctx context.Context, _ string) (json.RawMessage, error) {
			return json.Marshal(n.Status(ctx))
		}},
		query("/nodes/", n.Holdings),
		act(http.MethodDelete, "/nodes/", func(ctx context.Context, rest string) error {
			node, force := strings.CutSuffix(rest, "/force")
			return n.RemoveNode(ctx, node, force)
		}),
		act(http.MethodPut, "/draining/", func(ctx context.Context, node string) error { return n.SetDraining(ctx, node, true) }),
		act(http.MethodDelete, "/draining/", func(ctx context.Context, node string) error { return n.SetDraining(ctx, node, false) }),
		act(http.MethodPost, "/replicate/", func(ctx context.Context, rest string) error {
			digits, id, _ := strings.Cut(rest, "/")
			replicas, err := strconv.Atoi(digits)
			if err != nil {
				return fmt.Errorf("%w: the path goes on with a count, a slash and an id", blockd.ErrInvalidOption)
			}
			return n.Replicate(ctx, id, replicas)
		}),
		act(http.MethodPost, replicaPath, n.doAsAsked),
		act(http.MethodPost, settlePath, func(ctx context.Context, _ string) error { return n.settleHere(ctx) }),
		act(http.MethodPost, deliverPath, func(ctx context.Context, _ string) error { return n.courier.deliverAll(ctx) }),
		act(http.MethodPost, missedPath, func(context.Context, string) error { n.missed.Add(1); return nil }),
		act(http.MethodPost, notesPath, func(ctx context.Context, sheet string) error { return n.receiveSheet(ctx, sheet, false) }),
		act(http.MethodPost, durableNotesPath, func(ctx context.Context, sheet string) error { return n.receiveSheet(ctx, sheet, true) }),
		query(holdingPath, n.holdingHere),
		query(testimonyPath, func(ctx context.Context, after string) ([]journal.Holding, error) {
			return n.testify(backend.Inside(ctx), after)
		}),
	}}
}

// act makes a route that has nothing to say but whether it has succeeded.
func act(method, path string, do func(ctx context.Context, rest string) error) server.Route {
	return server.Route{Method: method, Path: path, Serve: func(ctx context.Context, rest string) (json.RawMessage, error) {
		return json.RawMessage("{}"), do(ctx, rest)
	}}
}

// query makes a route that replies with what ask returns.
func query[Reply Holdings | journal.Holding | []journal.Holding](path string, ask func(ctx context.Context, rest string) (Reply, error)) server.Route {
	return server.Route{Method: http.MethodGet, Path: path, Serve: func(ctx context.Context, rest string) (json.RawMessage, error) {
		reply, err := ask(ctx, rest)
		if err != nil {
			return nil, err
		}
		return json.Marshal(reply)
	}}
}

func (n *Node) measure(f figures.Sheet) {
	s := n.status()
	nodes := map[string]int64{"live": 0, "draining": 0, "away": 0, "down": 0}
	for _, m := range s.Nodes {
		switch {
		case m.Away:
			nodes["away"]++
		case !m.Live:
			nodes["down"]++
		case m.Draining:
			nodes["draining"]++
		default:
			nodes["live"]++
		}
	}
	for state, count := range nodes {
		f.Gauge("cluster_nodes", "Nodes, by state.", count, "state", state)
	}
	f.Gauge("cluster_blocks", "Blocks at the leader's latest check.", s.Health.Blocks)
	f.Gauge("cluster_short_blocks", "Blocks with too few replicas on members.", s.Health.Short)
	f.Gauge("cluster_unreachable_blocks", "Blocks with no replica on a member at the leader's latest check.", s.Health.Unreachable)
	f.Counter("cluster_repairs_total", "Replicas that this node has had copied.", n.repaired.Load())
	f.Counter("cluster_moves_total", "Replicas that this node has given away to even out the load.", n.moved.Load())
	for _, state := range []string{etcdUp, etcdFull, etcdRecovering, etcdDown} {
		var is int64
		if state == s.Etcd.State {
			is = 1
		}
		f.Gauge("cluster_etcd_state", "1 for the state that this node finds etcd in.", is, "state", state)
	}
	f.Gauge("cluster_etcd_used_bytes", "The part of etcd's database that is in use.", s.Etcd.Used)
	f.Gauge("cluster_etcd_quota_bytes", "The quota of etcd's database, or 0 if it is not known.", s.Etcd.Quota)
}
