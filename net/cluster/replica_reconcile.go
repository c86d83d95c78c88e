package cluster

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// restFactor times as long as a pass over the catalogue took is the least rest after it.
const restFactor = 20

// keepReconciling compares the node's replicas with the catalogue: at the start of
// each session, and then now and again.
func (n *Node) keepReconciling() {
	for rest := n.options.Lease; n.pause(rest, n.reconcileBell); {
		start := time.Now()
		err := n.reconcile(backend.Inside(n.life))
		if rest = max(4*n.options.Lease, restFactor*time.Since(start)); err != nil && n.life.Err() == nil {
			n.log.Warn("cannot compare the replicas with the catalogue", "error", err)
			rest = n.options.Lease / 4
		}
	}
}

// reconcile walks both in id order. That finds suspects only, since both change
// meanwhile, and each is then looked at again.
func (n *Node) reconcile(ctx context.Context) error {
	r, err := n.refreshRoster(ctx) // before any entry: what has ended by now is in them if it ever will be
	if err != nil {
		return err
	}
	var dropped, lost atomic.Int64
	err = inBatches(ctx, n.differences(ctx), func(ctx context.Context, d difference, err error) error {
		var acted bool
		if err == nil && d.listed {
			if acted, err = n.disown(ctx, d.entry, backend.Damaged); acted {
				lost.Add(1)
			}
		} else if err == nil {
			if acted, err = n.drop(ctx, d.entry, r.ended(d.generation)); acted {
				dropped.Add(1)
			}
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
	entry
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
			switch replica := e.replicaID(); {
			case listErr != nil:
				yield(difference{}, listErr)
				return
			case !slices.Contains(e.holders, n.number.Load()):
			case !passUpTo(replica):
				return
			case more && here.ID == replica:
				here, err, more = next()
			case !yield(difference{e, true}, nil):
				return
			}
		}
		passUpTo("")
	}
}

// drop deletes a replica that is not listed, unless its put may yet be committed.
func (n *Node) drop(ctx context.Context, replica entry, putEnded bool) (bool, error) {
	defer n.settling.Lock(replica.id)()
	e, err := n.commit(ctx, &change{request: request{id: replica.id}})
	if current := e.generation == replica.generation; err != nil || current && slices.Contains(e.holders, n.number.Load()) || !current && !putEnded {
		return false, err
	}
	if err = n.store.Delete(ctx, replica.replicaID()); errors.Is(err, blockd.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// disown takes this node off an entry whose replica it lacks. One that was evicted
// is not to be made again.
func (n *Node) disown(ctx context.Context, replica entry, how backend.Loss) (disowned bool, err error) {
	defer n.settling.Lock(replica.id)()
	self := n.number.Load()
	e, err := n.update(ctx, replica.id, func(e entry) (entry, bool) {
		_, err := n.store.Stat(ctx, e.replicaID())
		if how == backend.Evicted && len(e.holders) <= e.want {
			e.want = max(e.want-1, 1)
		}
		disowned = e.generation == replica.generation && slices.Contains(e.holders, self) && errors.Is(err, blockd.ErrNotFound)
		return e.without(self), disowned
	})
	if disowned = disowned && err == nil; disowned && len(e.holders) > 0 && len(e.holders) < e.want {
		n.repairWanted.Store(true)
	} else if disowned && len(e.holders) == 0 && how == backend.Damaged && e.level != blockd.MemoryOnly {
		n.log.Error("a block is lost with its last replica", "id", e.id)
	}
	return disowned, err
}

// pull makes this node a holder of an id, by copying it from the given ones.
func (n *Node) pull(ctx context.Context, id string, order func(entry) []Member) error {
	defer n.settling.Lock(id)()
	self := n.number.Load()
	e, err := n.look(ctx, id)
	if err != nil || !e.visible() || slices.Contains(e.holders, self) {
		return err
	}
	options := []blockd.PutOption{blockd.WithSize(e.size), blockd.WithLevel(e.level)}
	if e.level != blockd.MemoryOnly && e.placement != withReaders { // it may take the place of a durable one
		options = append(options, blockd.Durable())
	}
	if err := n.copyReplica(ctx, e, order(e), n.store, options...); err != nil {
		return err
	}
	now, err := n.update(ctx, id, func(now entry) (entry, bool) { return now.with(self), now.generation == e.generation })
	if err == nil && now.generation != e.generation {
		return n.store.Delete(ctx, e.replicaID())
	}
	return err
}

type loss struct {
	replica entry
	how     backend.Loss
}

// reportLoss is called by the store.
func (n *Node) reportLoss(id string, how backend.Loss) {
	select {
	case n.losses <- loss{replicaOf(id), how}:
	default:
		n.reconcileBell.ring()
	}
}

func (n *Node) keepReporting() {
	ctx := backend.Inside(n.life)
	_ = inBatches(ctx, func(yield func(int, loss) bool) {
		for {
			select {
			case l := <-n.losses:
				if !yield(0, l) {
					return
				}
			case <-n.Done():
				return
			}
		}
	}, func(ctx context.Context, _ int, l loss) error {
		if _, err := n.disown(ctx, l.replica, l.how); err != nil {
			n.reconcileBell.ring()
		}
		return nil
	})
}
