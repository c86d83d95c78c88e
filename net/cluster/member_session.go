package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd"
)

// A session is one stretch of membership, which ends with its lease.
type session struct {
	number uint64
	lease  clientv3.LeaseID
	fence  atomic.Int64 // the revision of the node's fence key
}

// A liveRecord is a member's leased key.
type liveRecord struct {
	Session uint64 `json:"session"`
	// Floor is the generation below which the session's puts have all ended.
	Floor   uint64 `json:"floor,string"`
	URL     string `json:"url"`
	Zone    string `json:"zone,omitempty"`
	Lasting bool   `json:"lasting,omitempty"`
	Usage
}

func (n *Node) describe(s *session, floor uint64) liveRecord {
	o := &n.options
	return liveRecord{s.number, floor, o.Advertise, o.Zone, o.Lasting, n.usage()}
}

// register starts a session, and ends any that the node had.
func (n *Node) register(ctx context.Context) error {
	e, name := n.etcd, n.identity.Name
	for {
		reply, err := e.txn(ctx, nil, e.get(clusterKey), e.get(nodeKeys+name), e.get(beatKeys+name), e.get(liveKeys+name), e.get(sessionsKey))
		if err != nil {
			return err
		}
		node, live, sessions := found(reply, 1), found(reply, 3), found(reply, 4)
		if err := n.checkStanding(decode[clusterRecord](found(reply, 0).Value), decode[nodeRecord](node.Value), found(reply, 2).Version); err != nil {
			return err
		}
		other := decode[liveRecord](live.Value)
		if n.isTwin(ctx, other) {
			return excluded("a copy of its directory is running as %q at %s", name, other.URL)
		}
		bounded, cancel := context.WithTimeout(ctx, etcdTimeout)
		lease, err := e.client.Grant(bounded, int64(n.options.Lease/time.Second))
		cancel()
		if err != nil {
			return unavailable(err)
		}
		s := &session{number: uint64(sessions.Version) + 1, lease: lease.ID}
		reply, err = e.txn(ctx, []clientv3.Cmp{e.at(sessionsKey, sessions.ModRevision), e.at(nodeKeys+name, node.ModRevision)},
			e.put(sessionsKey, nil), e.put(beatKeys+name, nil), e.put(fenceKeys+name, nil, clientv3.WithLease(s.lease)),
			e.put(liveKeys+name, encode(n.describe(s, s.number<<countBits)), clientv3.WithLease(s.lease)))
		if err != nil {
			return err
		}
		if !reply.Succeeded { // another session began, or the node's record changed
			continue
		}
		s.fence.Store(reply.Header.Revision)
		n.beats.Add(1)
		n.number.Store(node.CreateRevision)
		n.generations.restart(s.number)
		n.session.Store(s)
		n.reconcileBell.Ring()
		n.options.Logger.Info("joined", "cluster", n.options.Cluster, "node", name, "url", n.options.Advertise)
		return nil
	}
}

// isTwin reports whether a record under our name is that of a process that runs.
func (n *Node) isTwin(ctx context.Context, other liveRecord) bool {
	if other.URL == "" || other.URL == n.options.Advertise {
		return false
	}
	return n.probe(ctx, n.identity.ID, other.URL) == nil
}

// keepAlive renews the session, or starts another, until the node stops.
func (n *Node) keepAlive() {
	var last heartbeat
	for n.pause(n.options.Lease/4, n.sessionBell) {
		err := n.beat(&last)
		if errors.Is(err, errSessionOver) {
			n.options.Logger.Warn("lost the lease")
			err = n.register(n.life)
		}
		if errors.Is(err, ErrExcluded) {
			n.end(err)
		} else if err != nil && n.life.Err() == nil {
			n.log.Warn("cannot renew the membership", "error", err)
		}
	}
}

var errSessionOver = fmt.Errorf("%w: the node has lost its lease", blockd.ErrUnavailable)

// A heartbeat is what was last published.
type heartbeat struct {
	record liveRecord
	writes int64 // the store's puts and deletes
}

// beat renews the lease, and publishes the node's record if it has changed since last.
func (n *Node) beat(last *heartbeat) error {
	e, s, name := n.etcd, n.session.Load(), n.identity.Name
	ctx, cancel := context.WithTimeout(n.life, etcdTimeout)
	defer cancel()
	_, err := e.client.KeepAliveOnce(ctx, s.lease)
	if errors.Is(err, rpctypes.ErrLeaseNotFound) || n.generations.exhausted() {
		return errSessionOver
	}
	if err != nil {
		return unavailable(err)
	}
	stats := n.store.Stats()
	now := heartbeat{n.describe(s, n.generations.floor()), stats.Puts + stats.Deletes}
	if now.record.Floor != last.record.Floor { // the floor must not pass a commit that could still land
		if _, err := n.commit(ctx, new(change)); err != nil {
			return err
		}
	}
	var ops []clientv3.Op
	if now != *last {
		ops = append(ops, e.put(liveKeys+name, encode(now.record), clientv3.WithLease(s.lease)), e.put(beatKeys+name, nil))
	}
	if n.repairWanted.Swap(false) { // if this is lost, the leader's next pass will do
		if _, err := n.guarded(ctx, e.put(repairKey, nil)); err != nil {
			return err
		}
	}
	mine := clientv3.Compare(clientv3.LeaseValue(e.prefix+liveKeys+name), "=", s.lease)
	reply, err := e.txn(ctx, []clientv3.Cmp{mine, n.remembered()}, ops...)
	if err != nil {
		return err
	}
	if !reply.Succeeded {
		return errSessionOver
	}
	if ops == nil {
		return nil
	}
	n.beats.Add(1)
	if now.writes != last.writes {
		if err := n.saveIdentity(ctx); err != nil {
			n.log.Warn("cannot save the node's identity", "error", err)
		}
		now.writes++ // that was a put too
	}
	*last = now
	return nil
}

// leave ends the session, so that others need not wait for the lease.
func (n *Node) leave() {
	s := n.session.Load()
	if s == nil || errors.Is(n.Err(), ErrExcluded) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	reply, err := n.etcd.txn(ctx, []clientv3.Cmp{n.remembered()}, n.etcd.put(beatKeys+n.identity.Name, nil))
	if err == nil && reply.Succeeded {
		n.beats.Add(1)
	}
	_, _ = n.etcd.client.Revoke(ctx, s.lease) // if this fails, the lease runs out
	if err := n.saveIdentity(context.Background()); err != nil {
		n.log.Warn("cannot save the node's identity", "error", err)
	}
	if err := n.departSaved(); err != nil {
		n.log.Warn("cannot tell the cluster that the node's replicas are saved", "error", err)
	}
}
