package cluster_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/testkit/relay"
	"github.com/blockd/blockd/net/cluster"
)

func toRecover(o *cluster.Options) { o.Recover = true }

func (r *rig) awaitReady() {
	r.t.Helper()
	r.await("all are ready", func() bool {
		return !slices.ContainsFunc(r.nodes, func(n *node) bool { return n.Err() == nil && n.Ready() != nil })
	})
	r.awaitMembers(len(slices.DeleteFunc(slices.Clone(r.nodes), func(n *node) bool { return n.Err() != nil })))
}

// loseEtcd stops the nodes that run, and gives etcd the data of a snapshot, or none.
func (r *rig) loseEtcd(snapshot string) {
	r.etcd.Replace(snapshot)
	for _, n := range r.nodes {
		n.kill()
	}
	r.etcd.Resume()
}

func (r *rig) recoverAll() {
	r.t.Helper()
	for _, n := range r.nodes {
		must(r.t, n.join(toRecover))
	}
	r.awaitReady()
}

func (n *node) ids() (ids []string) {
	n.rig.t.Helper()
	for info, err := range n.List(n.rig.t.Context(), "") {
		must(n.rig.t, err)
		ids = append(ids, info.ID)
	}
	return ids
}

func (n *node) get(path string) (status int, body string) {
	n.rig.t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	reply, err := client.Get(n.URL() + path)
	must(n.rig.t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	must(n.rig.t, err)
	return reply.StatusCode, string(text)
}

func TestARecoveryGivesEachIDItsLatestVersion(t *testing.T) {
	for _, loss := range []string{"wiped", "restored"} {
		t.Run(loss, func(t *testing.T) {
			r := newRig(t, 3, replicas(2), func(r *rig) { r.store.Key = make([]byte, blockd.KeySize) })
			absent, n, ctx := r.nodes[0], r.nodes[1], t.Context()
			for _, id := range []string{"kept", "replaced", "deleted", "expiring"} {
				absent.put(id, 1, blockd.Durable())
			}
			var snapshot string
			if loss == "restored" {
				snapshot = r.etcd.Snapshot()
			}
			r.await("etcd is back", func() bool { return n.Sync(ctx) == nil })
			absent.stop() // with the old versions
			r.awaitMembers(2)
			n.put("replaced", 2, blockd.Durable())
			n.put("expiring", 2, blockd.Durable(), blockd.WithTTL(time.Hour))
			n.put("synced", 100_000, blockd.WithReplicas(1))
			n.put("expired", 1, blockd.WithTTL(time.Millisecond))
			must(t, errors.Join(n.Delete(ctx, "deleted"), n.Sync(ctx)))
			before, err := n.Locate(ctx, "expiring")
			must(t, err)

			r.loseEtcd(snapshot)
			r.recoverAll()
			if got := absent.ids(); !slices.Equal(got, []string{"expiring", "kept", "replaced", "synced"}) {
				t.Errorf("the blocks are %q", got)
			}
			must(t, errors.Join(absent.read("kept", 1), absent.read("replaced", 2), absent.read("expiring", 2), absent.read("synced", 100_000)))
			after, err := absent.Stat(ctx, "expiring")
			if err != nil || after.Version != before[0].Version || !after.Expires.Equal(before[0].Expires) {
				t.Errorf("%+v was %+v: %v", after, before[0], err)
			}
			n.put("new", 1)
			if info, err := n.Stat(ctx, "new"); err != nil || info.Version <= after.Version {
				t.Errorf("the version %x follows %x: %v", info.Version, after.Version, err)
			}
			r.await("the old versions are gone", func() bool { return r.held() == 9 })
			if s := n.Status(ctx).Recovery; s.Blocks != 4 || s.Missing != 0 || s.Ambiguous != 0 || s.Finished.IsZero() {
				t.Errorf("%+v", s)
			}
		})
	}
}

func TestARecoveryAwaitsEveryNodeUntilItIsGivenUp(t *testing.T) {
	r := newRig(t, 3, replicas(2))
	gone, n := r.nodes[0], r.nodes[2]
	gone.put("shared", 10, blockd.Durable())
	gone.put("sole", 10, blockd.Durable(), blockd.WithReplicas(1))
	r.nodes[1].stop() // which saves who the members are
	r.loseEtcd("")
	must(t, errors.Join(r.nodes[1].join(toRecover), n.join(toRecover)))
	r.await("it says whom it awaits", func() bool {
		status, reason := n.get("/readyz")
		return status == http.StatusServiceUnavailable && strings.Contains(reason, "awaits n0:")
	})
	if status, _ := n.get("/healthz"); status != http.StatusOK || !slices.Equal(n.Status(t.Context()).Recovery.Awaited, []string{"n0"}) {
		t.Errorf("its health is %d, and its status %+v", status, n.Status(t.Context()))
	}
	for _, err := range []error{n.read("shared", 10), n.Put(t.Context(), "a", nil), n.Delete(t.Context(), "shared"), r.add().join()} {
		if !errors.Is(err, blockd.ErrUnavailable) || errors.Is(err, blockd.ErrNotFound) {
			t.Errorf("meanwhile: %v", err)
		}
	}
	r.nodes = r.nodes[:3]

	must(t, n.RemoveNode(t.Context(), "n0", true))
	r.awaitReady()
	must(t, n.read("shared", 10))
	wantError(t, n.read("sole", 10), blockd.ErrNotFound)
	r.await("it has two replicas again", func() bool { return len(n.holders("shared")) == 2 })
	if wantError(t, gone.join(toRecover), cluster.ErrRemoved); gone.held() != 2 {
		t.Error("the node that was given up has lost its replicas")
	}
}

func TestARecoveryCanBeInterruptedAndRepeated(t *testing.T) {
	const blocks = 600
	r := newRig(t, 3, replicas(2))
	for i := range blocks {
		r.nodes[i%3].put(fmt.Sprint(i), 10)
	}
	must(t, r.nodes[0].Sync(t.Context()))
	merger := r.nodes[0]
	for _, interruption := range []func(){merger.kill, func() { r.loseEtcd("") }, nil} {
		var batches atomic.Int64
		merger.toEtcd.Meddle(func(way relay.Way, p []byte) relay.Fate {
			writes := way == relay.Up && strings.Count(string(p), "/b/") > 10
			return relay.Fate{Cut: interruption != nil && writes && batches.Add(1) > 2}
		})
		if merger.Err() == nil {
			r.loseEtcd("")
		}
		for _, n := range r.nodes {
			if n.Err() != nil {
				must(t, n.join(toRecover))
			}
		}
		if interruption != nil {
			r.await("it is under way", func() bool { return batches.Load() > 2 })
			interruption()
		}
	}
	r.awaitReady()
	for range 2 {
		if got := merger.Status(t.Context()).Recovery.Blocks; len(merger.ids()) != blocks || r.held() != 2*blocks || got != blocks {
			t.Fatalf("%d blocks, %d replicas, and %d recovered", len(merger.ids()), r.held(), got)
		}
		merger.put("0", 11, blockd.Durable()) // at a lower revision than the version before
		r.loseEtcd("")
		r.recoverAll()
		must(t, merger.read("0", 11))
	}
}

func TestRunningNodesRecoverWhereTheyStand(t *testing.T) {
	r := newRig(t, 2, replicas(2))
	for _, n := range r.nodes {
		must(t, errors.Join(n.Close(), n.join(toRecover)))
	}
	r.awaitMembers(2)
	n := r.nodes[1]
	n.put("in memory", 10, blockd.WithLevel(blockd.MemoryOnly))
	n.put("unsynced", 10)
	r.etcd.Replace("")
	r.etcd.Resume()
	r.await("they have recovered", func() bool { return !n.Status(t.Context()).Recovery.Finished.IsZero() })
	r.awaitReady()
	must(t, errors.Join(n.read("in memory", 10), n.read("unsynced", 10), n.Sync(t.Context())))
}

// forgetJournal leaves a stopped node's store as the first release would have.
func (n *node) forgetJournal() {
	ctx := backend.Inside(n.rig.t.Context())
	_, err := n.store.DeletePrefix(ctx, backend.Kept+"cluster/journal/")
	must(n.rig.t, err)
	var identity string
	must(n.rig.t, n.store.View(ctx, backend.Kept+"cluster/identity", func(b []byte) error {
		identity = string(b)
		return nil
	}))
	known, _, _ := strings.Cut(identity, `"adopted"`)
	must(n.rig.t, n.store.Put(ctx, backend.Kept+"cluster/identity", []byte(known+`"adopted":true}`)))
}

func TestWithoutJournalsARecoveryKeepsEveryVersion(t *testing.T) {
	r := newRig(t, 2, replicas(2))
	early, late := r.nodes[0], r.nodes[1]
	early.put("plain", 100_000)
	early.put("twice", 1)
	late.stop()
	early.put("twice", 2, blockd.WithReplicas(1))
	must(t, early.AwaitDeletes(t.Context()))
	r.loseEtcd("")
	for _, n := range r.nodes {
		n.forgetJournal()
	}
	must(t, early.join(toRecover)) // it knows of no other node, and so finishes alone
	r.awaitReady()
	must(t, late.join(toRecover))
	r.await("the late node has been heard", func() bool { return early.Status(t.Context()).Recovery.Ambiguous == 1 })
	r.awaitReady()

	ids := early.ids()
	if len(ids) != 3 || !strings.HasPrefix(ids[2], "twice.ambiguous-") || len(early.holders("plain")) != 2 {
		t.Fatalf("the blocks are %q", ids)
	}
	must(t, errors.Join(late.read("plain", 100_000), late.read("twice", 2), early.Replicate(t.Context(), ids[2], 2)))
	must(t, early.View(t.Context(), ids[2], func(b []byte) error {
		if string(b) != string(content("twice", 1)) {
			t.Error("the other version has the wrong bytes")
		}
		return nil
	}))
}

func TestAnOldDirectoryGetsItsJournalFromTheCatalogue(t *testing.T) {
	r := newRig(t, 2, replicas(2))
	r.nodes[0].put("a", 10, blockd.WithTTL(time.Hour), blockd.WithReplicas(1))
	before, err := r.nodes[0].Stat(t.Context(), "a")
	must(t, err)
	for _, n := range r.nodes {
		n.stop()
		n.forgetJournal()
		must(t, n.join())
	}
	r.awaitMembers(2)
	must(t, r.nodes[0].Sync(t.Context()))
	r.loseEtcd("")
	r.recoverAll()
	if after, err := r.nodes[1].Stat(t.Context(), "a"); err != nil || !after.Expires.Equal(before.Expires) || len(after.Nodes) != 1 {
		t.Errorf("%+v was %+v: %v", after, before, err)
	}
}

func TestAnEmptyNodeCannotBeginARecovery(t *testing.T) {
	wantExcluded(t, newRig(t, 0).add().join(toRecover), "nothing to recover")
}

func TestARollbackIsNoticedWhateverWasBeatenBeforeIt(t *testing.T) {
	r := newRig(t, 2, replicas(2))
	for i, n := range r.nodes {
		for range 20 { // as the beats of an idle node of the first release, which it never saves
			_, err := r.etcd.Client("", "").Put(t.Context(), fmt.Sprint("blockd/default/beat/n", i), "")
			must(t, err)
		}
		n.kill()
		must(t, n.join())
	}
	snapshot := r.etcd.Snapshot()
	r.await("a put works", func() bool { return r.nodes[0].Put(t.Context(), "a", nil, blockd.Durable()) == nil })
	held := r.held()
	r.loseEtcd(snapshot)
	for _, n := range r.nodes {
		wantExcluded(t, n.join(), "rolled back")
	}
	if r.held() != held {
		t.Error("replicas were dropped")
	}
}

func TestARollbackIsNoticedBehindLaterChanges(t *testing.T) {
	r := newRig(t, 2)
	idle, n := r.nodes[0], r.nodes[1]
	idle.stop()
	snapshot := r.etcd.Snapshot()
	r.await("etcd is back", func() bool { return n.Sync(t.Context()) == nil })
	n.put("a", 1, blockd.Durable())
	time.Sleep(lease) // for its beat
	n.kill()
	r.loseEtcd(snapshot)
	must(t, idle.join()) // it has seen nothing that was lost
	for i := range 50 {
		idle.put(fmt.Sprint("later/", i), 1)
	}
	wantExcluded(t, n.join(), "rolled back")
	must(t, n.join(toRecover))
	r.await("they have recovered", func() bool { return !n.Status(t.Context()).Recovery.Finished.IsZero() })
	r.awaitReady()
	if ids := n.ids(); len(ids) != 51 {
		t.Errorf("the blocks are %q", ids)
	}
}

// The notes of other nodes can overtake etcd's reply, and tell of changes that it lacks.
func TestANodeThatRejoinsTakesNoLateReplyForALostEtcd(t *testing.T) {
	r := newRig(t, 2, replicas(2))
	n, other, etcd := r.nodes[0], r.nodes[1], r.etcd.Client("", "")
	const blocks = 200
	for i := range blocks {
		other.put(fmt.Sprint(i), 1)
	}
	leaseOf := func() clientv3.LeaseID {
		reply, err := etcd.Get(t.Context(), "blockd/default/w/live/n0")
		if must(t, err); len(reply.Kvs) == 0 {
			return 0
		}
		return clientv3.LeaseID(reply.Kvs[0].Lease)
	}
	n.toEtcd.Meddle(func(way relay.Way, _ []byte) (fate relay.Fate) {
		if way == relay.Down {
			fate.Delay = 100 * time.Millisecond
		}
		return fate
	})
	_, err := etcd.Revoke(t.Context(), leaseOf())
	must(t, err)
	for i := 0; i < blocks && leaseOf() == 0 && n.Err() == nil; i++ {
		must(t, other.Delete(t.Context(), fmt.Sprint(i)))
		time.Sleep(20 * time.Millisecond)
	}
	must(t, n.Err())
	r.awaitMembers(2)
}

func TestARestoreThatLosesNoChangeStopsNobody(t *testing.T) {
	r := newRig(t, 2, replicas(2))
	running, restarted := r.nodes[0], r.nodes[1]
	running.put("a", 10)
	snapshot := r.etcd.Snapshot()
	time.Sleep(lease) // they beat
	for range 2 {
		restarted.stop()
		must(t, restarted.join())
	}
	restarted.stop()
	r.etcd.Replace(snapshot)
	r.etcd.Resume()
	must(t, restarted.join())
	r.await("a put works", func() bool { return running.Put(t.Context(), "b", nil) == nil })
	r.awaitMembers(2)
	must(t, errors.Join(running.Err(), restarted.read("a", 10)))
}
