package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/journal"
	"github.com/blockd/blockd/internal/wake"
)

// recoveringVersion is the cluster's format during a recovery. Nodes of the first release,
// which would take a half-built catalogue for a whole one, refuse it.
const recoveringVersion = 2

var errRecovering = fmt.Errorf("%w: the catalogue is being recovered", blockd.ErrUnavailable)

// A Recovery is the rebuilding of the catalogue from what the nodes hold.
type Recovery struct {
	// Awaited names the nodes that have yet to take part, or to be given up.
	Awaited []string `json:"awaited,omitempty"`
	// Blocks counts those recovered so far. Missing counts the ids that were known and that no
	// node has, and Ambiguous the versions that were kept under other ids.
	Blocks    int64     `json:"blocks"`
	Missing   int64     `json:"missing"`
	Ambiguous int64     `json:"ambiguous"`
	Finished  time.Time `json:"finished,omitzero"`
}

// A presenceRecord is the leased key of a node that takes part in a recovery. It lies among
// those of the nodes that are away, so that afterwards the first to join keeps the others' places.
type presenceRecord struct {
	Seen     journal.Stamp `json:"seen,string"`
	Sessions uint64        `json:"sessions"`
	// Forgetful says that it does not know who the other nodes were.
	Forgetful bool `json:"forgetful,omitempty"`
}

// recovering returns nil unless the node is taking part in a recovery.
func (n *Node) recovering() error {
	if state := n.recovery.Load(); state != nil {
		return *state
	}
	return nil
}

func (r *roster) awaited() (names []string) {
	for _, m := range r.members {
		if !m.Away {
			names = append(names, m.Name)
		}
	}
	return names
}

func (n *Node) recoveryStatus(r *roster) Recovery {
	status := decode[progressRecord](r.keys[recoveryKey].GetValue()).Recovery
	if n.recovering() != nil {
		status.Awaited = r.awaited()
	}
	return status
}

// A participant is one node's part in a recovery. The node changes nothing in its store meanwhile,
// but for the copies of ambiguous versions, so a recovery can be broken off at any point.
type participant struct {
	node  *Node
	lease clientv3.LeaseID

	roll      string // who took part at the last look
	rollSince time.Time
	merged    chan error // set while this node merges
	stop      context.CancelFunc
	failure   error // of the last merge
}

// takePartInRecovery begins a recovery unless one is under way, and returns when that is over.
func (n *Node) takePartInRecovery() error {
	n.session.Store(nil)
	n.recovery.Store(&errRecovering)
	n.options.Logger.Warn("recovering the catalogue")
	p := participant{node: n}
	defer p.stopMerging()
	for {
		s, err := n.readStanding(n.life)
		if err == nil {
			if err = n.checkStanding(s); !n.callsForRecovery(err) {
				return err
			}
			err = p.step(backend.Inside(n.life), s)
		}
		if err != nil && n.life.Err() == nil {
			n.log.Warn("cannot go on with the recovery", "error", err)
		}
		if !wake.Sleep(n.life, min(n.options.Lease/8, time.Second/4)) {
			return n.Err()
		}
	}
}

func (p *participant) step(ctx context.Context, s *standing) error {
	n := p.node
	if s.cluster.Version != recoveringVersion || s.cluster.Era <= n.journal.Seen().Era() {
		return n.beginRecovery(ctx, s)
	}
	through := n.during(s)
	n.timeline.Add(1)
	r, err := n.readRoster(ctx, through)
	if err != nil {
		return err
	}
	if p.lease != 0 {
		if err := n.renewer.renew(ctx, n.etcd, p.lease); errors.Is(err, rpctypes.ErrLeaseNotFound) {
			p.lease = 0
		} else if err != nil {
			return err
		}
	}
	self := r.named(n.identity.Name)
	if self == nil || p.lease == 0 || r.keys[awayKeys+self.Name].GetLease() != int64(p.lease) {
		return p.report(ctx, through)
	}
	n.number.Store(self.number)
	p.followRoll(r, s)
	state := errRecovering
	switch awaited := r.awaited(); {
	case len(awaited) > 0:
		state = fmt.Errorf("%w, and awaits %s: start each with --recover, or give it up with drain --force", state, strings.Join(awaited, ", "))
	case p.failure != nil:
		state = fmt.Errorf("%w, and has failed so far: %s", state, p.failure.Error())
	}
	if state.Error() != n.recovering().Error() {
		n.options.Logger.Info(strings.TrimPrefix(state.Error(), blockd.ErrUnavailable.Error()+": "))
	}
	n.recovery.Store(&state)
	return nil
}

// during returns the transactions of one recovery.
func (n *Node) during(s *standing) transactor {
	return func(ctx context.Context, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
		reply, err := n.etcd.txn(ctx, []clientv3.Cmp{n.etcd.at(clusterKey, s.founded.ModRevision)}, ops...)
		if err == nil && !reply.Succeeded {
			return nil, fmt.Errorf("%w: the recovery has ended or begun again", blockd.ErrUnavailable)
		}
		return reply, err
	}
}

// beginRecovery ends all sessions, and with the beats all that any node could still do.
func (n *Node) beginRecovery(ctx context.Context, s *standing) error {
	e := n.etcd
	cluster := clusterRecord{Version: recoveringVersion, ID: n.identity.ClusterID, Era: max(s.cluster.Era, n.journal.Seen().Era()) + 1, Former: s.cluster.Era}
	if s.cluster.Version == recoveringVersion {
		cluster.Former = s.cluster.Former
	}
	ops := []clientv3.Op{e.put(clusterKey, encode(cluster)), e.delete(recoveryKey), e.delete(healthKey)}
	for _, keys := range []string{liveKeys, awayKeys, fenceKeys, beatKeys, shuffleKeys} {
		ops = append(ops, e.delete(keys, clientv3.WithPrefix()))
	}
	_, err := e.txn(ctx, []clientv3.Cmp{e.at(clusterKey, s.founded.ModRevision)}, ops...)
	return err
}

// repeatRemovals removes again the nodes that this one knows to have been removed. Their replicas
// may be of blocks whose deletes the others have long forgotten.
func (n *Node) repeatRemovals(ctx context.Context, through transactor) (*roster, error) {
	e := n.etcd
	for ids := range slices.Chunk(n.memory.Removed, maxBatch) {
		marks := make([]clientv3.Op, len(ids))
		for i, id := range ids {
			marks[i] = provided(e.at(removedKeys+id, 0), e.put(removedKeys+id, nil))
		}
		if _, err := through(ctx, marks...); err != nil {
			return nil, err
		}
	}
	r, err := n.readRoster(ctx, through) // none of them can enter after this
	if err != nil {
		return nil, err
	}
	for _, m := range r.members {
		if slices.Contains(n.memory.Removed, m.id) {
			if _, err := through(ctx, clientv3.OpTxn([]clientv3.Cmp{e.numbered(m)}, e.removal(&m), nil)); err != nil {
				return nil, err
			}
		}
	}
	return n.readRoster(ctx, through)
}

// numbered is the condition that a member's name has not passed to another node.
func (e *etcd) numbered(m Member) clientv3.Cmp {
	return clientv3.Compare(clientv3.CreateRevision(e.prefix+nodeKeys+m.Name), "=", m.number)
}

// report enters the nodes that this one remembers, to be awaited, and then itself as present.
func (p *participant) report(ctx context.Context, through transactor) error {
	n, e, self := p.node, p.node.etcd, p.node.identity
	r, err := n.repeatRemovals(ctx, through)
	if err != nil {
		return err
	}
	for name, id := range n.memory.Members {
		if r.named(name) != nil || name == self.Name {
			continue
		}
		// Each has a transaction of its own, whose revision becomes its number.
		unknown := []clientv3.Cmp{e.at(nodeKeys+name, 0), e.at(removedKeys+id, 0)}
		if _, err := through(ctx, clientv3.OpTxn(unknown, []clientv3.Op{e.put(nodeKeys+name, encode(nodeRecord{ID: id}))}, nil)); err != nil {
			return err
		}
	}
	if !n.journaled.Load() {
		if err := n.plantLandmarks(ctx, through); err != nil {
			return err
		}
	}
	if p.lease, err = e.grant(ctx, n.options.Lease); err != nil {
		return err
	}
	key := nodeKeys + self.Name
	node := decode[nodeRecord](r.keys[key].GetValue())
	if node.ID != "" && node.ID != self.ID {
		return nameTaken(self.Name)
	}
	node.ID, node.URL = self.ID, n.options.Advertise
	presence := presenceRecord{Seen: n.journal.Seen(), Sessions: n.memory.Sessions, Forgetful: len(n.memory.Members) == 0}
	_, err = through(ctx, clientv3.OpTxn([]clientv3.Cmp{e.at(key, r.revisionOf(key)), e.at(removedKeys+self.ID, 0)},
		[]clientv3.Op{e.put(key, encode(node)), e.put(awayKeys+self.Name, encode(presence), clientv3.WithLease(p.lease))}, nil))
	return err
}

// followRoll has the first node by name merge, for as long as all are present.
func (p *participant) followRoll(r *roster, s *standing) {
	n, roll, forgetful := p.node, "", false
	for _, m := range r.members {
		presence := r.keys[awayKeys+m.Name].GetValue()
		roll += fmt.Sprintln(s.founded.ModRevision, m.number, m.id, m.address, string(presence))
		forgetful = forgetful || decode[presenceRecord](presence).Forgetful
	}
	if roll != p.roll {
		p.stopMerging()
		p.roll, p.rollSince = roll, time.Now()
	}
	select {
	case p.failure = <-p.merged:
		p.stop()
		p.merged = nil
		return
	default:
	}
	othersMayCome := forgetful && time.Since(p.rollSince) < n.options.Lease
	if p.merged != nil || len(r.awaited()) > 0 || !n.isSelf(r.members[0]) || othersMayCome {
		return
	}
	var ctx context.Context
	ctx, p.stop = context.WithCancel(backend.Inside(n.life))
	merged := make(chan error, 1)
	p.merged = merged
	go func() { merged <- n.merge(ctx, s, r) }()
}

func (p *participant) stopMerging() {
	if p.merged != nil {
		p.stop()
		<-p.merged
		p.merged = nil
	}
	p.failure = nil
}

// giveUp removes a node during a recovery.
func (n *Node) giveUp(ctx context.Context, name string) error {
	s, err := n.readStanding(ctx)
	if err != nil {
		return err
	}
	if s.cluster.Version != recoveringVersion {
		return fmt.Errorf("%w: the recovery is just beginning or ending", blockd.ErrUnavailable)
	}
	r, err := n.readRoster(ctx, n.during(s))
	if err != nil {
		return err
	}
	m := r.named(normalName(name))
	if m == nil {
		return noSuchNode{}
	}
	_, err = n.during(s)(ctx, n.etcd.removal(m)...)
	return err
}
