package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/journal"
)

// A lookup reads one entry for any number of callers, who all came before it was sent.
type lookup struct{ request }

// look returns an id's entry as of some moment during the call.
func (n *Node) look(ctx context.Context, id string) (entry, error) {
	if err := n.mayAskEtcd(ctx); err != nil {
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
	made       bool
	answeredAt int64     // a revision
	parcels    []*parcel // those that tell the holders of a durable put
}

func (c *change) writes() bool { return c.delete || c.to.exists() }

// swap returns the change that replaces an entry, provided that it is still as it was
// read. If to has no holders, the entry is deleted.
func swap(from, to entry) *change {
	if len(to.holders) == 0 {
		return &change{request: request{id: from.id}, to: entry{lost: to.lost, flags: to.flags}, delete: true, revision: from.revision}
	}
	return &change{request: request{id: to.id}, to: to, revision: from.revision}
}

// commit returns the entry as it was, whether or not the change was made. After
// [blockd.ErrUnavailable], nobody knows which.
func (n *Node) commit(ctx context.Context, c *change) (entry, error) {
	if err := n.mayAskEtcd(ctx); err != nil {
		return entry{}, err
	}
	if c.to.exists() && !c.fresh {
		c.to.born = cmp.Or(c.to.born, journal.At(n.journal.Seen().Era(), c.revision))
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
	if !n.etcd.alarmed() {
		err := n.sendFenced(batch)
		if !errors.Is(err, rpctypes.ErrNoSpace) {
			return err
		}
		for _, c := range batch { // etcd may have made them all the same
			c.err = err
		}
	}
	// etcd takes no put now, not even of the fence. A delete may land late without harm.
	deletes := slices.DeleteFunc(slices.Clone(batch), func(c *change) bool {
		if c.err = cmp.Or(c.err, errAlarmed); c.delete && !c.to.lost || !c.writes() && !n.doubt.Load() && n.session.Load() != nil {
			c.err = nil
		}
		return c.err != nil
	})
	if err := n.mayAskEtcd(n.life); err != nil {
		return err
	}
	reply, err := n.transact(deletes, n.remembered(), nil)
	if err == nil && !reply.Succeeded {
		return errForgetful
	}
	n.announce(deletes)
	return err
}

func (n *Node) sendFenced(batch []*change) error {
	s := n.session.Load()
	if s == nil {
		return errSessionOver
	}
	if n.doubt.Load() {
		if err := n.moveFence(s); err != nil {
			return err
		}
	}
	var lost lossNote
	batch = slices.DeleteFunc(slices.Clone(batch), func(c *change) bool {
		if c.fresh && c.to.generation>>countBits != s.number { // its replicas may have been collected
			c.err = errSessionOver
		}
		if c.to.lost {
			lost.add(c.to)
		}
		return c.err != nil
	})
	extra, writes := lost.ops(n.etcd), slices.ContainsFunc(batch, (*change).writes)
	if writes {
		extra = append(extra, n.etcd.put(changesKey, nil))
	}
	era := n.journal.Seen().Era()
	reply, err := n.transact(batch, append(n.remembered(), n.etcd.at(fenceKeys+n.identity.Name, s.fence.Load())), extra)
	// A refusal is a doubt too: an earlier move of the fence may have landed late.
	n.doubt.Store(err != nil && !errors.Is(err, rpctypes.ErrNoSpace) || err == nil && !reply.Succeeded)
	if err != nil {
		return err
	}
	if !reply.Succeeded {
		n.sessionBell.Ring()
		return errSessionOver
	}
	if writes {
		n.journal.Witness(journal.At(era, reply.Header.Revision))
	}
	n.announce(batch)
	return nil
}

// announce has the holders told of the changes that were made.
func (n *Node) announce(batch []*change) {
	notices := make([]notice, 0, len(batch))
	for _, c := range batch {
		if c.made {
			n.recent.note(c.id, c.to)
			notices = append(notices, n.noticeOf(c))
		}
	}
	n.courier.send(notices...)
}

func (n *Node) noticeOf(c *change) notice {
	old, now := c.entry, c.to
	now.id, now.revision = c.id, c.answeredAt
	told := notice{note: n.noteOn(now), to: now.holders}
	if old.generation != now.generation {
		told.note.Retired = old.generation
	}
	for _, holder := range old.holders {
		if !now.heldBy(holder) {
			told.to = append(slices.Clip(told.to), holder)
		}
	}
	switch {
	case c.fresh && now.flags&durable != 0:
		told.durable, told.parcels = true, &c.parcels
	case c.fresh && old.exists() && old.level != blockd.MemoryOnly && now.level != blockd.MemoryOnly:
		told.durable = true // a crash must not leave the journals with a version that is gone
	}
	return told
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

// update changes an entry, and starts again if another change comes between. It
// leaves alone one that is missing or for which edit returns false.
func (n *Node) update(ctx context.Context, id string, edit func(entry) (entry, bool)) (entry, error) {
	e, err := n.look(ctx, id)
	if err != nil {
		return e, err
	}
	return n.updateFrom(ctx, e, edit)
}

// updateFrom is update for an entry that has been read.
func (n *Node) updateFrom(ctx context.Context, e entry, edit func(entry) (entry, bool)) (_ entry, err error) {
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
