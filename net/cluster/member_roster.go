package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// A Member is a node as the others see it.
type Member struct {
	Name string `json:"name"`
	// Live says that it has a lease. Without one, the fields below Draining are empty.
	Live     bool   `json:"live"`
	Draining bool   `json:"draining"`
	URL      string `json:"url"`
	Zone     string `json:"zone"`
	Lasting  bool   `json:"lasting"`
	Usage

	number         int64
	id             string
	session, floor uint64
}

// Usage is what a node last said of its store, at most a quarter of a lease ago.
// Sizes are in bytes.
type Usage struct {
	Replicas    int64 `json:"replicas"`
	MemoryUsed  int64 `json:"memory_used"`
	MemoryLimit int64 `json:"memory_limit"`
	DiskUsed    int64 `json:"disk_used"`
	// DiskFree is what both its limit and its filesystems leave.
	DiskFree int64 `json:"disk_free"`
}

func (m *Member) accepts() bool { return m.Live && !m.Draining }

// A roster is the watched keys at one revision. It never changes.
type roster struct {
	revision int64
	keys     map[string]*mvccpb.KeyValue
	members  []Member // by name
	byNumber map[int64]*Member
	leader   string
	sessions uint64 // how many had begun; zero in a roster that came from the watch
}

func newRoster(revision int64, keys map[string]*mvccpb.KeyValue) *roster {
	r := &roster{revision: revision, keys: keys, byNumber: map[int64]*Member{}}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		name, ok := strings.CutPrefix(key, nodeKeys)
		if !ok {
			continue
		}
		node := decode[nodeRecord](keys[key].Value)
		m := Member{Name: name, Draining: node.Draining, number: keys[key].CreateRevision, id: node.ID}
		if kv := keys[liveKeys+name]; kv != nil {
			live := decode[liveRecord](kv.Value)
			m.Live, m.URL, m.Zone, m.Lasting, m.Usage = true, live.URL, live.Zone, live.Lasting, live.Usage
			m.session, m.floor = live.Session, live.Floor
		}
		r.members = append(r.members, m)
	}
	var oldest uint64
	for i := range r.members {
		m := &r.members[i]
		r.byNumber[m.number] = m
		if m.Live && (oldest == 0 || m.session < oldest) {
			r.leader, oldest = m.Name, m.session
		}
	}
	return r
}

func (r *roster) named(name string) *Member {
	if i, ok := slices.BinarySearchFunc(r.members, name, func(m Member, name string) int { return cmp.Compare(m.Name, name) }); ok {
		return &r.members[i]
	}
	return nil
}

// live returns the nodes with these numbers that have a lease.
func (r *roster) live(numbers []int64) (members []Member) {
	for _, number := range numbers {
		if m := r.byNumber[number]; m != nil && m.Live {
			members = append(members, *m)
		}
	}
	return members
}

func (r *roster) revisionOf(key string) int64 { return r.keys[key].GetModRevision() }

func (n *Node) leads() bool { return n.roster.Load().leader == n.identity.Name }

// refreshRoster reads the roster, for a caller that cannot trust the watch to be up to date.
func (n *Node) refreshRoster(ctx context.Context) (*roster, error) {
	reply, err := n.guarded(ctx, n.etcd.get(watchedKeys, clientv3.WithPrefix()), n.etcd.get(sessionsKey))
	if err != nil {
		return nil, err
	}
	r := newRoster(reply.Header.Revision, n.watchedIn(reply))
	r.sessions = uint64(found(reply, 1).Version)
	n.publish(r)
	return r, nil
}

// watchedIn returns the keys that a transaction read first.
func (n *Node) watchedIn(reply *clientv3.TxnResponse) map[string]*mvccpb.KeyValue {
	keys := map[string]*mvccpb.KeyValue{}
	for _, kv := range reply.Responses[0].GetResponseRange().Kvs {
		keys[n.etcd.keyOf(kv)] = kv
	}
	return keys
}

// publish makes r the roster, unless there is a later one.
func (n *Node) publish(r *roster) {
	old := n.roster.Load()
	for ; old == nil || old.revision < r.revision; old = n.roster.Load() {
		if n.roster.CompareAndSwap(old, r) {
			break
		}
	}
	if old == nil || old.revision >= r.revision {
		return
	}
	same := func(a, b Member) bool {
		return a.number == b.number && a.session == b.session && a.Draining == b.Draining
	}
	if slices.EqualFunc(old.members, r.members, same) && old.revisionOf(repairKey) == r.revisionOf(repairKey) {
		return
	}
	for _, m := range old.members {
		if now := r.byNumber[m.number]; m.Live && (now == nil || !now.Live) {
			n.options.Logger.Warn("a node has left", "node", m.Name)
		}
	}
	n.peers.forgetAllBut(r)
	n.repairBell.Ring()
}

func (n *Node) keepWatching(r *roster) {
	for {
		if r != nil {
			n.follow(r)
		}
		if !n.pause(time.Second/2, nil) {
			return
		}
		r, _ = n.refreshRoster(n.life) // keepAlive tells of an etcd that is down
	}
}

// follow publishes each change after r, and returns when the watch breaks.
func (n *Node) follow(r *roster) {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(n.life))
	defer cancel()
	for changes := range n.etcd.client.Watch(ctx, n.etcd.prefix+watchedKeys, clientv3.WithPrefix(), clientv3.WithRev(r.revision+1)) {
		if changes.Err() != nil {
			return
		}
		keys, revision := maps.Clone(r.keys), r.revision
		for _, event := range changes.Events {
			revision = event.Kv.ModRevision
			if key := n.etcd.keyOf(event.Kv); event.Type == clientv3.EventTypeDelete {
				delete(keys, key)
			} else {
				keys[key] = event.Kv
			}
		}
		r = newRoster(revision, keys)
		n.publish(r)
	}
}
