package cluster

import (
	"context"
	"errors"
	"fmt"
	"iter"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd"
)

// A lookup reads one entry for any number of callers, who all came before it was sent.
type lookup struct{ request }

// look returns an id's entry as of some moment during the call.
func (n *Node) look(ctx context.Context, id string) (entry, error) {
	if err := n.admit(ctx); err != nil {
		return entry{}, err
	}
	l := n.lookups.join(&lookup{request{id: id}})
	select {
	case <-l.done:
		return l.entry, l.err
	case <-ctx.Done():
		return entry{}, ctx.Err()
	}
}

func (n *Node) sendLookups(batch []*lookup) error {
	ops := make([]clientv3.Op, len(batch))
	for i, l := range batch {
		ops[i] = n.etcd.get(blockKeys + l.id)
	}
	reply, err := n.guarded(n.life, ops...)
	if err != nil {
		return err
	}
	for i, l := range batch {
		l.entry, l.err = n.entryOf(found(reply, i))
		n.recent.note(l.id, l.entry)
	}
	return nil
}

// A change sets or deletes an entry. One that does neither reads it, after all of
// this node's earlier changes have landed or can no longer land.
type change struct {
	request
	to     entry
	delete bool
	// Unless it is blind, a change is made only if the entry is at this revision,
	// which is zero for a missing one.
	revision int64
	blind    bool
	// fresh says that to is the entry of a put that has not ended, and so needs that put's session.
	fresh bool

	// These are set with the answer.
	made   bool
	madeAt int64 // a revision
}

// swap returns the change that replaces an entry, provided that it is still as it was
// read. If to has no holders, the entry is deleted.
func swap(from, to entry) *change {
	if len(to.holders) == 0 {
		return &change{request: request{id: from.id}, to: to, delete: true, revision: from.revision}
	}
	return &change{request: request{id: to.id}, to: to, revision: from.revision}
}

// commit returns the entry as it was, whether or not the change was made. After
// [blockd.ErrUnavailable], nobody knows which.
func (n *Node) commit(ctx context.Context, c *change) (entry, error) {
	if err := n.admit(ctx); err != nil {
		return entry{}, err
	}
	n.changes.add(c)
	sent, err := n.changes.await(ctx, c)
	if err != nil && sent {
		return entry{}, fmt.Errorf("%w: %w while committing", blockd.ErrUnavailable, err)
	}
	if err != nil {
		return entry{}, err
	}
	return c.entry, c.err
}

func (n *Node) sendChanges(batch []*change) error {
	s := n.session.Load()
	if n.doubt.Load() {
		if err := n.moveFence(s); err != nil {
			return err
		}
	}
	var lost lossNote
	ops := make([]clientv3.Op, len(batch))
	for i, c := range batch {
		ops[i] = n.operation(c, s)
		if c.to.lost {
			lost.add(c.to)
		}
	}
	ops = append(ops, lost.ops(n.etcd)...)
	fenceHolds := n.etcd.at(fenceKeys+n.identity.Name, s.fence.Load())
	reply, err := n.etcd.txn(n.life, []clientv3.Cmp{fenceHolds, n.remembered()}, ops...)
	// A refusal is a doubt too: an earlier move of the fence may have landed late.
	n.doubt.Store(err != nil || !reply.Succeeded)
	if err != nil {
		return err
	}
	if !reply.Succeeded {
		n.sessionBell.Ring()
		return errSessionOver
	}
	for i, c := range batch {
		nested := (*clientv3.TxnResponse)(reply.Responses[i].GetResponseTxn())
		c.entry, err = n.entryOf(found(nested, 0))
		if !c.blind { // a blind change can replace what cannot be read
			c.err = errors.Join(c.err, err)
		}
		c.made = len(nested.Responses) > 1
		switch c.madeAt = reply.Header.Revision; {
		case c.made && c.delete:
			n.recent.note(c.id, entry{})
		case c.made:
			n.recent.note(c.id, c.to)
		}
	}
	return nil
}

// moveFence sees to it that no commit that went unanswered can still land.
func (n *Node) moveFence(s *session) error {
	e, fence := n.etcd, fenceKeys+n.identity.Name
	mine := clientv3.Compare(clientv3.LeaseValue(e.prefix+fence), "=", s.lease)
	reply, err := e.txn(n.life, []clientv3.Cmp{mine}, e.put(fence, nil, clientv3.WithLease(s.lease)))
	if err != nil {
		return err
	}
	s.fence.Store(reply.Header.Revision) // if the lease is gone, so is the fence
	return nil
}

// operation returns a change's part of the transaction, which first reads the entry.
func (n *Node) operation(c *change, s *session) clientv3.Op {
	e, key := n.etcd, blockKeys+c.id
	var conditions []clientv3.Cmp
	if !c.blind {
		conditions = append(conditions, e.at(key, c.revision))
	}
	read := []clientv3.Op{e.get(key)}
	switch {
	case c.fresh && c.to.generation>>countBits != s.number: // its replicas may have been collected
		c.err = errSessionOver
	case c.delete:
		return clientv3.OpTxn(conditions, append(read, e.delete(key)), read)
	case c.to.exists():
		return clientv3.OpTxn(conditions, append(read, e.put(key, c.to.encode())), read)
	}
	return clientv3.OpTxn(nil, read, nil)
}

// update changes an entry, and starts again if another change comes between. It
// leaves alone one that is missing or for which edit returns false.
func (n *Node) update(ctx context.Context, id string, edit func(entry) (entry, bool)) (entry, error) {
	e, err := n.look(ctx, id)
	for err == nil && e.exists() {
		to, wanted := edit(e)
		if !wanted {
			break
		}
		c := swap(e, to)
		e, err = n.commit(ctx, c)
		if err == nil && c.made {
			return to, nil
		}
	}
	return e, err
}

// entries yields the entries whose ids have a prefix and are not below from.
func (n *Node) entries(ctx context.Context, prefix, from string) iter.Seq2[entry, error] {
	return func(yield func(entry, error) bool) {
		for kv, err := range n.scan(ctx, blockKeys+prefix, blockKeys+from) {
			var e entry
			if err == nil {
				e, err = n.entryOf(kv)
			}
			if err != nil {
				yield(e, err)
				return
			}
			if !yield(e, nil) {
				return
			}
		}
	}
}
