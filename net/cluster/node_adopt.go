package cluster

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// adopt moves the blocks that the store had before it first joined into the cluster.
// Any that cannot move, as when the cluster has its id, stays where it is.
func (n *Node) adopt(ctx context.Context) error {
	if !n.adopted.Load() {
		if err := inBatches(ctx, n.store.List(ctx, ""), func(ctx context.Context, info blockd.Info, err error) error {
			if err == nil {
				err = n.adoptBlock(ctx, info)
			}
			if err != nil && !errors.Is(err, blockd.ErrUnavailable) && n.admit(ctx) == nil {
				n.log.Warn("cannot adopt a block", "id", info.ID, "error", err)
				return nil
			}
			return err
		}); err != nil {
			return err
		}
		n.adopted.Store(true)
	}
	if left := n.store.Stats().Blocks; left > 0 {
		n.options.Logger.Warn("the store has blocks that are not the cluster's: they are kept, and not served", "blocks", left)
	}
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

// copyFrom does all of a put that has begun.
func (p *put) copyFrom(r io.Reader) error {
	w, err := p.stream()
	if err != nil {
		return err
	}
	defer w.Close()
	if _, err := w.ReadFrom(r); err != nil {
		return err
	}
	return w.Commit()
}
