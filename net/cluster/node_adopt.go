package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// adopt moves the blocks that the store had before it first joined into the cluster.
// Any that cannot move, as when the cluster has its id, stays where it is.
func (n *Node) adopt(ctx context.Context) error {
	if !n.adopted.Load() {
		if err := inBatches(ctx, n.store.List(ctx, ""), n.tryAdopting); err != nil {
			return err
		}
		n.adopted.Store(true)
	}
	if left := n.store.Stats().Blocks; left > 0 {
		n.options.Logger.Warn("the store has blocks that are not the cluster's: they are kept, and not served", "blocks", left)
	}
	return nil
}

// tryAdopting takes one step of a listing. It passes on only those errors that say
// nothing about the block, and logs the rest.
func (n *Node) tryAdopting(ctx context.Context, info blockd.Info, err error) error {
	if err == nil {
		err = n.adoptBlock(ctx, info)
	}
	if err == nil {
		return nil
	}
	stopping := n.admit(ctx) != nil
	if stopping || errors.Is(err, blockd.ErrUnavailable) {
		return err
	}
	n.log.Warn("cannot adopt a block", "id", info.ID, "error", err)
	return nil
}

// adoptBlock writes one replica, and leaves the others to repair: this may be the
// only node so far.
func (n *Node) adoptBlock(ctx context.Context, info blockd.Info) error {
	block, err := n.store.Get(ctx, info.ID)
	if err != nil {
		return err
	}
	defer block.Close()
	o := backend.PutOptions{
		Level: uint8(info.Level), Durable: info.Level != blockd.MemoryOnly, IfAbsent: true, HasSize: true, Size: block.Size(),
		Replicas: 1, HasTTL: !info.Expires.IsZero(), TTL: max(time.Until(info.Expires), 1),
	}
	p, err := n.beginPut(ctx, info.ID, o, anywhere)
	if err != nil {
		return err
	}
	p.entry.want = n.options.Replicas
	if err := p.copyFrom(block); err != nil {
		return err
	}
	return n.store.Delete(ctx, info.ID)
}
