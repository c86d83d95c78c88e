package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd/internal/wake"
)

// A Member is a node as the others see it.
type Member struct {
	Name string `json:"name"`
	// Live says that it has a lease. Without one, URL, Zone, Lasting and Usage are empty.
	Live     bool   `json:"live"`
	Draining bool   `json:"draining"`
	URL      string `json:"url"`
	Zone     string `json:"zone"`
	Lasting  bool   `json:"lasting"`
	Usage
	// Away says that it has stopped cleanly, and that its grace period has not run out.
	Away bool `json:"away"`

	number         int64
	id             string
	address        string // where it was last a member, if that is known
	session, floor uint64
	work           work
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
	timeline int64 // revisions compare only within one
	revision int64
	keys     map[string]*mvccpb.KeyValue
	members  []Member // by name
	byNumber map[int64]*Member
	leader   *Member
	mixed    bool    // a live member is of the first release, and keeps no journal
	fullness float64 // of the nodes that share the load, together
	sessions uint64  // how many had begun; zero in a roster that came from the watch
}

func newRoster(timeline, revision int64, keys map[string]*mvccpb.KeyValue) *roster {
	r := &roster{timeline: timeline, revision: revision, keys: keys, byNumber: map[int64]*Member{}, leader: new(Member)}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		name, ok := strings.CutPrefix(key, nodeKeys)
		if !ok {
			continue
		}
		node := decode[nodeRecord](keys[key].Value)
		m := Member{Name: name, Draining: node.Draining, number: keys[key].CreateRevision, id: node.ID, address: node.URL}
		if kv := keys[liveKeys+name]; kv != nil {
			live := decode[liveRecord](kv.Value)
			m.Live, m.URL, m.Zone, m.Lasting, m.Usage = true, live.URL, live.Zone, live.Lasting, live.Usage
			m.address, m.session, m.floor, m.work = live.URL, live.Session, live.Floor, live.work
		} else {
			m.Away = keys[awayKeys+name] != nil
		}
		r.members = append(r.members, m)
	}
	for i := range r.members {
		m := &r.members[i]
		r.byNumber[m.number] = m
		r.mixed = r.mixed || m.Live && !m.work.Journals
		if m.Live && (!r.leader.Live || m.session < r.leader.session) {
			r.leader = m
		}
	}
	r.fullness = fullnessOf(r.members)
	return r
}

func (r *roster) follows(old *roster) bool {
	return cmp.Or(cmp.Compare(r.timeline, old.timeline), cmp.Compare(r.revision, old.revision)) > 0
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

// down returns those that have none.
func (r *roster) down(numbers []int64) (members []Member) {
	for _, number := range numbers {
		if m := r.byNumber[number]; m != nil && !m.Live {
			members = append(members, *m)
		}
	}
	return members
}

func (r *roster) revisionOf(key string) int64 { return r.keys[key].GetModRevision() }

func (n *Node) leads() bool { return n.roster.Load().leader.Name == n.identity.Name }

// refreshRoster reads the roster, for a caller that cannot trust the watch to be up to date.
func (n *Node) refreshRoster(ctx context.Context) (*roster, error) {
	return n.readRoster(ctx, n.guarded)
}

func (n *Node) readRoster(ctx context.Context, through transactor) (*roster, error) {
	timeline := n.timeline.Load()
	reply, err := through(ctx, n.etcd.get(watchedKeys, clientv3.WithPrefix()), n.etcd.get(sessionsKey))
	if err != nil {
		return nil, err
	}
	r := newRoster(timeline, reply.Header.Revision, n.watchedIn(reply))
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
	for r.follows(old) && !n.roster.CompareAndSwap(old, r) {
		old = n.roster.Load()
	}
	same := func(a, b Member) bool {
		return a.number == b.number && a.session == b.session && a.Draining == b.Draining && a.Away == b.Away && a.address == b.address
	}
	if !r.follows(old) || slices.EqualFunc(old.members, r.members, same) && old.revisionOf(repairKey) == r.revisionOf(repairKey) {
		return
	}
	for _, m := range old.members {
		now := r.byNumber[m.number]
		if m.Live && (now == nil || now.session != m.session && !now.Away) { // it may have had notes to send
			n.missed.Add(1)
		}
		switch {
		case !m.Live || now != nil && now.Live:
		case n.isSelf(m):
			n.sessionBell.Ring()
		case now != nil && now.Away:
			n.options.Logger.Info("a node has stopped", "node", m.Name)
		default:
			n.options.Logger.Warn("a node has left", "node", m.Name)
		}
	}
	n.peers.forgetAllBut(r)
	n.shifts.Add(1)
	n.repairBell.Ring()
	n.censusBell.Ring()
}

func (n *Node) keepWatching() {
	for {
		if r, err := n.refreshRoster(n.life); err == nil { // keepAlive tells of an etcd that is down
			n.follow(r)
		}
		if !wake.Sleep(n.life, time.Second/4) {
			return
		}
	}
}

// follow publishes each change after r. It returns when the watch breaks, and when that may
// have fallen silent, as it does on a member that is cut off or an etcd that has gone back.
func (n *Node) follow(r *roster) {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(n.life))
	var lookout sync.WaitGroup
	defer lookout.Wait()
	defer cancel()
	e, member, timeline := n.etcd, n.etcd.current.Load(), r.timeline
	client := e.members[member].client()
	if client == nil {
		return
	}
	lookout.Go(func() {
		defer cancel()
		for tick := time.Tick(time.Second / 4); ctx.Err() == nil && e.current.Load() == member && n.timeline.Load() == timeline; {
			select {
			case <-tick:
			case <-ctx.Done():
			}
		}
	})
	for changes := range client.Watch(ctx, e.prefix+watchedKeys, clientv3.WithPrefix(), clientv3.WithRev(r.revision+1)) {
		if changes.Err() != nil {
			return
		}
		keys, revision := maps.Clone(r.keys), r.revision
		for _, event := range changes.Events {
			revision = event.Kv.ModRevision
			if key := e.keyOf(event.Kv); event.Type == clientv3.EventTypeDelete {
				delete(keys, key)
			} else {
				keys[key] = event.Kv
			}
		}
		r = newRoster(timeline, revision, keys)
		n.publish(r)
	}
}
