package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// Sync returns when all puts and deletes that returned before it would survive a
// power cut on every node that is a member.
func (n *Node) Sync(ctx context.Context) error {
	r, err := n.refreshRoster(ctx)
	if err == nil {
		err = n.syncNodes(ctx, slices.DeleteFunc(slices.Clone(r.members), func(m Member) bool { return !m.Live }))
	}
	if err != nil {
		return fmt.Errorf("sync: %w", err)
	}
	return nil
}

func (n *Node) syncNodes(ctx context.Context, members []Member) error {
	errs := make([]error, len(members))
	inParallel(len(members), func(i int) {
		store, err := n.storeOf(members[i])
		if err == nil {
			err = store.Sync(ctx)
		}
		errs[i] = atNode(members[i], err)
	})
	return cmp.Or(errs...)
}
