package cluster

import (
	"context"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/verdict"
)

// After a pass over the catalogue, a node rests for at least restFactor times as long
// as the pass took.
const restFactor = 20

// keepReconciling compares the node's replicas with the catalogue: at the start of
// each session, and then now and again.
func (n *Node) keepReconciling() {
	for rest := n.options.Lease; n.pause(rest, n.reconcileBell); {
		start := time.Now()
		err := n.reconcile(backend.Inside(n.life), true)
		rest = max(4*n.options.Lease, restFactor*time.Since(start))
		if err != nil && n.life.Err() == nil {
			n.log.Warn("cannot compare the replicas with the catalogue", "error", err)
			rest = n.options.Lease / 4
		}
	}
}

// reconcile compares the replicas with the catalogue. Unless always is set, it does so only
// if the store may have lost some since the last time, as it may before the first.
func (n *Node) reconcile(ctx context.Context, always bool) error {
	if err := n.reconciling.Take(ctx); err != nil {
		return err
	}
	defer n.reconciling.Give()
	now := backend.Of(n.store).Losses.Added() + 1
	if now == n.reconciled && !always {
		return nil
	}
	if now != n.reconciled {
		if err := n.openSuspects(ctx); err != nil {
			return err
		}
	}
	if err := n.compare(ctx); err != nil {
		return err
	}
	n.reconciled = now
	return nil
}

// openSuspects has the store drop the replicas that it has lost and still lists.
func (n *Node) openSuspects(ctx context.Context) error {
	losses := backend.Of(n.store).Losses
	if losses.Added() == 0 {
		return nil
	}
	for info, err := range n.store.List(ctx, backend.Replica) {
		if err != nil {
			return err
		}
		if info.Tier == blockd.TierMemory || len(losses.Within(verdict.Span{First: info.Version, Last: info.Version})) == 0 {
			continue
		}
		if block, err := n.store.Get(ctx, info.ID); err == nil {
			block.Close()
		}
	}
	return nil
}

// compare walks the replicas and the catalogue in id order. That finds suspects only,
// since both change meanwhile, and each is then looked at again.
func (n *Node) compare(ctx context.Context) error {
	// The roster is read before any entry. A put that has ended by now is then in the
	// catalogue, if it ever will be.
	r, err := n.refreshRoster(ctx)
	if err != nil {
		return err
	}
	var dropped, lost atomic.Int64
	err = inBatches(ctx, n.differences(ctx), func(ctx context.Context, d difference, err error) error {
		if err != nil {
			return err
		}
		if d.listed {
			disowned, err := n.disown(ctx, d.entry, backend.Damaged)
			if disowned {
				lost.Add(1)
			}
			return err
		}
		deleted, err := n.drop(ctx, d.entry, r.ended(d.entry.generation))
		if deleted {
			dropped.Add(1)
		}
		return err
	})
	if lost.Load() > 0 {
		n.options.Logger.Warn("reported replicas that this node has lost", "replicas", lost.Load())
	}
	if dropped.Load() > 0 {
		n.options.Logger.Info("dropped replicas that are no longer wanted", "replicas", dropped.Load())
	}
	return err
}

// ended reports whether the put of a generation was over when the roster was read.
func (r *roster) ended(generation uint64) bool {
	session := generation >> countBits
	if i := slices.IndexFunc(r.members, func(m Member) bool { return m.session == session }); i >= 0 {
		return generation < r.members[i].floor
	}
	return session <= r.sessions
}

// A difference is a replica that is listed and not here, or here and not listed.
type difference struct {
	entry  entry
	listed bool
}

func (n *Node) differences(ctx context.Context) iter.Seq2[difference, error] {
	return func(yield func(difference, error) bool) {
		next, stop := iter.Pull2(n.store.List(ctx, backend.Replica))
		defer stop()
		here, err, more := next()
		// passUpTo yields the replicas that sort before one, or with "" all that are left.
		passUpTo := func(replica string) bool {
			for ; more && (err != nil || replica == "" || here.ID < replica); here, err, more = next() {
				if !yield(difference{entry: replicaOf(here.ID)}, err) {
					return false
				}
			}
			return true
		}
		for e, listErr := range n.entries(ctx, "", "") {
			if listErr != nil {
				yield(difference{}, listErr)
				return
			}
			if !slices.Contains(e.holders, n.number.Load()) {
				continue
			}
			replica := e.replicaID()
			if !passUpTo(replica) {
				return
			}
			if more && here.ID == replica {
				here, err, more = next()
				continue
			}
			if !yield(difference{entry: e, listed: true}, nil) {
				return
			}
		}
		passUpTo("")
	}
}
