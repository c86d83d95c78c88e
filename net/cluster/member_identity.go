package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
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
	// Beats is a version that the node's beat key has had. The node raises it
	// whenever its blocks have changed, so an etcd with a lower one has gone back.
	Beats   int64 `json:"beats"`
	Adopted bool  `json:"adopted"`
}

type clusterRecord struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
}

// A nodeRecord lasts until the node is removed.
type nodeRecord struct {
	ID       string `json:"id"`
	Draining bool   `json:"draining,omitempty"`
}

func excluded(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrExcluded, fmt.Sprintf(format, args...))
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

// saveIdentity must not run concurrently with itself.
func (n *Node) saveIdentity(ctx context.Context) error {
	id := n.identity
	id.Beats, id.Adopted = n.beats.Load(), n.adopted.Load()
	return n.store.Put(backend.Inside(ctx), identityID, encode(id), blockd.Durable())
}

// enrol gives the node its identity and its record in etcd, unless it has them.
func (n *Node) enrol(ctx context.Context) (err error) {
	id, o := &n.identity, &n.options
	if *id, err = loadIdentity(ctx, n.store); err != nil {
		return err
	}
	n.beats.Store(id.Beats)
	n.adopted.Store(id.Adopted)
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
	// The id is saved first, so that after a crash the name is not taken by a stranger.
	id.Name = cmp.Or(o.Node, id.Name, inventName(id.ID))
	if err := n.saveIdentity(ctx); err != nil {
		return err
	}
	create := func(key string, value []byte) clientv3.Op {
		return clientv3.OpTxn([]clientv3.Cmp{e.at(key, 0)}, []clientv3.Op{e.put(key, value)}, nil)
	}
	reply, err := e.txn(ctx, nil, create(clusterKey, encode(clusterRecord{formatVersion, rand.Text()})),
		create(nodeKeys+id.Name, encode(nodeRecord{ID: id.ID})), e.get(clusterKey), e.get(nodeKeys+id.Name))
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
	members := slices.DeleteFunc(newRoster(0, n.watchedIn(reply)).members, func(m Member) bool {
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

// remembered is the condition that etcd has not gone back.
func (n *Node) remembered() clientv3.Cmp {
	return clientv3.Compare(clientv3.Version(n.etcd.prefix+beatKeys+n.identity.Name), ">", n.beats.Load()-1)
}

// checkStanding compares what etcd has with what the node remembers.
func (n *Node) checkStanding(cluster clusterRecord, node nodeRecord, beats int64) error {
	switch id := &n.identity; {
	case cluster.ID == "":
		return excluded("etcd has no cluster %q: it was wiped, or is not the one that the node joined", id.Cluster)
	case cluster.ID != id.ClusterID:
		return excluded("its directory belongs to another cluster named %q, or etcd was wiped since it joined", id.Cluster)
	case cluster.Version != formatVersion:
		return excluded("the cluster has format %d, and this release has %d", cluster.Version, formatVersion)
	case node.ID == "":
		return excluded("the node %q is not in etcd: it was removed, unless etcd was rolled back; to join as a new node, empty its directory", id.Name)
	case node.ID != id.ID:
		return nameTaken(id.Name)
	case beats < n.beats.Load():
		return excluded("etcd was rolled back: it has not heard of this node's latest blocks")
	}
	return nil
}
