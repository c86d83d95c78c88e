package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/journal"
	"github.com/blockd/blockd/internal/verdict"
)

// These are for nodes, which ask each other to deliver their notes, and then to settle.
const deliverPath, settlePath = "/deliver", "/settle"

// Sync returns when all puts and deletes that returned before it would survive a
// power cut on every node that is a member.
//
// If a block that was put through this Node since its last Sync has been lost, or is
// only on nodes that went down, Sync saves the rest and fails, once.
func (n *Node) Sync(ctx context.Context) (err error) {
	switch call := verdict.CallOf(ctx); {
	case call == nil:
		err = n.writes.Sync(ctx, n, func(verdict.Span) (verdict.Span, error) { return n.syncForDoubt(ctx) })
	case call.Caller == verdict.Plain:
		err = n.syncPlain(ctx)
	default:
		call.Doubt, err = n.syncForDoubt(ctx)
	}
	if err != nil {
		return fmt.Errorf("sync: %w", err)
	}
	return nil
}

// syncForDoubt is Sync for a caller that can look for its blocks. Those that were put
// before the latest loss are in doubt.
func (n *Node) syncForDoubt(ctx context.Context) (doubt verdict.Span, _ error) {
	if err := n.settleAll(ctx); err != nil {
		return doubt, err
	}
	reply, err := n.guarded(ctx, n.etcd.get(lostKey))
	if err != nil {
		return doubt, err
	}
	return verdict.Span{Last: uint64(journal.At(n.journal.Seen().Era(), found(reply, 0).ModRevision))}, nil
}

// A toldRecord is how far the Syncs of plain callers have come, through any node.
type toldRecord struct {
	// Synced is the revision up to which their puts have had a verdict.
	Synced int64 `json:"synced,string"`
	// Heard is the revision of the latest loss that they have been told of.
	Heard int64 `json:"heard,string"`
}

// syncPlain is Sync for the callers over plain HTTP. It reads first what they have heard,
// so all Syncs that run at one time hear of a loss.
func (n *Node) syncPlain(ctx context.Context) error {
	e := n.etcd
	before, err := n.guarded(ctx, e.get(toldKey))
	if err != nil {
		return err
	}
	if err := n.settleAll(ctx); err != nil {
		return err
	}
	var lostAt int64
	for done := false; !done; {
		reply, err := n.guarded(ctx, e.get(toldKey), e.get(lostPlainKey))
		if err != nil {
			return err
		}
		lostAt = found(reply, 1).ModRevision
		told := decode[toldRecord](found(reply, 0).Value)
		now := toldRecord{Synced: max(told.Synced, before.Header.Revision), Heard: lostAt}
		if now == told {
			break
		}
		unchanged := []clientv3.Cmp{e.at(toldKey, found(reply, 0).ModRevision)}
		if done, err = n.commitIf(ctx, unchanged, e.put(toldKey, encode(now))); err != nil {
			return err
		}
	}
	if lostAt > decode[toldRecord](found(before, 0).Value).Heard {
		return verdict.Loss{Cause: "a block that was put over HTTP has no replica left on any member"}.Err()
	}
	return nil
}

// settleAll returns when every member has saved its replicas, and etcd knows of every
// block that has none left on a member.
func (n *Node) settleAll(ctx context.Context) error {
	r, err := n.refreshRoster(ctx)
	if err != nil {
		return err
	}
	// What any member has committed must be in the holders' journals before they save them.
	err = eachNode(r.members, func(m Member) (err error) {
		switch {
		case n.isSelf(m):
			err = n.courier.deliverAll(ctx)
		case m.work.Journals:
			_, err = n.call(ctx, m, http.MethodPost, deliverPath)
		}
		return err
	})
	if err != nil {
		return err
	}
	return eachNode(r.members, func(m Member) error {
		if m.Live {
			return n.settle(ctx, m)
		}
		return n.accountFor(ctx, m)
	})
}

func eachNode(members []Member, do func(Member) error) error {
	errs := make([]error, len(members))
	inParallel(len(members), func(i int) { errs[i] = atNode(members[i], do(members[i])) })
	return cmp.Or(errs...)
}

func (n *Node) settle(ctx context.Context, m Member) error {
	if n.isSelf(m) {
		return n.settleHere(ctx)
	}
	_, err := n.call(ctx, m, http.MethodPost, settlePath)
	if errors.Is(err, errors.ErrUnsupported) { // a node of the first release
		return n.save(ctx, m)
	}
	return err
}

// settleHere saves this node's replicas, and takes it off the entries of those that it
// has lost. Whether that loses a block is for the catalogue to say.
func (n *Node) settleHere(ctx context.Context) error {
	if n.missed.Load() != n.madeUp.Load() { // what it catches up on must be saved too
		if err := n.reconcile(backend.Inside(ctx), false); err != nil {
			return err
		}
	}
	n.flushJournal(backend.Inside(ctx))
	call := verdict.Call{Writes: verdict.From(n.inspected.Load())}
	err := n.store.Sync(verdict.For(ctx, &call))
	if err != nil && !errors.Is(err, verdict.ErrLost) {
		return err
	}
	n.inspected.Store(call.Latest)
	return n.reconcile(backend.Inside(ctx), false)
}

// save has a member save its replicas, and tells nobody of a loss.
func (n *Node) save(ctx context.Context, m Member) error {
	store, err := n.storeOf(m)
	if err != nil {
		return err
	}
	return store.Sync(verdict.For(ctx, new(verdict.Call)))
}
