package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/zeebo/xxh3"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd/bench/harness"
	"github.com/blockd/blockd/net/cluster"
)

// repairCost is the servers' CPU for repairing a block, over that for putting it.
const repairCost = "repair/put-cpu"

func init() {
	var cases []harness.Case
	for _, millions := range []int{1, 10} {
		c := harness.Case{Name: fmt.Sprint(millions, "M"), Setup: func(env *harness.Env) (contenders, error) { return catalogueOf(env, millions*1_000_000) }}
		for _, unit := range []string{"etcd-B/block", "list-100-ms", "list-all-s", "join-ms", "repair-s"} {
			c.Targets = append(c.Targets, harness.Target{Unit: unit, As: harness.Absolute, Lower: true})
		}
		cases = append(cases, c)
	}
	harness.Register(harness.Suite{
		Name: "catalogue", Cases: cases,
		About: "entries with two replicas and 16-byte ids: list them, join a node, and repair a lost node's 20,000 tiny replicas; once",
	})
}

func (n node) status(env *harness.Env) (s cluster.Status, err error) {
	text, err := n.Call(env.Ctx, http.MethodGet, "/v1/cluster")
	if err == nil {
		err = json.Unmarshal(text, &s)
	}
	return s, err
}

func (n node) await(env *harness.Env, holds func(cluster.Status) bool) error {
	for ; ; time.Sleep(50 * time.Millisecond) {
		if s, err := n.status(env); err != nil || holds(s) {
			return err
		}
	}
}

func cpuOf(etcd etcdServer, nodes []node) (time.Duration, error) {
	total, err := etcd.process.CPUTime()
	for _, n := range nodes {
		spent, spentErr := n.process.CPUTime()
		total, err = total+spent, errors.Join(err, spentErr)
	}
	return total, err
}

// putTiny puts blocks of 100 bytes through all nodes, and saves them.
func putTiny(env *harness.Env, nodes []node, blocks int) error {
	loop := harness.Loop{Workers: manyCallers, Ops: blocks}
	_, err := loop.Run(func(_, i int) error { return nodes[i%len(nodes)].Put("tiny/"+blockID(i), payload(i, 100)) })
	return errors.Join(err, nodes[0].Sync(env.Ctx))
}

// loseLastNode returns how many replicas that node had, and how long their repair took once
// its lease had run out.
func loseLastNode(env *harness.Env, nodes []node) (lost int64, took time.Duration, err error) {
	survivors, victim := nodes[:len(nodes)-1], nodes[len(nodes)-1]
	held := func(nodes ...node) (total int64) {
		for _, n := range nodes {
			stats, statsErr := n.Stats(env.Ctx)
			total, err = total+stats.Blocks, errors.Join(err, statsErr)
		}
		return total
	}
	lost, all := held(victim), held(nodes...)
	err = errors.Join(err, victim.process.Freeze(), nodes[0].await(env, func(s cluster.Status) bool {
		return slices.ContainsFunc(s.Nodes, func(m cluster.Member) bool { return m.Name == victim.name && !m.Live })
	}))
	start := time.Now()
	for held(survivors...) < all && err == nil {
		time.Sleep(20 * time.Millisecond)
	}
	return lost, time.Since(start), err
}

func repairOfTinyBlocks(*harness.Env) (contenders, error) {
	return contenders{{Name: "blockd", Run: func(env *harness.Env) (harness.Sample, error) {
		etcd, nodes, err := startCluster(env, "--replicas", "2", "--lease", "3s")
		if err != nil {
			return nil, err
		}
		blocks := env.Scaled(30_000, 300)
		idle, idleErr := cpuOf(etcd, nodes)
		putErr := putTiny(env, nodes, blocks)
		put, cpuErr := cpuOf(etcd, nodes)
		if err := errors.Join(idleErr, putErr, cpuErr); err != nil {
			return nil, err
		}
		lost, _, err := loseLastNode(env, nodes)
		repaired, cpuErr := cpuOf(etcd, nodes)
		perPut, perRepair := float64((put-idle).Microseconds())/float64(blocks), float64((repaired-put).Microseconds())/float64(lost)
		return harness.Sample{"put-cpu-µs": perPut, "repair-cpu-µs": perRepair, repairCost: perRepair / perPut}, errors.Join(err, cpuErr)
	}}}, nil
}

// fillCatalogue writes entries as docs/format.md has them, since putting millions would take
// hours. All are copies of the entry of a real block, whose two holders are then lost.
func fillCatalogue(env *harness.Env, etcd etcdServer, entries int) error {
	const prefix, batch, landmarkEvery = "blockd/default/", 100, 512
	var holders []node
	for _, name := range []string{"x", "y"} {
		n, err := startNode(env, etcd, name, "--replicas", "2", "--lease", "2s")
		if err != nil {
			return err
		}
		holders = append(holders, n)
	}
	if err := holders[1].Put(blockID(0), payload(0, 4*kib)); err != nil {
		return err
	}
	model, err := etcd.Get(env.Ctx, prefix+"b/"+blockID(0))
	if err = errors.Join(err, holders[0].process.Freeze(), holders[1].process.Freeze()); err != nil {
		return err
	}
	loop := harness.Loop{Workers: 8, Ops: entries / batch}
	_, err = loop.Run(func(_, i int) error {
		var ops []clientv3.Op
		for j := range batch {
			id := blockID(i*batch + j)
			if ops = append(ops, clientv3.OpPut(prefix+"b/"+id, string(model.Kvs[0].Value))); xxh3.HashString(id)%landmarkEvery == 0 {
				ops = append(ops, clientv3.OpPut(prefix+"m/"+id, ""))
			}
		}
		_, err := etcd.Txn(env.Ctx).Then(ops...).Commit()
		return err
	})
	_, deleteErr := etcd.Delete(env.Ctx, prefix+"w/live/", clientv3.WithPrefix())
	_, censusErr := etcd.Delete(env.Ctx, prefix+"w/health")
	return errors.Join(err, deleteErr, censusErr)
}

// catalogueOf does all its work once, which takes minutes. Its runs only report.
func catalogueOf(env *harness.Env, entries int) (contenders, error) {
	entries = env.Scaled(entries, 1000)
	etcd, err := startEtcd(env)
	if err == nil {
		err = fillCatalogue(env, etcd, entries)
	}
	if err != nil {
		return nil, fmt.Errorf("filling: %w", err)
	}
	size, err := etcd.Status(env.Ctx, etcd.Endpoints()[0])
	if err != nil {
		return nil, err
	}
	sample := harness.Sample{"etcd-B/block": float64(size.DbSize) / float64(entries)}
	var nodes []node
	for _, name := range []string{"a", "b", "c"} {
		start := time.Now()
		n, err := startNode(env, etcd, name, "--replicas", "2")
		sample["join-ms"] = max(sample["join-ms"], time.Since(start).Seconds()*1000)
		if err == nil && name == "a" {
			err = n.await(env, func(s cluster.Status) bool { return s.Health.Blocks > 0 })
			sample["census-s"] = time.Since(start).Seconds()
		}
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, n)
	}
	start, listed := time.Now(), 0
	for _, err := range nodes[0].List(env.Ctx, "") {
		if err != nil {
			return nil, err
		}
		if listed++; listed == 100 {
			sample["list-100-ms"] = time.Since(start).Seconds() * 1000
		}
	}
	if sample["list-all-s"] = time.Since(start).Seconds(); listed != entries {
		return nil, fmt.Errorf("%d of %d entries were listed", listed, entries)
	}
	if err := putTiny(env, nodes, env.Scaled(30_000, 300)); err != nil {
		return nil, err
	}
	_, took, err := loseLastNode(env, nodes)
	sample["repair-s"] = took.Seconds()
	return contenders{{Name: "blockd", Run: func(*harness.Env) (harness.Sample, error) { return sample, nil }}}, err
}
