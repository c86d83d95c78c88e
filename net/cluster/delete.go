package cluster

import (
	"context"
	"sync/atomic"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/verdict"
)

// Delete removes a block everywhere at one instant, or fails with
// [blockd.ErrNotFound]. Its space comes back later; see [Node.AwaitDeletes].
func (n *Node) Delete(ctx context.Context, id string) error {
	if err := backend.CheckID(ctx, id); err != nil {
		return err
	}
	existed, err := n.delete(ctx, id)
	if err == nil && !existed {
		err = blockd.ErrNotFound
	}
	return backend.Failed("delete", id, err)
}

func (n *Node) delete(ctx context.Context, id string) (existed bool, err error) {
	old, err := n.commit(ctx, &change{request: request{id: id}, delete: true, blind: true})
	if err == nil { // etcd has the delete, so there is nothing to lose
		n.writes.Delete(id, verdict.Receipt{})
	}
	return old.visible(), err
}

// DeletePrefix deletes the blocks whose ids start with prefix, which must not be
// empty, and returns their number.
func (n *Node) DeletePrefix(ctx context.Context, prefix string) (int, error) {
	if err := backend.CheckID(ctx, prefix); err != nil {
		return 0, err
	}
	var deleted atomic.Int64
	err := inBatches(ctx, n.entries(ctx, prefix, ""), func(_ context.Context, e entry, err error) error {
		if err != nil {
			return err
		}
		existed, err := n.delete(ctx, e.id)
		if existed {
			deleted.Add(1)
		}
		return err
	})
	return int(deleted.Load()), backend.Failed("delete prefix", prefix, err)
}

// AwaitDeletes returns when the holders have been asked to delete the replicas of
// all that this node has deleted or replaced so far, and have answered. A node that
// could not be reached deletes its own when it next compares them with the catalogue.
func (n *Node) AwaitDeletes(ctx context.Context) error {
	for _, p := range n.courier.underWay() {
		select {
		case <-p.done:
		case <-ctx.Done():
		}
	}
	return n.admit(ctx)
}
