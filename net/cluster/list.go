package cluster

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// List yields the cluster's blocks whose ids start with prefix, in id order, with
// their holders. It asks no other node, so the Tier of a block that is not here
// follows from its level.
func (n *Node) List(ctx context.Context, prefix string, options ...blockd.ReadOption) iter.Seq2[blockd.Info, error] {
	from := max(backend.Apply(options).After+"\x00", backend.FirstVisible)
	return func(yield func(blockd.Info, error) bool) {
		if err := n.admit(ctx); err != nil {
			yield(blockd.Info{}, backend.Failed("list", prefix, err))
			return
		}
		for e, err := range n.entries(ctx, prefix, from) {
			if err != nil {
				yield(blockd.Info{}, backend.Failed("list", prefix, err))
				return
			}
			if !e.visible() {
				continue
			}
			if !yield(n.info(e, n.guessTier(ctx, e)), nil) {
				return
			}
		}
	}
}

func (n *Node) guessTier(ctx context.Context, e entry) blockd.Tier {
	if slices.Contains(e.holders, n.number.Load()) {
		if info, err := n.store.Stat(backend.Inside(ctx), e.replicaID()); err == nil {
			return info.Tier
		}
	}
	if e.level == blockd.MemoryOnly {
		return blockd.TierMemory
	}
	return blockd.TierDisk
}

// Locate describes many blocks as List does, in few transactions. The Info of an id
// that has no block is zero.
func (n *Node) Locate(ctx context.Context, ids ...string) ([]blockd.Info, error) {
	infos := make([]blockd.Info, len(ids))
	err := inBatches(ctx, slices.All(ids), func(ctx context.Context, i int, id string) error {
		if err := blockd.CheckID(id); err != nil {
			return err
		}
		e, err := n.look(ctx, id)
		if e.visible() {
			infos[i] = n.info(e, n.guessTier(ctx, e))
		}
		return backend.Failed("locate", id, err)
	})
	if err != nil {
		return nil, err
	}
	return infos, nil
}

// inBatches calls work for each item, for enough of them at once to fill transactions.
// It stops at the first error.
func inBatches[K, V any](ctx context.Context, items iter.Seq2[K, V], work func(context.Context, K, V) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(2 * maxBatch)
	for k, v := range items {
		group.Go(func() error { return work(running, k, v) })
		if running.Err() != nil {
			break
		}
	}
	return cmp.Or(group.Wait(), ctx.Err())
}
