package cluster_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/blockapi"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/certtest"
	"github.com/blockd/blockd/internal/testkit/conformance"
	"github.com/blockd/blockd/internal/testkit/etcdtest"
	"github.com/blockd/blockd/internal/testkit/relay"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/cluster"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// away writes through one node and reads through another.
type away struct {
	blockapi.Store
	reader *cluster.Node
}

func (a away) Get(ctx context.Context, id string, options ...blockd.ReadOption) (*blockd.Block, error) {
	return a.reader.Get(ctx, id, options...)
}

func (a away) View(ctx context.Context, id string, fn func([]byte) error, options ...blockd.ReadOption) error {
	return a.reader.View(ctx, id, fn, options...)
}

func (a away) Close() error { return errors.Join(a.Store.Close(), a.reader.Close()) }

func TestConformance(t *testing.T) {
	etcd, clusters := etcdtest.Start(t), 0
	for name, open := range map[string]func(*rig) blockapi.Store{
		"node":  func(r *rig) blockapi.Store { return r.nodes[0] },
		"other": func(r *rig) blockapi.Store { return away{r.nodes[0], r.nodes[1].Node} },
		"client": func(r *rig) blockapi.Store {
			c, err := client.Dial(r.t.Context(), r.nodes[0].URL(), client.Options{})
			must(r.t, err)
			r.t.Cleanup(func() { c.Close() })
			return c
		},
	} {
		t.Run(name, func(t *testing.T) {
			conformance.Run(t, func(t *testing.T, options blockd.Options) blockapi.Store {
				clusters++
				return open(newRig(t, 3, func(r *rig) {
					r.etcd, r.store = etcd, options
					r.options = cluster.Options{Cluster: fmt.Sprint(clusters), Replicas: 2, Logger: slog.New(slog.DiscardHandler)}
				}))
			})
		})
	}
}

func TestAPutHasItsReplicasOrChangesNothing(t *testing.T) {
	r := newRig(t, 4, replicas(3), func(r *rig) { r.options.Lease = time.Minute })
	n := r.nodes[0]
	r.nodes[1].kill() // it stays a member, so it is tried
	for i := range 20 {
		n.put("a", i)
	}
	if got := n.holders("a"); !slices.Equal(got, []string{"n0", "n2", "n3"}) {
		t.Errorf("held by %q", got)
	}
	for count, want := range map[int]string{4: "3 of 4 replicas", 5: "4 of the 5 needed"} {
		if err := n.Put(t.Context(), "a", nil, blockd.WithReplicas(count)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%d replicas: %v", count, err)
		}
	}
	must(t, errors.Join(r.nodes[2].read("a", 19), n.AwaitDeletes(t.Context())))
	if held := r.held(); held != 3 {
		t.Errorf("%d replicas are left", held)
	}
}

func TestAStreamGoesOnWhenANodeFailsMidway(t *testing.T) {
	r := newRig(t, 3, replicas(2))
	data := content("a", 6<<20)
	w, err := r.nodes[0].Create(t.Context(), "a")
	must(t, err)
	_, err = w.Write(data[:3<<20])
	must(t, err)
	r.await("a peer is receiving", func() bool { return r.nodes[1].front.Bytes(relay.Up)+r.nodes[2].front.Bytes(relay.Up) > 2<<20 })
	victim := slices.MaxFunc(r.nodes[1:], func(a, b *node) int { return int(a.front.Bytes(relay.Up) - b.front.Bytes(relay.Up)) })
	victim.kill()
	_, err = w.Write(data[3<<20:])
	must(t, errors.Join(err, w.Commit()))
	survivor := r.without([]string{"n0", victim.name})
	if must(t, survivor.read("a", 6<<20)); survivor.held() != 1 {
		t.Errorf("held by %q", survivor.holders("a"))
	}
}

func TestReplacingAndSyncingReachEveryDisk(t *testing.T) {
	r := newRig(t, 3, replicas(3))
	unsaved := func() (n int) {
		for _, node := range r.nodes {
			n += int(min(node.store.Stats().Unsaved/10_000, 1))
		}
		return n
	}
	if r.nodes[0].put("a", 10_000); unsaved() != 3 {
		t.Error("a first put was written at once")
	}
	if must(t, r.nodes[1].Sync(t.Context())); unsaved() != 0 {
		t.Error("a node was not synced")
	}
	if r.nodes[0].put("a", 20_000); unsaved() != 0 {
		t.Error("a durable version gave way to one that is not")
	}
}

func TestReplicateRaisesAndTrims(t *testing.T) {
	r := newRig(t, 3)
	r.nodes[0].put("a", 100_000)
	for _, count := range []int{3, 1, 2} {
		must(t, errors.Join(r.nodes[1].Replicate(t.Context(), "a", count), r.nodes[2].read("a", 100_000)))
		if holders := r.nodes[0].holders("a"); len(holders) != count || r.held() != count {
			t.Errorf("want %d: %q, and %d replicas", count, holders, r.held())
		}
	}
	wantError(t, r.nodes[0].Replicate(t.Context(), "b", 2), blockd.ErrNotFound)
	wantError(t, r.nodes[0].Replicate(t.Context(), "a", 4), blockd.ErrUnavailable)
}

func TestADamagedReplicaIsPassedOverAndReplaced(t *testing.T) {
	const size = 3 << 20
	for _, way := range []string{"holder", "other", "client"} {
		t.Run(way, func(t *testing.T) {
			r := newRig(t, 3, replicas(2))
			n := r.nodes[0]
			n.put("a", size, blockd.WithLevel(blockd.DiskOnly), blockd.Durable())
			blocktest.Flip(t, n.dir, content("a", size), size-100)
			r.await("the damage is met", func() bool {
				switch way {
				case "holder":
					must(t, n.read("a", size))
				case "other":
					must(t, r.without(n.holders("a")).read("a", size))
				default:
					must(t, viewThrough(t, n, "a", size))
				}
				return n.store.Stats().Damaged == 1
			})
			r.await("there are two again", func() bool { return len(n.holders("a")) == 2 && r.held() == 2 })
			for _, n := range r.nodes {
				must(t, n.read("a", size, blockd.Verify()))
			}
		})
	}
}

func viewThrough(t *testing.T, n *node, id string, size int) error {
	c, err := client.Dial(t.Context(), n.URL(), client.Options{RetryTime: 100 * time.Millisecond})
	must(t, err)
	defer c.Close()
	return c.View(t.Context(), id, func(b []byte) error {
		if !bytes.Equal(b, content(id, size)) {
			return errors.New("the wrong bytes")
		}
		return nil
	})
}

func TestAClientFetchesLargeBlocksFromAHolderIfItCan(t *testing.T) {
	const size = 4 << 20
	r := newRig(t, 2)
	holder, other := r.nodes[0], r.nodes[1]
	holder.put("a", size)
	if must(t, viewThrough(t, other, "a", size)); other.front.Bytes(relay.Down) > size/10 {
		t.Error("the block went through the node that was asked")
	}
	holder.front.Aim("") // the nodes' connection lives on, and the client cannot make one
	if must(t, viewThrough(t, other, "a", size)); other.front.Bytes(relay.Down) < size {
		t.Error("the block came from nowhere")
	}
}

func TestAReadMovesOnWhenItsHolderDies(t *testing.T) {
	const size = 8 << 20
	r := newRig(t, 3, replicas(2))
	r.nodes[0].put("a", size)
	holders := r.nodes[0].holders("a")
	block, err := r.without(holders).Get(t.Context(), "a")
	must(t, err)
	defer block.Close()
	got := make([]byte, block.Size())
	_, err = io.ReadFull(block, got[:size/2])
	must(t, err)
	r.named(slices.MaxFunc(holders, func(a, b string) int {
		return int(r.named(a).front.Bytes(relay.Down) - r.named(b).front.Bytes(relay.Down))
	})).kill()
	_, err = io.ReadFull(block, got[size/2:])
	if must(t, err); !bytes.Equal(got, content("a", size)) {
		t.Error("the wrong bytes")
	}
}

func TestStaleLocationsCostLittleTime(t *testing.T) {
	const holders = 50
	r := newRig(t, holders, func(r *rig) {
		r.etcd = etcdtest.Start(t) // so that it runs alone: beside others, so many nodes wait for the processor
		r.store.Memory, r.store.Disk, r.options.Lease, r.options.Logger = 1<<20, 4<<20, 6*time.Second, slog.New(slog.DiscardHandler)
	})
	r.nodes[0].put("a", 1000, blockd.WithReplicas(holders))
	reader := r.add()
	must(t, reader.join())
	must(t, reader.SetDraining(t.Context(), reader.name, true)) // so that repair leaves it out
	for i, n := range r.nodes[1:holders] {
		if n.front.Hold(i%2 == 0); i%2 == 1 { // silent, or refusing
			n.front.Aim("")
		}
	}
	start := time.Now()
	if must(t, reader.read("a", 1000)); time.Since(start) > 2*time.Second {
		t.Errorf("it took %v", time.Since(start))
	}
	for _, n := range r.nodes[:holders] {
		n.isolate(true)
	}
	err := reader.read("a", 1000)
	wantError(t, err, blockd.ErrUnavailable)
	r.await("they have left", func() bool { return len(reader.Peers()) == 0 })
	start = time.Now()
	if wantError(t, reader.read("a", 1000), blockd.ErrNotFound); time.Since(start) > time.Second {
		t.Errorf("the miss took %v", time.Since(start))
	}
	for _, n := range r.nodes {
		n.isolate(false)
	}
}

func TestOnlyAStaleReadWorksWhileEtcdIsDown(t *testing.T) {
	r := newRig(t, 2)
	n := r.nodes[1]
	r.nodes[0].put("a", 1000)
	must(t, n.read("a", 1000))
	r.etcd.Stop()
	start := time.Now()
	must(t, n.read("a", 1000, blockd.Stale()))
	blocktest.InParallel(t, 3, func(i int) error {
		err := []func() error{
			func() error { return n.read("a", 1000) },
			func() error { return n.Put(t.Context(), "b", nil) },
			func() error { return n.Delete(t.Context(), "b") },
		}[i]()
		if !errors.Is(err, blockd.ErrUnavailable) || errors.Is(err, blockd.ErrNotFound) || time.Since(start) > 8*time.Second {
			return fmt.Errorf("call %d, after %v: %w", i, time.Since(start), err)
		}
		return nil
	})
	r.etcd.Resume()
	r.await("puts work again", func() bool { return n.Put(t.Context(), "b", nil) == nil })
}

func TestListingsInLineFailTogetherWhileEtcdIsDown(t *testing.T) {
	r := newRig(t, 1)
	n := r.nodes[0]
	n.put("a", 1000)
	list := func() error {
		for _, err := range n.List(t.Context(), "") {
			return err
		}
		return errors.New("the listing is empty")
	}
	r.etcd.Stop()
	start := time.Now()
	blocktest.InParallel(t, 40, func(int) error {
		if err := list(); !errors.Is(err, blockd.ErrUnavailable) || time.Since(start) > 8*time.Second {
			return fmt.Errorf("after %v: %w", time.Since(start), err)
		}
		return nil
	})
	r.etcd.Resume()
	r.await("listings work again", func() bool { return list() == nil })
}

func TestNodesProveThemselvesOverTLS(t *testing.T) {
	authority := certtest.New()
	r := newRig(t, 2, replicas(2), func(r *rig) {
		r.options.Secret, r.options.Server.TLS, r.options.PeerTLS = []byte("the secret"), authority.Config("node"), authority.Config("")
	})
	r.nodes[0].put("a", 1000)
	stranger := r.add()
	must(t, stranger.store.Put(t.Context(), "own", nil))
	for want, change := range map[string]func(*cluster.Options){
		"another cluster secret": func(o *cluster.Options) { o.Secret = []byte("a guess") },
		"certificate":            func(o *cluster.Options) { o.PeerTLS = certtest.New().Config("") },
	} {
		if err := stranger.join(change); !errors.Is(err, cluster.ErrExcluded) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v", err)
		}
	}
	if name, _, err := cluster.NameOf(t.Context(), stranger.store); name != "" || err != nil || stranger.store.Stats().Blocks != 1 {
		t.Errorf("the store has joined %q, or: %v", name, err)
	}
}

// Such a block takes several requests, and each is read through the node's own handle.
func TestAClientStreamsThroughAnyNode(t *testing.T) {
	r := newRig(t, 3, replicas(2), func(r *rig) { r.store.Key = make([]byte, blockd.KeySize) })
	for _, size := range []int{300 << 10, 900 << 10, 3 << 20} {
		r.nodes[0].put("a", size, blockd.WithLevel(blockd.DiskOnly))
		for _, n := range r.nodes {
			c, err := client.Dial(t.Context(), n.URL(), client.Options{})
			must(t, err)
			defer c.Close()
			block, err := c.Get(t.Context(), "a")
			must(t, err)
			if got, err := io.ReadAll(block); err != nil || !bytes.Equal(got, content("a", size)) {
				t.Errorf("%d bytes through %s: %v", size, n.name, err)
			}
		}
	}
}

func TestTheSecretIsNeverSent(t *testing.T) {
	secret := []byte("the secret")
	r := newRig(t, 2, replicas(2), func(r *rig) { r.options.Secret = secret })
	r.nodes[1].front.Meddle(func(_ relay.Way, p []byte) relay.Fate {
		if bytes.Contains(p, secret) {
			t.Error("it was")
		}
		return relay.Fate{}
	})
	r.nodes[0].put("a", 1000)
}
