package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/testkit/etcdtest"
	"github.com/blockd/blockd/net/cluster"
)

func TestAClusterFromTheCommandLine(t *testing.T) {
	etcd, dir := etcdtest.Start(t), t.TempDir()
	users, secret := dir+"/users.toml", writeFile(t, dir+"/secret", "a secret\n")
	admin, reader := addUser(t, users, "root", "--admin"), addUser(t, users, "reader", "--view", "a")
	var nodes []*daemontest.Daemon
	for i := range 3 {
		nodes = append(nodes, daemontest.Start(t, daemontest.Serve(t, fmt.Sprint(dir, "/", i), "--memory", "32m", "--etcd", etcd.URL+", "+etcd.Addr,
			"--node", fmt.Sprint("N", i), "--zone", fmt.Sprint(i/2), "--replicas", "2", "--users", users, "--cluster-secret-file", secret)))
	}
	at := func(i int, token string) user { return as(t, "--server", nodes[i].URL, "--token", token) }
	at(0, admin).ok("hello", "put", "a")
	at(1, reader).prints("hello", "get", "a", "--stale")
	at(1, reader).fails(1, "may not modify", "rm", "a")
	at(1, reader).fails(1, "may not control", "drain", "n0")
	if info := decode[blockd.Info](t, at(2, reader).ok("", "stat", "a", "--json")); fmt.Sprint(info.Nodes) != "[n0 n2]" {
		t.Errorf("not in both zones: %+v", info)
	}
	for replicas, status := range map[string]int{"3": 201, "4": 503, "0": 400} {
		request, _ := http.NewRequest(http.MethodPut, nodes[1].URL+"/v1/blocks/b?replicas="+replicas, strings.NewReader("b"))
		request.SetBasicAuth("", admin)
		reply, err := nodes[1].HTTP().Do(request)
		if must(t, err); reply.Body.Close() != nil || reply.StatusCode != status {
			t.Errorf("%s replicas: %s", replicas, reply.Status)
		}
	}

	if r := at(1, admin).run("", "drain", "n0"); r.Code != 1 || !strings.Contains(r.Stderr, "1 block cannot move") {
		t.Errorf("%+v", r)
	}
	at(1, admin).ok("", "rm", "b")
	at(1, admin).ok("", "drain", "n0", "--remove")
	if nodes[0].Wait() != 0 || !strings.Contains(nodes[0].Log(), "was removed") {
		t.Error("the removed node did not say why it stopped")
	}
	status := decode[struct{ Cluster cluster.Status }](t, at(2, reader).ok("", "status", "--json"))
	if text := at(2, reader).ok("", "status").Stdout; len(status.Cluster.Nodes) != 2 || !strings.Contains(text, "n1: "+nodes[1].URL) {
		t.Errorf("%+v\n%s", status, text)
	}
	nodes[1].Stop()
	at(2, reader).prints("hello", "get", "a")

	operator := as(t, "--listen", "127.0.0.1:0", "--dir", dir+"/1")
	operator.fails(1, "give --etcd", "serve", "--log-level", "WARN")
	stopped := as(t, "--dir", dir+"/1")
	stopped.prints("a\n", "ls")
	stopped.prints("hello", "get", "a")
	stopped.fails(1, "not found", "get", "b")
	stopped.fails(1, "holds replicas", "rm", "a")
	stopped.fails(1, "holds replicas", "put", "c", secret)
	if report := decode[blockd.CheckReport](t, as(t, "--dir", dir+"/1").ok("", "check", "--json")); report.Blocks == 0 {
		t.Error("check counted no replica")
	}
	operator.fails(2, "need --etcd", "serve", "--replicas", "2")
	operator.fails(2, "needs --cluster-secret-file", "serve", "--etcd", etcd.URL, "--users", users)
}
