package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/relay"
	"github.com/blockd/blockd/net/cluster"
)

func TestALostNodesReplicasAreRestoredAndItBringsNothingBack(t *testing.T) {
	r := newRig(t, 3, replicas(2))
	victim, n := r.nodes[0], r.nodes[1] // the leader is the one to go
	for i := range 30 {
		victim.put(fmt.Sprint(i), 10_000, blockd.Durable())
	}
	victim.kill()
	for i := range 30 {
		must(t, n.read(fmt.Sprint(i), 10_000))
	}
	must(t, n.Delete(t.Context(), "0"))
	n.put("1", 5)
	r.await("the count is restored", func() bool { return n.held() == 29 && r.nodes[2].held() == 29 })
	r.await("the leader says so", func() bool { h := n.Status(t.Context()).Health; return h.Blocks == 29 && h.Short == 0 })

	must(t, victim.join())
	wantError(t, victim.read("0", 10_000), blockd.ErrNotFound)
	must(t, victim.read("1", 5))
	r.await("what is not wanted is gone", func() bool { return r.held() == 2*29 })
}

func TestANodeThatLostItsLeaseJoinsAgain(t *testing.T) {
	r := newRig(t, 2)
	n, other := r.nodes[0], r.nodes[1]
	n.put("a", 1000)
	w, err := n.Create(t.Context(), "late")
	must(t, err)
	n.isolate(true)
	r.await("it has left", func() bool { return len(other.Peers()) == 0 })
	wantError(t, other.read("a", 1000), blockd.ErrNotFound)
	n.isolate(false)
	r.await("it is back", func() bool { return other.read("a", 1000) == nil })
	wantError(t, w.Commit(), blockd.ErrUnavailable) // its replicas might have been collected
	r.await("it knows that it is back", func() bool { return n.Put(t.Context(), "b", nil) == nil })
	r.await("the failed put is collected", func() bool { return r.held() == 2 })
}

func TestLostAndEvictedReplicasAreReported(t *testing.T) {
	r := newRig(t, 2, replicas(2), func(r *rig) { r.store.Memory = 1 << 20 })
	n, other, inMemory := r.nodes[0], r.nodes[1], blockd.WithLevel(blockd.MemoryOnly)
	n.put("both", 1000, inMemory)
	n.put("one", 1000, inMemory, blockd.WithReplicas(1))
	n.kill()
	must(t, n.join())
	r.await("the loss is made good", func() bool { return n.held() == 1 && len(n.holders("both")) == 2 && n.holders("one") == nil })

	other.put("evicted", 600_000, inMemory)
	task := n.store.NewTask("hog")
	defer task.Close()
	buf, err := task.Alloc(t.Context(), 500_000)
	must(t, err)
	buf.Free()
	r.await("the eviction is known", func() bool { return slices.Equal(n.holders("evicted"), []string{"n1"}) })
	must(t, r.add().join()) // which sets off a repair
	if time.Sleep(lease); len(n.holders("evicted")) != 1 {
		t.Error("an evicted replica was copied back")
	}
}

func TestAPutInFlightIsNeverCollectedAndAFailedOneIs(t *testing.T) {
	r := newRig(t, 2, replicas(2), func(r *rig) { r.options.Lease = time.Minute })
	n, other := r.nodes[0], r.nodes[1]
	holdCommits := func(id string) {
		var held atomic.Bool // twice would reach etcd's timeout
		n.toEtcd.Meddle(func(_ relay.Way, p []byte) relay.Fate {
			if strings.Contains(string(p), "/b/"+id) && !held.Swap(true) {
				return relay.Fate{Delay: 1500 * time.Millisecond}
			}
			return relay.Fate{}
		})
	}
	holdCommits("slow")
	done := make(chan error)
	go func() { done <- n.Put(t.Context(), "slow", content("slow", 10)) }()
	r.await("its replicas are written", func() bool { return r.held() == 2 })
	must(t, other.Close())
	must(t, other.join()) // and so it reconciles
	must(t, <-done)
	if r.held() != 2 {
		t.Fatal("a replica was collected")
	}

	n.toEtcd.Meddle(func(_ relay.Way, p []byte) relay.Fate {
		return relay.Fate{Cut: strings.Contains(string(p), "/b/failed")}
	})
	wantError(t, n.Put(t.Context(), "failed", nil), blockd.ErrUnavailable)
	n.toEtcd.Meddle(nil)
	if r.held() != 4 {
		t.Fatal("replicas whose commit might land were deleted")
	}
	for _, node := range []*node{n, other} {
		must(t, errors.Join(node.Close(), node.join()))
	}
	r.await("the failed put is collected", func() bool { return r.held() == 2 })
	must(t, other.read("slow", 10))
}

func TestAnExpiredBlocksReplicasGo(t *testing.T) {
	r := newRig(t, 2, replicas(2))
	r.nodes[0].put("a", 1000, blockd.WithTTL(time.Millisecond))
	r.await("they are gone", func() bool { return r.held() == 0 })
}

func TestADrainedNodeServesAndCanBeRemoved(t *testing.T) {
	r := newRig(t, 3)
	leaving, n, ctx := r.nodes[0], r.nodes[1], t.Context()
	for i := range 40 {
		leaving.put(fmt.Sprint(i), 10_000, blockd.WithReplicas(1+i%2))
	}
	leaving.put("everywhere", 10, blockd.WithReplicas(3))
	wantError(t, n.RemoveNode(ctx, "n0", false), blockd.ErrInvalidOption)
	wantError(t, n.SetDraining(ctx, "n9", true), blockd.ErrNotFound)
	must(t, n.SetDraining(ctx, "N0", true))
	r.await("all that can move has moved", func() bool {
		h, err := n.Holdings(ctx, "n0")
		must(t, errors.Join(err, leaving.read("7", 10_000)))
		return h == cluster.Holdings{Blocks: 1, Bytes: 20, Stuck: 1} && leaving.held() == 1
	})
	if leaving.put("new", 10); slices.Contains(n.holders("new"), "n0") {
		t.Error("it took a new replica")
	}
	must(t, n.RemoveNode(ctx, "n0", false))
	<-leaving.Done()
	wantError(t, leaving.Err(), cluster.ErrExcluded)
	wantError(t, leaving.Err(), cluster.ErrRemoved)
	for i := range 40 {
		must(t, n.read(fmt.Sprint(i), 10_000))
	}
	heir := r.add()
	heir.name = "n0"
	must(t, heir.join())
	r.await("the last block has three again", func() bool { return heir.held() == 1 })
}

func TestBlocksFromBeforeTheFirstJoinAreAdoptedOrKept(t *testing.T) {
	r := newRig(t, 1, replicas(2))
	r.nodes[0].put("taken", 10, blockd.WithReplicas(1))
	n := r.add()
	for _, id := range []string{"a", "taken"} {
		must(t, n.store.Put(t.Context(), id, content(id, 3<<20), blockd.WithTTL(time.Hour)))
	}
	must(t, n.join())
	must(t, errors.Join(r.nodes[0].read("a", 3<<20), n.read("taken", 10)))
	info, err := n.Stat(t.Context(), "a")
	if _, keptErr := n.store.Stat(t.Context(), "taken"); err != nil || keptErr != nil || info.Expires.IsZero() || n.Status(t.Context()).Unadopted != 1 {
		t.Errorf("%+v, %v, %v", info, err, keptErr)
	}
	r.await("it has the cluster's count", func() bool { return len(n.holders("a")) == 2 })
}

func wantExcluded(t *testing.T, err error, cause string) {
	t.Helper()
	if wantError(t, err, cluster.ErrExcluded); !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want %q", err, cause)
	}
}

func TestTheWrongNodeStopsAndDeletesNothing(t *testing.T) {
	r := newRig(t, 1)
	n := r.nodes[0]
	n.put("a", 1000, blockd.Durable())
	namesake := r.add()
	wantExcluded(t, namesake.join(func(o *cluster.Options) { o.Node = "n0" }), "another directory has the name")

	twin := r.add()
	must(t, errors.Join(twin.store.Close(), os.RemoveAll(twin.dir), os.Mkdir(twin.dir, 0o700)))
	blocktest.Snapshot(t, twin.dir, n.dir)
	twin.name, twin.store = "n0", blocktest.Open(t, twin.dir, r.store)
	wantExcluded(t, twin.join(), "a copy of its directory")

	must(t, n.Close())
	wantExcluded(t, n.join(func(o *cluster.Options) { o.Cluster = "other" }), `belongs to the cluster "default"`)
	wantExcluded(t, n.join(func(o *cluster.Options) { o.Node = "other" }), `that of the node "n0"`)
	must(t, errors.Join(n.join(), n.read("a", 1000)))
}

func TestAnEtcdThatWasWipedOrRolledBackStopsItsNodes(t *testing.T) {
	for _, cause := range []string{"wiped", "rolled back"} {
		t.Run(cause, func(t *testing.T) {
			r := newRig(t, 2, replicas(2))
			var backup string
			if r.nodes[0].put("old", 1000); cause != "wiped" {
				backup = r.etcd.Snapshot()
			}
			r.await("a put works", func() bool { return r.nodes[0].Put(t.Context(), "new", nil) == nil })
			r.await("both have published it", func() bool {
				return !slices.ContainsFunc(r.nodes[0].Status(t.Context()).Nodes, func(m cluster.Member) bool { return m.Replicas < 2 })
			})
			running, stopped := r.nodes[0], r.nodes[1]
			must(t, stopped.Close())
			held := r.held()
			r.etcd.Replace(backup)
			r.etcd.Resume()

			if _, err := running.Stat(context.Background(), "new"); err == nil || errors.Is(err, blockd.ErrNotFound) {
				t.Errorf("a read got %v", err)
			}
			<-running.Done()
			wantExcluded(t, running.Err(), cause)
			wantExcluded(t, running.Err(), "--recover")
			if wantExcluded(t, stopped.join(), cause); r.held() != held {
				t.Errorf("%d replicas are left of %d", r.held(), held)
			}
		})
	}
}
