package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/testkit/etcdtest"
	"github.com/blockd/blockd/internal/usage"
)

// startNodes starts a node on each directory, and returns a user of each.
func startNodes(t *testing.T, etcd *etcdtest.Etcd, dirs []string, flags ...string) (nodes []*daemontest.Daemon, users []user) {
	for i, dir := range dirs {
		d := daemontest.Start(t, daemontest.Serve(t, dir, append(flags, "--memory", "16m", "--etcd", etcd.URL, "--node", fmt.Sprint("n", i))...))
		nodes, users = append(nodes, d), append(users, as(t, "--server", d.URL))
	}
	return nodes, users
}

func TestAQuotaBoundsTheReplicasOfEachNode(t *testing.T) {
	etcd, data := etcdtest.Start(t), blocktest.Data(1, 64<<10)
	nodes, users := startNodes(t, etcd, []string{t.TempDir(), t.TempDir()}, "--replicas", "2", "--when-full", "evict", "--quota", "q/=1m:7d")
	c := nodes[0].Client()
	must(t, c.Put(t.Context(), "other", data))
	for i := range 100 {
		must(t, c.Put(t.Context(), fmt.Sprint("q/", i), data))
	}
	for _, u := range users {
		wantStatus(t, u, "q/: 1.0 MiB of 1.0 MiB in 16 blocks", "84 evicted")
	}
	blocktest.Eventually(t, "the catalogue forgets what was evicted", func() bool {
		return decode[usage.Report](t, users[1].ok("", "du", "q/", "--json")).Blocks <= 32
	})
	users[1].prints(string(data), "get", "other")

	users[1].ok(strings.Repeat("x", 100<<10), "put", "q/streamed")
	users[1].ok("", "put", "q/own", "--ttl", "30d")
	for id, days := range map[string]time.Duration{"q/99": 7, "q/streamed": 7, "q/own": 30} {
		if info := decode[blockd.Info](t, users[0].ok("", "stat", id, "--json")); time.Until(info.Expires).Round(time.Hour) != days*24*time.Hour {
			t.Errorf("%s expires at %v", id, info.Expires)
		}
	}
}

func TestStatusSaysWhatIsWrongWithTheCluster(t *testing.T) {
	etcd := etcdtest.Start(t)
	nodes, users := startNodes(t, etcd, []string{t.TempDir(), t.TempDir(), t.TempDir()}, "--lease", "2s")
	says := func(text string) {
		t.Helper()
		blocktest.Eventually(t, "status says "+text, func() bool { return strings.Contains(users[0].ok("", "status").Stdout, text) })
	}
	says("Nothing is wrong.")
	says("about the node n0 alone")
	for flag, cause := range map[string]string{"--node=a/b": "is no name", "--advertise=::": "address to advertise"} {
		as(t, "--dir", t.TempDir(), "--listen", "127.0.0.1:0", "--etcd", etcd.URL, "--log-level", "warn").fails(2, cause, "serve", flag)
	}
	nodes[2].Stop()
	says("notice   The node n2 has been stopped")
	nodes[1].Kill()
	says("warning  The node n1 is down.")
	etcd.Stop()
	says("critical etcd cannot be reached")
}

func TestTheBackupsOfAllNodesRecoverACluster(t *testing.T) {
	copies := []string{t.TempDir(), t.TempDir()}
	nodes, users := startNodes(t, etcdtest.Start(t), []string{t.TempDir(), t.TempDir()})
	for i, u := range users {
		u.ok(fmt.Sprint("content ", i), "put", fmt.Sprint("kept/", i), "--ttl", "7d")
		u.ok("", "put", fmt.Sprint("gone/", i))
	}
	users[0].ok("", "rm", "-r", "gone/")
	for i, u := range users {
		u.ok("", "backup", copies[i])
	}
	for _, d := range nodes {
		d.Kill()
	}

	var replicas int64
	for i, dir := range copies {
		stopped := as(t, "--dir", dir)
		wantStatus(t, stopped, fmt.Sprintf("about the node n%d alone", i))
		replicas += decode[blockd.Stats](t, stopped.ok("", "status", "--json")).Blocks
	}
	if replicas < 2 { // Those of deleted blocks may still be there.
		t.Errorf("the status of the copies counts %d blocks", replicas)
	}

	nodes, users = startNodes(t, etcdtest.Start(t), copies, "--recover")
	blocktest.Eventually(t, "the cluster is ready", func() bool {
		status, _ := ask(t, nodes[0], "", "GET", "/readyz")
		return status == 200
	})
	users[0].prints("kept/0\nkept/1\n", "ls")
	for i := range users {
		users[0].prints(fmt.Sprint("content ", i), "get", fmt.Sprint("kept/", i))
		if info := decode[blockd.Info](t, users[0].ok("", "stat", fmt.Sprint("kept/", i), "--json")); info.Expires.IsZero() {
			t.Errorf("%s has lost its expiry", info.ID)
		}
	}
}
