package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/verdict"
)

// A lossNote gathers lost blocks for one transaction, which may put a key only once.
type lossNote struct{ some, plain bool }

func (l *lossNote) add(lost entry) {
	l.some, l.plain = true, l.plain || lost.flags&watched == 0
}

func (l *lossNote) ops(e *etcd) (ops []clientv3.Op) {
	if l.some {
		ops = append(ops, e.put(lostKey, nil))
	}
	if l.plain {
		ops = append(ops, e.put(lostPlainKey, nil))
	}
	return ops
}

// strands reports whether e is a block that should last, and that no member has.
func (r *roster) strands(e entry) bool {
	return e.visible() && e.level != blockd.MemoryOnly && len(r.live(e.holders)) == 0
}

// accountFor treats as lost what a node that went down may not have saved, unless a member
// has it. That is done once for each departure: a node's key under departedKeys is newer
// than its last beat if it has been done, or if the node saved all as it left.
func (n *Node) accountFor(ctx context.Context, down Member) error {
	e, key := n.etcd, departedKeys+down.Name
	reply, err := n.guarded(ctx, e.get(key), e.get(beatKeys+down.Name), e.get(liveKeys+down.Name))
	if err != nil {
		return err
	}
	departed, beat, isBack := found(reply, 0).ModRevision, found(reply, 1).ModRevision, found(reply, 2).ModRevision != 0
	if isBack {
		return fmt.Errorf("%w: it has returned during the sync", blockd.ErrUnavailable)
	}
	if departed > beat {
		return nil
	}
	ops, err := n.noteStranded(ctx, down)
	if err != nil {
		return err
	}
	unchanged := []clientv3.Cmp{e.at(key, departed), e.at(beatKeys+down.Name, beat)}
	done, err := n.commitIf(ctx, unchanged, append(ops, e.put(key, nil))...)
	if err != nil || done {
		return err
	}
	return n.accountFor(ctx, down)
}

// noteStranded reads the whole catalogue, and returns the operations that note the loss of
// the blocks which no member but one has, and which that may not have saved.
func (n *Node) noteStranded(ctx context.Context, gone Member) ([]clientv3.Op, error) {
	reply, err := n.guarded(ctx, n.etcd.get(toldKey))
	if err != nil {
		return nil, err
	}
	told, r := decode[toldRecord](found(reply, 0).Value), n.roster.Load()
	var lost lossNote
	for e, err := range n.entries(ctx, "", "") {
		if err != nil {
			return nil, err
		}
		saved := e.flags&durable != 0 || e.revision <= told.Synced && e.flags&watched == 0
		if !saved && slices.Contains(e.holders, gone.number) && r.strands(e.without(gone.number)) {
			lost.add(e)
		}
	}
	return lost.ops(n.etcd), nil
}

// departSaved saves the replicas of a node that has left, and tells the cluster so.
func (n *Node) departSaved() error {
	if err := n.store.Sync(verdict.For(context.Background(), new(verdict.Call))); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, err := n.etcd.txn(ctx, n.remembered(), n.etcd.put(departedKeys+n.identity.Name, nil))
	return err
}
