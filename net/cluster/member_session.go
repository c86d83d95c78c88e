package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/journal"
	"github.com/blockd/blockd/internal/wake"
)

// A session is one stretch of membership, which ends with its lease.
type session struct {
	number uint64
	lease  clientv3.LeaseID
	began  time.Time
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
	work
}

// work is what a node says of its part in repair. The first release says nothing.
type work struct {
	Journals bool `json:"journals,omitempty"`
	// Compared is a stamp up to which the node has dropped what is no longer wanted.
	Compared journal.Stamp `json:"compared,string,omitempty"`
	// Short counts the blocks that are this node's to repair.
	Short   int64 `json:"short,omitempty"`
	Copying bool  `json:"copying,omitempty"`
}

func (n *Node) describe(s *session, floor uint64) liveRecord {
	o := &n.options
	return liveRecord{s.number, floor, o.Advertise, o.Zone, o.Lasting, n.usage(),
		work{true, journal.Stamp(n.compared.Load()), n.short.Load(), n.pacer.busy()}}
}

var (
	errSessionOver = fmt.Errorf("%w: the node has lost its lease", blockd.ErrUnavailable)
	errNoSession   = fmt.Errorf("%w: the node is about to join", blockd.ErrUnavailable)
)

// register starts a session, and ends any that the node had. If etcd is too full for that,
// the node can still read and delete.
func (n *Node) register(ctx context.Context) error {
	for {
		s, err := n.readStanding(ctx)
		if err == nil {
			err = n.checkStanding(s)
		}
		if err != nil {
			return err
		}
		if other := decode[liveRecord](s.live.Value); n.isTwin(ctx, other) {
			return excluded("a copy of its directory is running as %q at %s", n.identity.Name, other.URL)
		}
		n.accept(s)
		if uint64(s.sessions.Version) < n.memory.Sessions { // etcd has gone back, though it has lost no block
			err = n.raiseSessions(ctx, n.memory.Sessions)
		} else {
			err = n.beginSession(ctx, s)
		}
		if err != nil || n.session.Load() != nil {
			return err
		}
	}
}

// accept makes a standing that has been checked the one that the node's transactions depend on.
func (n *Node) accept(s *standing) {
	n.session.Store(nil)
	if s.cluster.Era != n.journal.Seen().Era() { // all its notes are out of date
		n.memory.Beats = 0
		n.trusted.Store(false)
	}
	n.journal.Witness(s.latestChange())
	n.memory.Beats = min(n.memory.Beats, s.beat.Version)
	n.beats.Store(s.beat.Version)
	n.number.Store(s.node.CreateRevision)
	n.timeline.Add(1)
	n.recovery.Store(nil)
}

// beginSession leaves the node without one if another began meanwhile, or its record changed.
func (n *Node) beginSession(ctx context.Context, from *standing) error {
	e, name := n.etcd, n.identity.Name
	lease, err := e.grant(ctx, n.options.Lease.Truncate(time.Second))
	if err != nil {
		return err
	}
	s := &session{number: uint64(from.sessions.Version) + 1, lease: lease, began: time.Now()}
	ops := []clientv3.Op{
		e.put(beatKeys+name, nil), e.get(beatKeys + name), e.put(sessionsKey, nil), e.put(fenceKeys+name, nil, clientv3.WithLease(lease)),
		e.put(liveKeys+name, encode(n.describe(s, s.number<<countBits)), clientv3.WithLease(lease)), e.delete(awayKeys + name),
	}
	if node := decode[nodeRecord](from.node.Value); node.URL != n.options.Advertise {
		node.URL = n.options.Advertise
		ops = append(ops, e.put(nodeKeys+name, encode(node)))
	}
	unchanged := []clientv3.Cmp{
		e.at(clusterKey, from.founded.ModRevision), e.at(sessionsKey, from.sessions.ModRevision), e.at(nodeKeys+name, from.node.ModRevision),
	}
	reply, err := e.txn(ctx, unchanged, ops...)
	if err != nil || !reply.Succeeded {
		return err
	}
	s.fence.Store(reply.Header.Revision)
	n.beats.Store(found(reply, 1).Version)
	if n.journal.Seen() != n.memory.Seen {
		n.memory.Beats = n.beats.Load()
	}
	n.memory.Sessions = s.number
	n.generations.restart(s.number)
	n.missed.Add(1)
	n.session.Store(s)
	n.reconcileBell.Ring()
	n.options.Logger.Info("joined", "cluster", n.options.Cluster, "node", name, "url", n.options.Advertise)
	return nil
}

// raiseSessions sees to it that no later session has a number up to highest, and so that no
// generation is used twice. That number is a key's version, which rises only by one.
func (n *Node) raiseSessions(ctx context.Context, highest uint64) error {
	e := n.etcd
	low := []clientv3.Cmp{clientv3.Compare(clientv3.Version(e.prefix+sessionsKey), "<", int64(highest))}
	var group errgroup.Group
	for range 16 {
		group.Go(func() error {
			for {
				if reply, err := e.txn(ctx, low, e.put(sessionsKey, nil)); err != nil || !reply.Succeeded {
					return err
				}
			}
		})
	}
	return group.Wait()
}

// isTwin reports whether a record under our name is that of a process that runs.
func (n *Node) isTwin(ctx context.Context, other liveRecord) bool {
	if other.URL == "" || other.URL == n.options.Advertise {
		return false
	}
	return n.probe(ctx, n.identity.ID, other.URL) == nil
}

// callsForRecovery reports whether register has failed because a recovery is to come first.
func (n *Node) callsForRecovery(err error) bool {
	_, forgotten := errors.AsType[amnesia](err)
	return errors.Is(err, errRecovering) || forgotten && n.options.Recover
}

// keepAlive renews the session, or starts another, until the node stops.
func (n *Node) keepAlive() {
	var last heartbeat
	defer n.renewer.close()
	for n.sessionBell.Wait(n.life, n.options.Lease/4) {
		err := n.beat(&last)
		if errors.Is(err, errSessionOver) {
			if n.session.Load() != nil {
				n.options.Logger.Warn("lost the lease")
			}
			for err = n.register(n.life); n.callsForRecovery(err); {
				if err = n.takePartInRecovery(); err == nil {
					err = n.register(n.life)
				}
			}
			if err == nil {
				_, err = n.refreshRoster(n.life)
			}
		}
		switch {
		case errors.Is(err, ErrExcluded):
			n.end(err)
			return
		case err != nil && n.life.Err() == nil:
			n.log.Warn("cannot renew the membership", "error", err)
			wake.Sleep(n.life, retryPause) // the bell may be rung by every call that fails
		}
		n.watchRoom(n.life)
		n.memorize(context.WithoutCancel(n.life))
	}
}

// A heartbeat is what was last published.
type heartbeat struct {
	record liveRecord
	writes int64 // the store's puts and deletes
}

// beat renews the lease, and publishes the node's record if it has changed since last.
func (n *Node) beat(last *heartbeat) error {
	ctx, e, s, name := n.life, n.etcd, n.session.Load(), n.identity.Name
	if s == nil {
		return errSessionOver
	}
	err := n.renewer.renew(ctx, e, s.lease)
	if errors.Is(err, rpctypes.ErrLeaseNotFound) || n.generations.exhausted() {
		return errSessionOver
	}
	if err != nil {
		return err
	}
	now, seen := *last, n.journal.Seen()
	var ops []clientv3.Op
	if !e.alarmed() {
		stats := n.store.Stats()
		now = heartbeat{n.describe(s, n.generations.floor()), stats.Puts + stats.Deletes}
		if now.record.Floor != last.record.Floor { // the floor must not pass a commit that could still land
			if _, err := n.commit(ctx, new(change)); err != nil {
				return err
			}
		}
		ops = n.news(s, *last, now)
	}
	beats := seen != n.beatAt && !e.alarmed()
	if beats {
		ops = append(ops, e.put(beatKeys+name, nil))
	}
	mine := clientv3.Compare(clientv3.LeaseValue(e.prefix+liveKeys+name), "=", s.lease)
	reply, err := e.txn(ctx, append(n.remembered(), mine), append(ops, e.get(beatKeys+name), e.get(changesKey))...)
	if err != nil {
		return err
	}
	if !reply.Succeeded {
		return errSessionOver
	}
	if n.beats.Store(found(reply, len(ops)).Version); beats {
		n.memory.Beats, n.beatAt = n.beats.Load(), seen
	}
	n.journal.Witness(journal.At(seen.Era(), found(reply, len(ops)+1).ModRevision))
	*last = now
	return nil
}

// news returns the operations that tell what has changed between two heartbeats.
func (n *Node) news(s *session, last, now heartbeat) (ops []clientv3.Op) {
	e := n.etcd
	if now.record != last.record {
		ops = append(ops, e.put(liveKeys+n.identity.Name, encode(now.record), clientv3.WithLease(s.lease)))
	}
	if n.roster.Load().mixed {
		if now.writes != last.writes { // a node of the first release leaves no mark of its changes
			ops = append(ops, e.put(changesKey, nil))
		}
		if n.repairWanted.Swap(false) { // if this is lost, the leader's next pass will do
			ops = append(ops, e.put(repairKey, nil))
		}
	}
	return ops
}

// leave ends the session, so that others need not wait for the lease. They keep its
// place for the grace period.
func (n *Node) leave() {
	s, e := n.session.Load(), n.etcd
	if s == nil || n.recovering() != nil || errors.Is(n.Err(), ErrExcluded) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if n.journal.Seen() != n.beatAt && !e.alarmed() { // or later changes could hide the loss of the last ones
		beat := beatKeys + n.identity.Name
		if reply, err := e.txn(ctx, n.remembered(), e.put(beat, nil), e.get(beat)); err == nil && reply.Succeeded {
			n.memory.Beats = found(reply, 1).Version
		}
	}
	if n.joined && n.options.Grace > 0 {
		if lease, err := e.grant(ctx, n.options.Grace); err == nil { // if this fails, they only copy too soon
			_, _ = e.txn(ctx, n.remembered(), e.put(awayKeys+n.identity.Name, nil, clientv3.WithLease(lease)))
		}
	}
	_ = e.revoke(ctx, s.lease) // if this fails, the lease runs out
	inside := backend.Inside(context.Background())
	err := errors.Join(n.journal.Flush(inside), n.departSaved())
	if err != nil {
		n.log.Warn("cannot tell the cluster that the node's replicas are saved", "error", err)
	}
	n.memory.Stopped = err == nil && n.hasReportedAll()
	n.memorize(inside)
}
