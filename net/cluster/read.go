package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/blockapi"
	"github.com/blockd/blockd/net/internal/wire"
)

// Get opens a block, on this node if it has it. The block can be read until it is
// closed or ctx ends, and moves to another holder if its own fails.
//
// If no holder is a member any more, the error matches both [blockd.ErrNotFound] and
// [blockd.ErrUnavailable]: the block is back as soon as one of them is.
func (n *Node) Get(ctx context.Context, id string, options ...blockd.ReadOption) (*blockd.Block, error) {
	var src *source
	err := n.read(ctx, id, options, func(e entry, holders []Member) (err error) {
		src, err = n.openOn(backend.Inside(ctx), e, holders, options)
		return err
	})
	if err != nil {
		return nil, backend.Failed("get", id, err)
	}
	return src.block(), nil
}

// View is a store's View. A block that is elsewhere is copied into budgeted memory.
func (n *Node) View(ctx context.Context, id string, fn func([]byte) error, options ...blockd.ReadOption) error {
	var called bool
	var result error
	call := func(b []byte) error { //nolint:unparam // as View wants it
		called, result = true, blockd.ErrCorrupt // unless fn returns
		result = fn(b)
		return nil
	}
	err := n.read(ctx, id, options, func(e entry, holders []Member) error {
		inside := backend.Inside(ctx)
		if slices.ContainsFunc(holders, n.isSelf) {
			_ = n.store.View(inside, e.replicaID(), call, options...) // unless it calls fn, the holders are tried below
		}
		if called { // fn runs only once
			return nil
		}
		src, err := n.openOn(inside, e, holders, options)
		if err != nil {
			return err
		}
		defer src.Close()
		buf, err := n.task.Alloc(ctx, int(e.size))
		if err != nil {
			return err
		}
		defer buf.Free()
		if _, err = src.block().ReadAt(buf.Bytes(), 0); err != nil {
			return err
		}
		return call(buf.Bytes())
	})
	return cmp.Or(backend.Failed("view", id, err), result)
}

// Stat describes a block. Its Nodes are the holders that are members.
func (n *Node) Stat(ctx context.Context, id string, options ...blockd.ReadOption) (info blockd.Info, err error) {
	err = n.read(ctx, id, options, func(e entry, holders []Member) error {
		won, err := race(backend.Inside(ctx), n, holders, func(ctx context.Context, store blockapi.Store) (blockd.Tier, error) {
			info, err := store.Stat(ctx, e.replicaID())
			return info.Tier, err
		}, func(blockd.Tier) {})
		if err != nil {
			return err
		}
		won.cancel()
		info = n.info(e, won.value)
		return nil
	})
	return info, backend.Failed("stat", id, err)
}

// read calls try with an id's entry. If no holder could help, the block may have
// been replaced or moved meanwhile, so it looks again until nothing has changed.
func (n *Node) read(ctx context.Context, id string, options []blockd.ReadOption, try func(entry, []Member) error) error {
	if err := cmp.Or(backend.CheckID(ctx, id), n.admit(ctx)); err != nil {
		return err
	}
	stale := backend.Apply(options).Stale
	if stale && n.readRecent(id, try) {
		return nil
	}
	var triedRevision int64
	var triedHolders int
	var failure error
	for {
		e, err := n.look(ctx, id)
		if errors.Is(err, blockd.ErrUnavailable) && (stale || n.options.StaleReads) {
			if !stale && n.readRecent(id, try) { // a stale read has tried that already
				return nil
			}
			return n.readWithoutEtcd(ctx, id, try, err)
		}
		if err != nil {
			return err
		}
		if !e.visible() {
			return blockd.ErrNotFound
		}
		holders := n.roster.Load().live(e.holders)
		if len(holders) < len(e.holders) && (failure != nil || len(holders) == 0) { // the watch may lag
			r, err := n.refreshRoster(ctx)
			if err != nil {
				return err
			}
			// A node without a lease may be well, as all are after etcd has paused.
			holders = append(r.live(e.holders), n.answering(ctx, r.down(e.holders))...)
		}
		if e.revision == triedRevision && len(holders) <= triedHolders {
			return n.explainMiss(e, holders, failure)
		}
		failure = try(e, n.nearestFirst(holders))
		if failure == nil || errors.Is(failure, blockd.ErrNoMemory) {
			return failure
		}
		triedRevision, triedHolders = e.revision, len(holders)
	}
}

// explainMiss tells a block that is gone from one whose remaining holders are away.
func (n *Node) explainMiss(e entry, live []Member, failure error) error {
	lacking := errors.Is(failure, blockd.ErrNotFound) || errors.Is(failure, blockd.ErrCorrupt)
	if lacking && len(live) < len(e.holders) {
		return fmt.Errorf("%w: no member of the cluster has it", wire.ErrNoHolder)
	}
	return failure
}

// liveHolders returns those of e's holders that are members, the nearest first.
func (n *Node) liveHolders(e entry) []Member { return n.nearestFirst(n.roster.Load().live(e.holders)) }

// nearestFirst puts this node first, then its zone, and each group in random order.
func (n *Node) nearestFirst(members []Member) []Member {
	rand.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	distance := func(m Member) int {
		if n.isSelf(m) {
			return 0
		}
		if m.Zone == n.options.Zone {
			return 1
		}
		return 2
	}
	slices.SortStableFunc(members, func(a, b Member) int { return distance(a) - distance(b) })
	return members
}
