package main

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/testkit/etcdtest"
	"github.com/blockd/blockd/internal/testkit/sparktest"
	"github.com/blockd/blockd/net/spark"
)

// A pluginDaemon serves the plugin, and keeps its address over a restart.
type pluginDaemon struct {
	sparkDaemon
	name string
}

func startForPlugin(t *testing.T, flags ...string) *pluginDaemon {
	d := &pluginDaemon{sparkDaemon: sparkDaemon{t: t, store: t.TempDir()}}
	d.flags = append([]string{"--memory", "64m", "--spark-listen", "127.0.0.1:0", "--listen", blocktest.FreeAddr(t)}, flags...)
	d.start()
	return d
}

func (d *pluginDaemon) start() {
	d.Daemon = daemontest.Start(d.t, daemontest.Command(d.t, append([]string{"serve", "--dir", d.store}, d.flags...)...))
	d.addr = d.SparkAddr()
}

func startNodesForPlugin(t *testing.T, etcd *etcdtest.Etcd, flags ...string) (nodes []*pluginDaemon) {
	for i := range 3 {
		name := fmt.Sprint("n", i)
		nodes = append(nodes, startForPlugin(t, append([]string{"--etcd", etcd.URL, "--node", name}, flags...)...))
		nodes[i].name = name
	}
	return nodes
}

func (d *pluginDaemon) fetch(message []byte) (string, error) {
	blocks, err := d.dial().Blocks(message, sparktest.ChunkRequest)
	return strings.Join(blocks, ""), err
}

type pluginGuide struct {
	Version, Port int
	Host          string
	Secret, TLS   bool
	Nodes         []struct{ Name, URL string }
}

func (d *pluginDaemon) guide() pluginGuide {
	return getJSON[pluginGuide](&d.sparkDaemon, "/v1/spark/plugin")
}

func TestSparkPluginOutputsOutliveAKilledDaemon(t *testing.T) {
	dir := t.TempDir()
	admin, user := addUser(t, dir+"/users", "root", "--admin"), addUser(t, dir+"/users", "spark", "--modify", "spark/")
	d, r := startForPlugin(t, "--sync-every", "0", "--users", dir+"/users"), sparktest.NewRun()
	d.token = user
	if g := d.guide(); g.Version != 1 || net.JoinHostPort(g.Host, fmt.Sprint(g.Port)) != d.addr || g.Secret || g.TLS || len(g.Nodes) > 0 {
		t.Errorf("%+v", g)
	}
	plugin, operator := as(t, "--server", d.URL, "--token", user), as(t, "--server", d.URL, "--token", admin)
	plugin.ok(string(r.Mark("app-1", 300)), "put", r.MarkID(), "--durable")
	large := blocktest.Data(1, 3<<20)
	plugin.ok(string(sparktest.Output([]byte("small"))), "put", r.OutputID(0, 0), "--level", "disk")
	plugin.ok(string(sparktest.Output(large)), "put", r.OutputID(0, 1), "--level", "disk")
	d.Kill()
	d.start()
	if got, err := d.fetch(r.FetchReducer(0, 0, 2, 0)); err != nil || got != "small"+string(large) {
		t.Fatalf("got %d bytes, and the error %v", len(got), err)
	}

	if table := strings.Join(strings.Fields(operator.ok("", "spark", "ls").Stdout), " "); !strings.Contains(table, "app-1 0 2 3.0 MiB") || !strings.HasSuffix(table, r.App) {
		t.Errorf("listed: %q", table)
	}
	if said := operator.ok("", "spark", "rm", "app-1").Stderr; !strings.Contains(said, "2 map outputs") {
		t.Errorf("rm said %q", said)
	}
	operator.prints("", "ls")
}

func TestSparkPluginOutputsAreServedByAnyNode(t *testing.T) {
	etcd, ctx := etcdtest.Start(t), t.Context()
	nodes, r := startNodesForPlugin(t, etcd, "--lease", "2s"), sparktest.NewRun()
	blocktest.Eventually(t, "all nodes are named", func() bool { return len(nodes[0].guide().Nodes) == 3 })
	put := func(via int, id string, content []byte, replicas int) {
		must(t, nodes[via].Client().Put(ctx, id, content, blockd.WithLevel(blockd.DiskOnly), blockd.WithReplicas(replicas)))
	}
	put(0, r.MarkID(), r.Mark("app", 300), 3)
	var want string
	for m := range 6 {
		block := blocktest.Data(uint64(m), 100+m%2*(200<<10))
		put(m%3, r.OutputID(0, int64(m)), sparktest.Output([]byte("first"), block), 2)
		want += string(block)
	}
	put(1, r.OutputID(1, 0), sparktest.Output([]byte("single")), 1)
	wantAll := func(d *pluginDaemon) {
		t.Helper()
		if got, err := d.fetch(r.FetchReducer(0, 0, 6, 1)); err != nil || got != want {
			t.Fatalf("%s sent %d of %d bytes, and the error %v", d.name, len(got), len(want), err)
		}
	}
	for _, d := range nodes {
		wantAll(d)
		if wantAll(d); d.stats().SendfileBytes == 0 || d.stats().IndexHits != 6 {
			t.Errorf("%s: %+v", d.name, d.stats())
		}
	}
	etcd.Stop() // which nodes do not need for outputs that they have seen
	wantAll(nodes[0])
	etcd.Resume()

	nodes[1].Kill()
	wantAll(nodes[0])
	wantAll(nodes[2])
	blocktest.Eventually(t, "the node has left", func() bool { return len(nodes[0].guide().Nodes) == 2 })
	single := r.FetchReducer(1, 0, 1, 0)
	_, away := nodes[0].fetch(single)
	_, lost := nodes[0].fetch(r.FetchReducer(1, 1, 1, 0))
	if isReply := func(err error) bool { return errors.As(err, new(sparktest.Failure)) }; away == nil || isReply(away) || !isReply(lost) {
		t.Errorf("an output whose holder is away gave %v, and one that is lost %v", away, lost)
	}
	nodes[1].start()
	if got, err := nodes[0].fetch(single); err != nil || got != "single" {
		t.Errorf("got %q, and the error %v", got, err)
	}

	operator := as(t, "--server", nodes[2].URL)
	apps := decode[[]spark.App](t, operator.ok("", "spark", "ls", "--json"))
	if !slices.ContainsFunc(apps, func(a spark.App) bool { return a.ID == "app" && a.Files == 7 }) {
		t.Errorf("listed %+v", apps)
	}
	operator.ok("", "spark", "rm", r.App)
	operator.prints("", "ls")
}
