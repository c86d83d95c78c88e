package cluster_test

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/etcdtest"
	"github.com/blockd/blockd/internal/testkit/relay"
	"github.com/blockd/blockd/net/cluster"
)

var must, wantError = blocktest.Must, blocktest.WantError

const lease = 2 * time.Second

// A rig is a cluster in one process, whose nodes can each be cut off from etcd and
// from their callers.
type rig struct {
	t       *testing.T
	etcd    *etcdtest.Etcd
	others  []*etcdtest.Etcd // more members of that etcd
	store   blockd.Options
	options cluster.Options
	nodes   []*node
}

type node struct {
	*cluster.Node
	rig           *rig
	name, dir     string
	store         *blockd.Store
	front, toEtcd *relay.Relay
}

func newRig(t *testing.T, nodes int, setup ...func(*rig)) *rig {
	r := &rig{t: t, store: blockd.Options{Memory: 32 << 20}, options: cluster.Options{Lease: lease}}
	for _, change := range setup {
		change(r)
	}
	if r.etcd == nil {
		t.Parallel()
		r.etcd = etcdtest.Start(t)
	}
	for range nodes {
		must(t, r.add().join())
	}
	r.awaitMembers(nodes)
	return r
}

func withEtcd(o etcdtest.Options) func(*rig) {
	return func(r *rig) {
		r.t.Parallel()
		members := etcdtest.StartWith(r.t, o)
		r.etcd, r.others = members[0], members[1:]
	}
}

func replicas(n int) func(*rig) { return func(r *rig) { r.options.Replicas = n } }

// add opens the store of a node that has yet to join.
func (r *rig) add() *node {
	n := &node{rig: r, name: fmt.Sprint("n", len(r.nodes)), dir: r.t.TempDir(), front: relay.Start(r.t, ""), toEtcd: relay.Start(r.t, r.etcd.Addr)}
	n.store, r.nodes = blocktest.Open(r.t, n.dir, r.store), append(r.nodes, n)
	return n
}

func (n *node) join(changes ...func(*cluster.Options)) error {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(n.rig.t, err)
	n.front.Aim(l.Addr().String())
	o := n.rig.options
	o.Etcd, o.Node, o.Listener, o.Advertise = []string{n.toEtcd.Addr}, n.name, l, n.front.Addr
	for _, member := range n.rig.others {
		o.Etcd = append(o.Etcd, member.URL)
	}
	o.Logger = cmp.Or(o.Logger, slog.New(slog.NewTextHandler(n.rig.t.Output(), nil)).With("at", n.name))
	o.Server.ShutdownTimeout = 100 * time.Millisecond
	for _, change := range changes {
		change(&o)
	}
	joined, err := cluster.Join(n.rig.t.Context(), n.store, o)
	if err == nil {
		n.Node = joined
		n.rig.t.Cleanup(func() { joined.Close() })
	}
	return err
}

// isolate makes a node silent, or lets it be heard again.
func (n *node) isolate(on bool) {
	n.front.Hold(on)
	n.toEtcd.Hold(on)
}

// kill stops a node without a word to the others, and reopens its store.
func (n *node) kill() {
	n.toEtcd.Aim("")
	n.toEtcd.Cut()
	n.front.Aim("")
	n.front.Cut()
	must(n.rig.t, n.Close())
	n.toEtcd.Aim(n.rig.etcd.Addr)
	must(n.rig.t, n.store.Close())
	n.store = blocktest.Open(n.rig.t, n.dir, n.rig.store)
}

// stop stops a node cleanly, and reopens its store.
func (n *node) stop() {
	must(n.rig.t, n.Close())
	must(n.rig.t, n.store.Close())
	n.store = blocktest.Open(n.rig.t, n.dir, n.rig.store)
}

func (n *node) held() int { return int(backend.Of(n.store).Replicas.Load()) }

func (r *rig) held() (total int) {
	for _, n := range r.nodes {
		total += n.held()
	}
	return total
}

func (r *rig) await(what string, holds func() bool) {
	r.t.Helper()
	blocktest.Eventually(r.t, what, holds)
}

// awaitMembers waits until all nodes that run see so many members.
func (r *rig) awaitMembers(count int) {
	r.t.Helper()
	r.await("the members are known", func() bool {
		return !slices.ContainsFunc(r.nodes, func(n *node) bool { return n.Node != nil && n.Err() == nil && len(n.Peers()) != count-1 })
	})
}

// content is what a test's block holds.
func content(id string, size int) []byte {
	return append([]byte(id), blocktest.Data(uint64(len(id)+size), size)...)
}

func (n *node) put(id string, size int, options ...blockd.PutOption) {
	n.rig.t.Helper()
	must(n.rig.t, n.Put(n.rig.t.Context(), id, content(id, size), options...))
}

func (n *node) read(id string, size int, options ...blockd.ReadOption) error {
	block, err := n.Get(n.rig.t.Context(), id, options...)
	if err != nil {
		return err
	}
	defer block.Close()
	var got bytes.Buffer
	if _, err = io.Copy(&got, block); err == nil && !bytes.Equal(got.Bytes(), content(id, size)) {
		return fmt.Errorf("%s has the wrong bytes", id)
	}
	return err
}

func (n *node) holders(id string) []string {
	n.rig.t.Helper()
	infos, err := n.Locate(n.rig.t.Context(), id)
	must(n.rig.t, err)
	return infos[0].Nodes
}

func (r *rig) named(name string) *node {
	return r.nodes[slices.IndexFunc(r.nodes, func(n *node) bool { return n.name == name })]
}

// without returns a node that is none of these.
func (r *rig) without(names []string) *node {
	return r.nodes[slices.IndexFunc(r.nodes, func(n *node) bool { return !slices.Contains(names, n.name) })]
}
