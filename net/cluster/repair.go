package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lockorder"
)

// repairWidth is how many blocks are repaired at once.
const repairWidth = 16

// Health is what the leader found in its latest pass over the catalogue.
type Health struct {
	Checked time.Time `json:"checked,omitzero"`
	Blocks  int64     `json:"blocks"`
	// Short counts the blocks that are left with fewer replicas than they should
	// have, and Unreachable those of them that have none on a member.
	Short       int64 `json:"short"`
	Unreachable int64 `json:"unreachable"`
}

func (n *Node) keepRepairing() {
	for rest := time.Duration(0); n.pause(rest, n.repairBell); {
		rest = 4 * n.options.Lease
		if !n.leads() {
			continue
		}
		start := time.Now()
		err := n.repair(backend.Inside(n.life))
		draining := slices.ContainsFunc(n.roster.Load().members, func(m Member) bool { return m.Live && m.Draining && m.Replicas > 0 })
		switch {
		case err != nil && n.life.Err() == nil:
			n.log.Warn("cannot repair all blocks", "error", err)
			rest = n.options.Lease / 4
		case draining: // puts that were in flight may land on that node yet
			rest = max(n.options.Lease/4, time.Since(start))
		default:
			rest = max(rest, min(restFactor*time.Since(start), time.Hour))
		}
	}
}

// repair makes one pass over the catalogue. It goes on after a block's failure.
func (n *Node) repair(ctx context.Context) error {
	if _, err := n.refreshRoster(ctx); err != nil {
		return err
	}
	var (
		group   errgroup.Group
		mu      lockorder.Mutex
		health  Health
		failure error
	)
	group.SetLimit(repairWidth)
	count := func(e entry, err error) {
		mu.Lock()
		defer mu.Unlock()
		failure = cmp.Or(failure, err)
		live := len(n.roster.Load().live(e.holders))
		if e.visible() && len(e.holders) > 0 && !backend.IsHidden(e.id) {
			health.Blocks++
			if live < e.want {
				health.Short++
			}
			if live == 0 {
				health.Unreachable++
			}
		}
	}
	for e, err := range n.entries(ctx, "", "") {
		if err != nil || !n.leads() {
			return cmp.Or(group.Wait(), err)
		}
		if e.settled(n.roster.Load()) {
			count(e, nil)
			continue
		}
		group.Go(func() error {
			repaired, err := n.repairBlock(ctx, e, n.pace)
			count(repaired, err)
			return nil
		})
	}
	_ = group.Wait()
	health.Checked = time.Now().UTC().Truncate(time.Second)
	_, err := n.guarded(ctx, n.etcd.put(healthKey, encode(health)))
	return cmp.Or(failure, err)
}

// fitHolders returns the holders whose replicas count: those that are live and may keep one.
func (e entry) fitHolders(r *roster) []Member {
	return slices.DeleteFunc(r.live(e.holders), func(m Member) bool { return !e.fits(m) })
}

// settled reports whether repair has nothing to do for e.
func (e entry) settled(r *roster) bool {
	var fit int
	for _, number := range e.holders {
		if m := r.byNumber[number]; m != nil && e.fits(*m) {
			fit++
		}
	}
	return e.visible() && fit == len(e.holders) && (fit == e.want || fit > e.want && e.placement == withReaders)
}

// repairBlock brings a block to its count, as far as there are nodes, and returns its entry.
func (n *Node) repairBlock(ctx context.Context, e entry, pace func(bytes int64)) (entry, error) {
	if !e.visible() {
		c := swap(e, entry{})
		if _, err := n.commit(ctx, c); err != nil || !c.made {
			return entry{}, err
		}
		n.janitor.remove(ctx, e)
		return entry{}, nil
	}
	r := n.roster.Load()
	var failure error
	if live, lacking := r.live(e.holders), e.want-len(e.fitHolders(r)); lacking > 0 && len(live) > 0 {
		failure = n.addReplicas(ctx, e, n.rank(r, e, e.fitHolders(r)), lacking, pace)
		now, err := n.look(ctx, e.id)
		if err != nil || now.generation != e.generation {
			return now, err
		}
		e = now
	}
	e, err := n.trim(ctx, e)
	return e, backend.Failed("repair", e.id, cmp.Or(failure, err))
}

// addReplicas asks one candidate after another to pull e, until so many have. If too
// few do, it returns the first failure, if there was any.
func (n *Node) addReplicas(ctx context.Context, e entry, candidates []Member, lacking int, pace func(bytes int64)) (failure error) {
	for _, m := range candidates {
		pace(e.size)
		if err := n.askNode(ctx, m, pullPath+e.id); err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		n.repaired.Add(1)
		lacking--
		if lacking == 0 {
			return nil
		}
	}
	return failure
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
	for _, m := range r.live(e.holders) {
		if !slices.Contains(to.holders, m.number) {
			_ = n.askNode(ctx, m, dropPath+e.id) // if this fails, the node finds out when it next reconciles
		}
	}
	return to, nil
}

// pace keeps repair's copies within their rate.
func (n *Node) pace(bytes int64) {
	n.pacing.Lock()
	wait := max(time.Until(n.pacedUntil), 0)
	n.pacedUntil = time.Now().Add(wait + time.Duration(float64(bytes)/float64(n.options.RepairRate)*float64(time.Second)))
	n.pacing.Unlock()
	n.pause(wait, nil)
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
	_, err = n.update(ctx, id, func(e entry) (entry, bool) {
		e.want = replicas
		return e, e.visible()
	})
	if err != nil {
		return err
	}
	for tries := 3; ; tries-- {
		e, err := n.look(ctx, id)
		switch {
		case err != nil:
			return err
		case !e.visible():
			return blockd.ErrNotFound
		case e.settled(n.roster.Load()):
			return nil
		case tries == 0:
			return fmt.Errorf("%w: it has %d replicas so far", blockd.ErrUnavailable, len(e.fitHolders(n.roster.Load())))
		}
		if _, err := n.repairBlock(backend.Inside(ctx), e, func(int64) {}); err != nil {
			return err
		}
	}
}
