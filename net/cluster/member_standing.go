package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/journal"
)

// ErrExcluded means that a node must not be in the cluster that it found: its name
// is taken, its directory is another cluster's, it was removed, or etcd has lost
// what it knew. The node has deleted nothing.
var ErrExcluded = errors.New("this node cannot be in the cluster")

// ErrRemoved is the [ErrExcluded] of a node that [Node.RemoveNode] has removed.
var ErrRemoved = fmt.Errorf("%w: it was removed", ErrExcluded)

var errForgetful = fmt.Errorf("%w: etcd no longer knows what it has told this node", blockd.ErrUnavailable)

func excluded(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrExcluded, fmt.Sprintf(format, args...))
}

// An amnesia is an exclusion that a recovery would end.
type amnesia struct{ finding string }

func (a amnesia) Unwrap() error { return ErrExcluded }

func (a amnesia) Error() string {
	return fmt.Sprintf("%v: %s; to rebuild the catalogue from the nodes, start them with --recover", ErrExcluded, a.finding)
}

// remembered are the conditions that etcd has not gone back. It must have the latest change
// of the catalogue that the node has seen. Later changes could hide the loss of that one, so
// it must also have the beat that the node made after seeing it.
func (n *Node) remembered() []clientv3.Cmp {
	return []clientv3.Cmp{
		n.etcd.since(changesKey, n.journal.Seen().Revision()),
		clientv3.Compare(clientv3.Version(n.etcd.prefix+beatKeys+n.identity.Name), ">", n.beats.Load()-1),
	}
}

// A standing is what etcd has that concerns a node's right to be a member.
type standing struct {
	cluster                                            clusterRecord
	founded, node, beat, live, sessions, changes, gone *mvccpb.KeyValue
	// seen is what the node had seen before it asked. Other nodes may tell it of later
	// changes while the reply is on its way.
	seen journal.Stamp
}

func (n *Node) readStanding(ctx context.Context) (*standing, error) {
	e, name, seen := n.etcd, n.identity.Name, n.journal.Seen()
	reply, err := e.txn(ctx, nil, e.get(clusterKey), e.get(nodeKeys+name), e.get(beatKeys+name), e.get(liveKeys+name),
		e.get(sessionsKey), e.get(changesKey), e.get(removedKeys+n.identity.ID))
	if err != nil {
		return nil, err
	}
	return &standing{
		cluster: decode[clusterRecord](found(reply, 0).Value), founded: found(reply, 0), node: found(reply, 1), beat: found(reply, 2),
		live: found(reply, 3), sessions: found(reply, 4), changes: found(reply, 5), gone: found(reply, 6), seen: seen,
	}, nil
}

func (s *standing) latestChange() journal.Stamp {
	return journal.At(s.cluster.Era, s.changes.ModRevision)
}

// checkStanding compares what etcd has with what the node remembers. It returns errRecovering
// if the node is to take part in a recovery first.
func (n *Node) checkStanding(s *standing) error {
	id, node, seen := &n.identity, decode[nodeRecord](s.node.Value), s.seen
	if slices.Contains(n.memory.Removed, node.ID) { // a snapshot has the node that had this name before
		node = nodeRecord{}
	}
	// Beats of an earlier era went with the recovery. And if nothing has changed since
	// what the node has seen, no more than beats was lost.
	lostBeats := s.beat.Version < n.memory.Beats && s.cluster.Era == seen.Era() && (s.latestChange() != seen || !n.memory.Journaled)
	switch {
	case s.cluster.ID == "":
		return amnesia{fmt.Sprintf("etcd has no cluster %q: it was wiped, or is not the one that the node joined", id.Cluster)}
	case s.cluster.ID != id.ClusterID:
		return excluded("its directory belongs to another cluster named %q, or etcd was wiped and an empty node has founded a new one; "+
			"in that case stop that node, empty its directory, wipe etcd again and start this node with --recover", id.Cluster)
	case s.gone.ModRevision != 0:
		return fmt.Errorf("%w; to join as a new node, empty its directory", ErrRemoved)
	case node.ID != "" && node.ID != id.ID:
		return nameTaken(id.Name)
	case s.cluster.Version == recoveringVersion:
		return errRecovering
	case s.cluster.Version != formatVersion:
		return excluded("the cluster has format %d, and this release has %d", s.cluster.Version, formatVersion)
	case node.ID == "":
		return amnesia{fmt.Sprintf("the node %q is not in etcd: it was removed, or etcd was rolled back", id.Name)}
	case s.latestChange() < seen || lostBeats:
		return amnesia{"etcd was rolled back: it has not heard of the latest blocks"}
	}
	return nil
}
