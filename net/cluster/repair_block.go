package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// fitHolders returns the holders that are live and may keep a replica.
func (e entry) fitHolders(r *roster) []Member {
	return slices.DeleteFunc(r.live(e.holders), func(m Member) bool { return !e.fits(m) })
}

// countsOn reports whether a holder's replica counts: it is fit, or is expected back.
func (e entry) countsOn(m *Member) bool { return m != nil && (e.fits(*m) || m.Away && !m.Draining) }

func (e entry) counted(r *roster) (count int) {
	for _, number := range e.holders {
		if e.countsOn(r.byNumber[number]) {
			count++
		}
	}
	return count
}

// settled reports whether repair has nothing to do for e.
func (e entry) settled(r *roster) bool {
	count := e.counted(r)
	return e.visible() && count == len(e.holders) && (count == e.want || count > e.want && e.placement == withReaders)
}

// isStuck reports that e lacks replicas, that no node could take one, and that there is nothing to trim.
func (n *Node) isStuck(r *roster, e entry) bool {
	return e.visible() && e.counted(r) < e.want &&
		!slices.ContainsFunc(e.holders, func(h int64) bool { return r.byNumber[h] == nil }) &&
		!slices.ContainsFunc(r.members, func(m Member) bool { return e.fits(m) && !e.heldBy(m.number) })
}

// sparing returns e without a holder, if the others are enough.
func (e entry) sparing(holder int64, r *roster) entry {
	if rest := e.without(holder); len(rest.fitHolders(r)) >= e.want {
		return rest
	}
	return e
}

// repairBlock brings a block to its count, as far as there are nodes, and returns its entry.
func (n *Node) repairBlock(ctx context.Context, e entry, pace func(bytes int64)) (entry, error) {
	if !e.visible() {
		_, err := n.commit(ctx, swap(e, entry{}))
		return entry{}, err
	}
	r := n.roster.Load()
	var failure error
	if e.counted(r) < e.want && len(r.live(e.holders)) > 0 {
		var expected entry
		if expected, failure = n.addReplicas(ctx, r, e, pace); expected.settled(r) {
			return expected, nil
		}
		now, err := n.look(ctx, e.id)
		if err != nil || now.generation != e.generation {
			return now, err
		}
		e = now
	}
	e, err := n.trim(ctx, e)
	return e, backend.Failed("repair", e.id, cmp.Or(failure, err))
}

// addReplicas asks one candidate after another to pull e, until it has its count. It returns
// the entry that should have come of that and, if too few did, the first failure.
func (n *Node) addReplicas(ctx context.Context, r *roster, e entry, pace func(bytes int64)) (_ entry, failure error) {
	for _, m := range n.rank(r, e, e.fitHolders(r)) {
		var replaced int64
		if i := slices.IndexFunc(e.holders, func(h int64) bool { return !e.countsOn(r.byNumber[h]) }); i >= 0 && m.work.Journals {
			replaced = e.holders[i]
		}
		pace(e.size)
		if err := n.askToPull(ctx, m, e.id, replaced); err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		n.repaired.Add(1)
		e = e.with(m.number).sparing(replaced, r)
		n.askToDrop(ctx, r, e, replaced)
		if e.counted(r) >= e.want {
			return e, nil
		}
	}
	return e, failure
}

// askToDrop has those of some nodes that e no longer lists delete their replicas. One that
// fails to finds out when it next reconciles.
func (n *Node) askToDrop(ctx context.Context, r *roster, e entry, nodes ...int64) {
	for _, m := range r.live(nodes) {
		if !e.heldBy(m.number) {
			_ = n.askNode(ctx, m, dropPath+e.id)
		}
	}
}

// trim takes holders off an entry: those that were removed for good, and any that
// it can do without, once enough others have shown that they have the block.
func (n *Node) trim(ctx context.Context, e entry) (entry, error) {
	r := n.roster.Load()
	if slices.ContainsFunc(e.holders, func(h int64) bool { return r.byNumber[h] == nil }) { // that holder may have only just joined
		var err error
		if r, err = n.refreshRoster(ctx); err != nil {
			return e, err
		}
	}
	to := e
	to.holders = slices.DeleteFunc(slices.Clone(e.holders), func(h int64) bool { return r.byNumber[h] == nil })
	if fit := e.fitHolders(r); len(fit) >= e.want && !e.settled(r) {
		var kept []int64
		for _, m := range n.options.Policy.Rank(fit, nil, 0) {
			store, err := n.storeOf(m)
			if err == nil {
				_, err = store.Stat(ctx, e.replicaID())
			}
			if err == nil && (len(kept) < e.want || e.placement == withReaders) {
				kept = append(kept, m.number)
			}
		}
		if len(kept) >= e.want {
			to.holders = kept
		}
	}
	if len(to.holders) == len(e.holders) {
		return e, nil
	}
	c := swap(e, to)
	if now, err := n.commit(ctx, c); err != nil || !c.made {
		return now, err
	}
	if len(to.holders) == 0 {
		n.log.Error("a block is lost with the node that was removed", "id", e.id)
	}
	n.askToDrop(ctx, r, to, e.holders...)
	return to, nil
}

// Replicate changes how many replicas a block has, and returns when it has them. After
// an error, repair goes on trying for the new count.
func (n *Node) Replicate(ctx context.Context, id string, replicas int) error {
	if err := blockd.CheckID(id); err != nil {
		return err
	}
	if replicas < 1 || replicas > blockd.MaxReplicas {
		return backend.Failed("replicate", id, fmt.Errorf("%w: the number of replicas must be 1 to %d", blockd.ErrInvalidOption, blockd.MaxReplicas))
	}
	return backend.Failed("replicate", id, n.replicate(ctx, id, replicas))
}

func (n *Node) replicate(ctx context.Context, id string, replicas int) error {
	r, err := n.refreshRoster(ctx)
	if err != nil {
		return err
	}
	if nodes := len(n.rank(r, entry{}, nil)); nodes < replicas {
		return tooFewNodes(replicas, nodes)
	}
	e, err := n.update(ctx, id, func(e entry) (entry, bool) {
		e.want = replicas
		return e, e.visible()
	})
	for tries := 3; err == nil && e.visible(); tries-- {
		if tries == 0 {
			return fmt.Errorf("%w: it has %d replicas so far", blockd.ErrUnavailable, len(e.fitHolders(n.roster.Load())))
		}
		// The steward hears of the new count too, and two that repair a block copy it twice.
		if steward := n.roster.Load().steward(e); steward != nil {
			err = n.askNode(ctx, *steward, repairPath+id)
		} else {
			err = n.repairNow(backend.Inside(ctx), id)
		}
		if err != nil {
			return err
		}
		if e, err = n.look(ctx, id); err == nil && e.settled(n.roster.Load()) {
			return nil
		}
	}
	return cmp.Or(err, blockd.ErrNotFound)
}

// repairNow repairs a block for a caller who waits, and so at full speed.
func (n *Node) repairNow(ctx context.Context, id string) error {
	defer n.repairLocks.Lock(id)()
	r, err := n.refreshRoster(ctx)
	if err != nil {
		return err
	}
	e, err := n.look(ctx, id)
	if err == nil && e.visible() && !e.settled(r) {
		_, err = n.repairBlock(ctx, e, func(int64) {})
	}
	return err
}
