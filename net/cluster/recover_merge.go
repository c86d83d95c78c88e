package cluster

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/journal"
)

// A progressRecord is how far a recovery has come. It changes with the entries that it covers.
type progressRecord struct {
	// Roll stands for the nodes whose testimony has been heard. With others, the merge begins again.
	Roll  uint64 `json:"roll,string"`
	After string `json:"after"`
	// Sessions is the highest number of a session that has been met.
	Sessions uint64 `json:"sessions"`
	Recovery
}

// unseenSessions is how many sessions may have begun that no node had yet saved the number of.
const unseenSessions = 64

// A merger writes the catalogue from the testimony of all nodes, and from what etcd has.
type merger struct {
	node     *Node
	standing *standing
	roster   *roster
	progress progressRecord
	savedAt  int64 // the revision of the progress in etcd
	ops      []clientv3.Op
}

// merge goes on from where the last merge stopped, and ends the recovery.
func (n *Node) merge(ctx context.Context, s *standing, r *roster) error {
	roll, sessions := xxh3.New(), uint64(0)
	for _, member := range r.members {
		presence := decode[presenceRecord](r.keys[awayKeys+member.Name].Value)
		fmt.Fprintln(roll, member.number, member.id, presence.Seen)
		sessions = max(sessions, presence.Sessions)
	}
	m := merger{node: n, standing: s, roster: r, progress: decode[progressRecord](r.keys[recoveryKey].GetValue()), savedAt: r.revisionOf(recoveryKey)}
	if m.progress.Roll != roll.Sum64() {
		m.progress = progressRecord{Roll: roll.Sum64()}
	}
	m.progress.Sessions = max(m.progress.Sessions, sessions)
	for ev, err := range m.evidence(ctx) {
		if err == nil {
			err = m.settle(ctx, ev)
		}
		if err != nil {
			return err
		}
	}
	return m.finish(ctx)
}

// evidence yields all that is known of each id that is still to be settled, in their order.
func (m *merger) evidence(ctx context.Context) iter.Seq2[*evidence, error] {
	return func(yield func(*evidence, error) bool) {
		n, after := m.node, m.progress.After
		nextEntry, stop := iter.Pull2(n.entriesThrough(ctx, n.during(m.standing), "", after+"\x00"))
		defer stop()
		witnesses := make([]witness, len(m.roster.members))
		for i, member := range m.roster.members {
			witnesses[i] = witness{node: n, member: member, after: after}
		}
		for listed, err, _ := nextEntry(); ; {
			ev := &evidence{id: listed.id}
			for i := 0; i < len(witnesses) && err == nil; i++ {
				var id string
				if id, err = witnesses[i].peek(ctx); id != "" && (ev.id == "" || id < ev.id) {
					ev.id = id
				}
			}
			if err != nil {
				yield(nil, err)
			}
			if err != nil || ev.id == "" {
				return
			}
			for i := range witnesses {
				if h, ok := witnesses[i].take(ev.id); ok {
					ev.testimony = append(ev.testimony, testimony{witnesses[i].member.number, h})
				}
			}
			if listed.id == ev.id {
				ev.listed, ev.listedAt = listed, m.stampOf(listed)
				listed, err, _ = nextEntry()
			}
			if !yield(ev, nil) {
				return
			}
		}
	}
}

// stampOf returns when an entry was written, which may have been by this recovery.
func (m *merger) stampOf(listed entry) journal.Stamp {
	if listed.revision > m.standing.founded.ModRevision {
		return journal.At(m.standing.cluster.Era, listed.revision)
	}
	return journal.At(m.standing.cluster.Former, listed.revision)
}

func (m *merger) settle(ctx context.Context, ev *evidence) error {
	const loggedAtMost = 1000
	n, p := m.node, &m.progress
	p.Sessions = max(p.Sessions, ev.highestGeneration()>>countBits)
	f := ev.weigh(n.options.Replicas)
	switch {
	case strings.HasPrefix(ev.id, handedOverIDs): // the shuffles are gone
		f = finding{}
	case strings.Contains(ev.id, ambiguousMark) && ev.listedAt.Era() == m.standing.cluster.Era && !f.entry.exists():
		f = finding{entry: ev.listed} // its holder had testified before it got the copy
	}
	if !backend.IsHidden(ev.id) {
		for _, doubtful := range f.doubtful {
			if err := m.keepAside(ctx, doubtful); err != nil {
				return err
			}
		}
		if f.entry.exists() {
			p.Blocks++
		}
		if f.missing {
			if p.Missing++; p.Missing <= loggedAtMost {
				n.options.Logger.Warn("no node has the latest version of a block", "id", ev.id)
			}
		}
	}
	if differs(f.entry, ev.listed) {
		m.ops = append(m.ops, n.etcd.writes(ev.id, f.entry)...)
	}
	if p.After = ev.id; len(m.ops) >= maxBatch {
		return m.save(ctx, nil)
	}
	return nil
}

// differs reports whether an entry of etcd's has to be written again. Most of a snapshot's need
// not be, and etcd may have no room for a second copy of them all.
func differs(found, listed entry) bool {
	found.born = listed.born
	return found.exists() != listed.exists() || found.exists() && string(found.encode()) != string(listed.encode())
}

// ambiguousMark, and a generation, follow the id of a version that may or may not be the latest.
const ambiguousMark = ".ambiguous-"

// keepAside copies a version to an id of its own. That id begins with the block's, so that the
// same users may read it.
func (m *merger) keepAside(ctx context.Context, e entry) error {
	n, suffix := m.node, fmt.Sprintf("%s%x", ambiguousMark, e.generation)
	aside := e
	aside.id, aside.level = strings.ToValidUTF8(e.id[:min(len(e.id), blockd.MaxIDLength-len(suffix))], "")+suffix, blockd.DiskOnly
	holder, err := m.copyAnywhere(ctx, e, aside)
	if err != nil {
		return backend.Failed("keep a version of", e.id, err)
	}
	aside.holders = []int64{holder}
	if err := m.save(ctx, nil); err != nil { // the batch must not write an id twice
		return err
	}
	n.options.Logger.Warn("a block's latest version is not certain, and another is kept", "id", e.id, "as", aside.id)
	m.progress.Ambiguous++
	m.ops = n.etcd.writes(aside.id, aside)
	return m.save(ctx, nil)
}

// copyAnywhere tries a version's holders and then the other nodes, since nobody can make room
// on a full disk before the recovery is over.
func (m *merger) copyAnywhere(ctx context.Context, from, to entry) (holder int64, failure error) {
	n, holders := m.node, m.roster.down(from.holders)
	others := slices.DeleteFunc(slices.Clone(m.roster.members), func(member Member) bool { return from.heldBy(member.number) })
	for _, member := range slices.Concat(holders, others) {
		store, err := n.storeOf(member)
		if err == nil {
			err = n.copyReplica(ctx, from, holders, store, to.replicaID(), blockd.WithSize(to.size), blockd.WithLevel(to.level), blockd.Durable(), to.lifetime)
		}
		if err == nil {
			return member.number, nil
		}
		failure = cmp.Or(failure, atNode(member, err))
	}
	return 0, failure
}

// save commits the operations so far, with the progress, unless another node has merged meanwhile.
func (m *merger) save(ctx context.Context, conditions []clientv3.Cmp) error {
	e := m.node.etcd
	conditions = append(conditions, e.at(clusterKey, m.standing.founded.ModRevision), e.at(recoveryKey, m.savedAt))
	reply, err := e.txn(ctx, conditions, append(m.ops, e.put(recoveryKey, encode(m.progress)))...)
	if err != nil {
		return err
	}
	if !reply.Succeeded {
		return fmt.Errorf("%w: the nodes that take part have changed", blockd.ErrUnavailable)
	}
	m.ops, m.savedAt = nil, reply.Header.Revision
	return nil
}

// finish opens the cluster, unless a node has come since the roster was read. Puts that were
// not saved may be gone without a trace, so it tells every caller's next Sync to look.
func (m *merger) finish(ctx context.Context) error {
	n, e, p := m.node, m.node.etcd, &m.progress
	if err := m.save(ctx, nil); err != nil {
		return err
	}
	if err := n.raiseSessions(ctx, p.Sessions+unseenSessions); err != nil {
		return err
	}
	p.After, p.Finished = "", time.Now().UTC().Truncate(time.Second)
	cluster := clusterRecord{Version: formatVersion, ID: m.standing.cluster.ID, Era: m.standing.cluster.Era}
	m.ops = []clientv3.Op{e.put(clusterKey, encode(cluster))}
	for _, key := range []string{changesKey, epochKey, lostKey, lostPlainKey} {
		m.ops = append(m.ops, e.put(key, nil))
	}
	noNewNode := clientv3.Compare(clientv3.ModRevision(e.prefix+nodeKeys), "<", m.roster.revision+1).WithPrefix()
	if err := m.save(ctx, []clientv3.Cmp{noNewNode}); err != nil {
		return err
	}
	n.options.Logger.Warn("recovered the catalogue", "blocks", p.Blocks, "missing", p.Missing, "ambiguous", p.Ambiguous)
	return nil
}
