package main

import (
	"cmp"
	"errors"
	"io"
	"math"
	"net/http"
	"os/exec"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd/bench/harness"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/cluster"
)

func init() {
	harness.Register(harness.Suite{Name: "cluster", About: "three daemons and one etcd, all on this machine", Cases: []harness.Case{
		{Name: "puts", Targets: []harness.Target{{Unit: harness.Rate, Bound: 0.9}}, Setup: replicatedPuts},
		{Name: "repair", Targets: []harness.Target{{Unit: repairCost, As: harness.Absolute, Lower: true, Bound: 2}}, Setup: repairOfTinyBlocks},
		{Name: "16MiB", Setup: readsThroughAnyNode, Targets: []harness.Target{
			{Of: "client", Against: "client-direct", Bound: 0.5}, {Of: "http", Against: "http-direct", Bound: 0.8},
		}},
	}})
	harness.Register(harness.Suite{Name: "placement", About: "500,000 blocks with 3 replicas, on 1,000 simulated nodes in 10 zones", Cases: []harness.Case{{
		Name: "1000", Targets: []harness.Target{{Unit: offEven, As: harness.Absolute, Lower: true, Bound: 10}}, Setup: placement,
	}}})
}

// offEven is how far the fullest or the emptiest node is from the mean.
const offEven = "off-even-%"

// placement takes minutes, once. Its runs only report.
func placement(env *harness.Env) (contenders, error) {
	const nodes, replicas = 1000, 3
	members, held := make([]cluster.Member, nodes), make([]atomic.Int64, nodes)
	for i := range members {
		members[i] = cluster.Member{Name: strconv.Itoa(i), Zone: strconv.Itoa(i % 10), Usage: cluster.Usage{DiskFree: 1 << 40}}
	}
	loop := harness.Loop{Workers: 2, Ops: env.Scaled(500_000, 1000)}
	_, err := loop.Run(func(_, _ int) error {
		for _, m := range cluster.SpreadZones().Rank(slices.Clone(members), nil, mib)[:replicas] {
			i, _ := strconv.Atoi(m.Name)
			held[i].Add(1)
		}
		return nil
	})
	var worst float64
	for i := range held {
		worst = max(worst, 100*math.Abs(float64(held[i].Load())*nodes/float64(replicas*loop.Ops)-1))
	}
	return contenders{{Name: "blockd", Run: func(*harness.Env) (harness.Sample, error) { return harness.Sample{offEven: worst}, nil }}}, err
}

type etcdServer struct {
	*clientv3.Client
	process *harness.Server
}

func startEtcd(env *harness.Env) (etcd etcdServer, _ error) {
	dir, err := env.TempDir()
	addr, addrErr := harness.FreeAddr()
	peers, peersErr := harness.FreeAddr()
	if err = errors.Join(err, addrErr, peersErr); err != nil {
		return etcd, err
	}
	etcd.process, err = env.StartServer(addr, exec.Command("etcd", "--data-dir", dir, "--listen-client-urls", "http://"+addr,
		"--advertise-client-urls", "http://"+addr, "--listen-peer-urls", "http://"+peers))
	if err != nil {
		return etcd, err
	}
	if etcd.Client, err = clientv3.NewFromURL("http://" + addr); err == nil {
		env.Cleanup(etcd.Close)
	}
	return etcd, err
}

type node struct {
	blockdClient
	name, addr string
	process    *harness.Server
}

// startNode returns when the node has joined, and answers.
func startNode(env *harness.Env, etcd etcdServer, name string, flags ...string) (node, error) {
	server, err := env.StartBlockd(append(flags, "--etcd", etcd.Endpoints()[0], "--node", name, "--memory", "1g")...)
	if err != nil {
		return node{}, err
	}
	c, err := dialBlockd(env, server.Addr, client.Options{})
	return node{c, name, server.Addr, server}, err
}

func startCluster(env *harness.Env, flags ...string) (etcd etcdServer, nodes []node, err error) {
	if etcd, err = startEtcd(env); err != nil {
		return etcd, nil, err
	}
	for _, name := range []string{"a", "b", "c"} {
		n, err := startNode(env, etcd, name, flags...)
		if err != nil {
			return etcd, nil, err
		}
		nodes = append(nodes, n)
	}
	return etcd, nodes, nil
}

// replicatedPuts gives etcd one of its own, so that it has no cluster to serve.
func replicatedPuts(env *harness.Env) (contenders, error) {
	ours, nodes, err := startCluster(env, "--replicas", "2")
	etcd, etcdErr := startEtcd(env)
	if err := errors.Join(err, etcdErr); err != nil {
		return nil, err
	}
	contender := func(name string, put func(id string, data []byte) error, servers ...*harness.Server) harness.Contender {
		var count atomic.Int64
		loop := harness.Loop{Workers: manyCallers, Limit: env.Duration(2 * time.Second), Size: kib}
		return harness.Contender{Name: name, Run: func(env *harness.Env) (harness.Sample, error) {
			return env.MeasureServer(func() (harness.Work, error) {
				return loop.Run(func(_, i int) error { return put(blockID(int(count.Add(1))), payload(i, kib)) })
			}, servers...)
		}}
	}
	return contenders{
		contender("blockd", func(id string, data []byte) error { return nodes[0].Put(id, data) },
			nodes[0].process, nodes[1].process, nodes[2].process, ours.process),
		contender("etcd", func(id string, data []byte) error {
			_, err := etcd.Put(env.Ctx, id, string(data))
			return err
		}, etcd.process),
	}, nil
}

func readsThroughAnyNode(env *harness.Env) (contenders, error) {
	const id, size = "large", 16 * mib
	_, nodes, err := startCluster(env) // one block cannot be shared out, so it stays where it is
	if err != nil {
		return nil, err
	}
	err = nodes[0].Put(id, payload(0, size))
	info, statErr := nodes[0].Stat(env.Ctx, id)
	if err = cmp.Or(err, statErr); err != nil {
		return nil, err
	}
	i := slices.IndexFunc(nodes, func(n node) bool { return n.name == info.Nodes[0] })
	holder, other, body := nodes[i], nodes[(i+1)%len(nodes)], make([]byte, size)
	native := func(n node) error {
		return n.View(id, nil, func(b []byte) error {
			touch(b)
			return nil
		})
	}
	web := func(n node) error {
		reply, err := http.Get("http://" + n.addr + "/v1/blocks/" + id)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		_, err = io.ReadFull(reply.Body, body)
		return err
	}
	contender := func(name string, read func(node) error, n node) harness.Contender {
		return harness.Contender{Name: name, Run: func(env *harness.Env) (harness.Sample, error) {
			if err := read(n); err != nil {
				return nil, err
			}
			loop := harness.Loop{Workers: 1, Limit: env.Duration(time.Second), Size: size}
			return env.MeasureServer(func() (harness.Work, error) { return loop.Run(func(_, _ int) error { return read(n) }) }, other.process, holder.process)
		}}
	}
	return contenders{
		contender("client", native, other), contender("client-direct", native, holder),
		contender("http", web, other), contender("http-direct", web, holder),
	}, nil
}
