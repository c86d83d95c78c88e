package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/journal"
)

const identityID = backend.Kept + "cluster/identity"

// An identity is what a store remembers of being a node.
type identity struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Name    string `json:"name"`
	// These two are empty until etcd has the node's record.
	Cluster   string `json:"cluster"`
	ClusterID string `json:"cluster_id"`
	memory
}

// A memory is the part of an identity that changes. The first release drops the fields that it
// does not know, so their absence is the cautious reading.
type memory struct {
	// Beats is a version that the node's beat key had after the node had seen a change.
	Beats   int64 `json:"beats"`
	Adopted bool  `json:"adopted"`

	Seen journal.Stamp `json:"seen,string,omitempty"`
	// Sessions is the highest number of a session that the node has heard of.
	Sessions uint64 `json:"sessions,omitempty"`
	// Members has the ids of the nodes, by name, for a recovery to wait for.
	Members map[string]string `json:"members,omitempty"`
	// Removed has the ids of the nodes that were removed last, for a recovery to keep out.
	Removed []string `json:"removed,omitempty"`
	// Journaled says that the node has compared all its replicas with the catalogue since it
	// has kept a journal.
	Journaled bool `json:"journaled,omitempty"`
	// Stopped says that the node has stopped with all saved, and had lost nothing unreported.
	Stopped bool `json:"stopped,omitempty"`
}

type clusterRecord struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	// Era rises with each recovery. During one, Former is the era of the entries that it found.
	Era    int `json:"era,omitempty"`
	Former int `json:"former,omitempty"`
}

// A nodeRecord lasts until the node is removed.
type nodeRecord struct {
	ID       string `json:"id"`
	Draining bool   `json:"draining,omitempty"`
	// URL is where the node was last a member. The first release leaves it out.
	URL string `json:"url,omitempty"`
}

// NameOf returns the cluster and the name under which a store has joined, or empty
// strings if it never has. Without Join, such a store does not show its replicas.
func NameOf(ctx context.Context, store *blockd.Store) (cluster, node string, err error) {
	id, err := loadIdentity(ctx, store)
	if id.Cluster == "" {
		return "", "", err
	}
	return id.Cluster, id.Name, err
}

func loadIdentity(ctx context.Context, store *blockd.Store) (id identity, err error) {
	err = store.View(backend.Inside(ctx), identityID, func(b []byte) error {
		id = decode[identity](b)
		if id.Version != formatVersion {
			return fmt.Errorf("the store joined with format %d, and this release has %d", id.Version, formatVersion)
		}
		return nil
	})
	if errors.Is(err, blockd.ErrNotFound) {
		return id, nil
	}
	return id, err
}

// saveIdentity is for the one goroutine that has the node's memory: that of Join, then
// keepAlive, and then that of Close.
func (n *Node) saveIdentity(ctx context.Context) error {
	id := n.identity
	id.memory = n.memory
	return n.store.Put(backend.Inside(ctx), identityID, encode(id), blockd.Durable(), blockd.WithLevel(blockd.DiskOnly))
}

// memorize brings the node's memory up to date, and saves it if it has changed.
func (n *Node) memorize(ctx context.Context) {
	m := &n.memory
	m.Seen, m.Journaled, m.Adopted = n.journal.Seen(), n.journaled.Load(), n.adopted.Load()
	if members := n.roster.Load().members; len(members) > 0 && n.recovering() == nil { // a recovery may not have entered all yet
		m.Members = map[string]string{}
		for _, member := range members {
			m.Members[member.Name], m.Sessions = member.id, max(m.Sessions, member.session)
		}
	}
	if !maps.Equal(m.Members, n.removalsReadFor) && n.readRemovals(ctx) == nil { // or else the next time
		n.removalsReadFor = m.Members
	}
	if reflect.DeepEqual(*m, n.saved) {
		return
	}
	if err := n.saveIdentity(ctx); err != nil {
		n.log.Warn("cannot save the node's identity", "error", err)
		return
	}
	n.saved = *m
}

// maxRemoved keeps the identity small where programs join and are removed all day.
const maxRemoved = 256

// readRemovals adds to those that the node remembers, which etcd may have forgotten.
func (n *Node) readRemovals(ctx context.Context) error {
	reply, err := n.guarded(ctx, n.etcd.get(removedKeys, clientv3.WithPrefix(), clientv3.WithLimit(maxRemoved),
		clientv3.WithSort(clientv3.SortByModRevision, clientv3.SortDescend)))
	if err != nil {
		return err
	}
	// A restore may have undone a removal, and that node may hold blocks again.
	members := slices.Collect(maps.Values(n.memory.Members))
	removed := slices.DeleteFunc(slices.Clone(n.memory.Removed), func(id string) bool { return slices.Contains(members, id) })
	for _, kv := range slices.Backward(reply.Responses[0].GetResponseRange().Kvs) {
		if id := n.etcd.keyOf(kv)[len(removedKeys):]; !slices.Contains(removed, id) {
			removed = append(removed, id)
		}
	}
	n.memory.Removed = removed[max(len(removed)-maxRemoved, 0):]
	return nil
}

// enrol gives the node its identity and its record in etcd, unless it has them.
func (n *Node) enrol(ctx context.Context) (err error) {
	id, o := &n.identity, &n.options
	if *id, err = loadIdentity(ctx, n.store); err != nil {
		return err
	}
	n.memory, n.saved = id.memory, id.memory
	n.adopted.Store(id.Adopted)
	n.journaled.Store(id.Journaled)
	n.journal.Witness(id.Seen)
	n.trusted.Store(id.Stopped && id.Journaled)
	n.memory.Stopped = false
	switch {
	case id.Cluster != "" && id.Cluster != o.Cluster:
		return excluded("its directory belongs to the cluster %q, not to %q", id.Cluster, o.Cluster)
	case id.Cluster != "" && o.Node != "" && o.Node != id.Name:
		return excluded("its directory is that of the node %q, not of %q", id.Name, o.Node)
	}
	if err := n.meetMembers(ctx); err != nil {
		return err
	}
	if id.Cluster != "" {
		return nil
	}
	return n.claimName(ctx)
}

// claimName enters a new node in etcd, and founds the cluster if it is the first.
func (n *Node) claimName(ctx context.Context) error {
	id, o, e := &n.identity, &n.options, n.etcd
	if id.ID == "" {
		if err := n.refuseOrphans(ctx); err != nil {
			return err
		}
		id.Version, id.ID = formatVersion, rand.Text()
	}
	n.journaled.Store(true) // it has no replicas
	n.trusted.Store(true)
	// The id is saved first, so that after a crash the name is not taken by a stranger.
	id.Name = cmp.Or(o.Node, id.Name, inventName(id.ID))
	if err := n.saveIdentity(ctx); err != nil {
		return err
	}
	s, err := n.readStanding(ctx)
	switch {
	case err != nil:
		return err
	case s.cluster.Version == recoveringVersion:
		return fmt.Errorf("%w, and a new node can join afterwards", errRecovering)
	case s.cluster.ID == "" && o.Recover:
		return excluded("its directory has nothing to recover, and etcd has no cluster %q: start it after the others, or without --recover", o.Cluster)
	}
	create := func(key string, value []byte) clientv3.Op { return provided(e.at(key, 0), e.put(key, value)) }
	reply, err := e.txn(ctx, nil, create(clusterKey, encode(clusterRecord{Version: formatVersion, ID: rand.Text()})),
		create(nodeKeys+id.Name, encode(nodeRecord{ID: id.ID, URL: o.Advertise})), e.get(clusterKey), e.get(nodeKeys+id.Name))
	if err != nil {
		return err
	}
	if decode[nodeRecord](found(reply, 3).Value).ID != id.ID {
		return nameTaken(id.Name)
	}
	id.Cluster, id.ClusterID = o.Cluster, decode[clusterRecord](found(reply, 2).Value).ID
	return n.saveIdentity(ctx)
}

// meetMembers keeps out a node that could talk to etcd and not to the others: it would
// pass for healthy, and might lead repair. Members that do not answer prove nothing.
func (n *Node) meetMembers(ctx context.Context) error {
	const sample = 8
	reply, err := n.etcd.txn(ctx, nil, n.etcd.get(watchedKeys, clientv3.WithPrefix()), n.etcd.get(clusterKey))
	if err != nil {
		return err
	}
	// Proofs name the cluster, so a node of another cluster would only be refused here.
	// checkStanding turns it away later, and says why.
	if there := decode[clusterRecord](found(reply, 1).Value).ID; n.identity.Cluster == "" {
		n.identity.ClusterID = there
	} else if there != n.identity.ClusterID {
		return nil
	}
	members := slices.DeleteFunc(newRoster(0, 0, n.watchedIn(reply)).members, func(m Member) bool {
		return !m.Live || m.id == n.identity.ID || m.URL == n.options.Advertise
	})
	members = members[:min(len(members), sample)]
	var probes sync.WaitGroup
	defer probes.Wait()                    // they read the identity, which the caller goes on to write
	ctx, cancel := context.WithCancel(ctx) // the first answer ends the other probes
	defer cancel()
	answers := make(chan error, len(members))
	for _, m := range members {
		probes.Go(func() {
			err := n.probe(ctx, m.id, m.URL)
			if err != nil {
				err = fmt.Errorf("node %s: %w", m.Name, err)
			}
			answers <- err
		})
	}
	var refusal error
	for range members {
		err := <-answers
		if err == nil {
			return nil
		}
		_, distrusted := errors.AsType[*tls.CertificateVerificationError](err)
		if distrusted || errors.Is(err, blockd.ErrDenied) {
			refusal = excluded("%v", err)
		}
	}
	return refusal
}

func nameTaken(name string) error {
	return excluded("another directory has the name %q; if that one is gone for good, remove the node first", name)
}

// refuseOrphans keeps a store that has lost its identity from taking all its
// replicas for garbage, as they might be another cluster's.
func (n *Node) refuseOrphans(ctx context.Context) error {
	for _, err := range n.store.List(backend.Inside(ctx), backend.Replica) {
		return cmp.Or(err, excluded("its directory has replicas, but has lost the record of whose they are"))
	}
	return nil
}
