package cluster

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/journal"
)

// drop deletes a replica that is not listed, unless its put may yet be committed. known is the
// stamp of what the node last knew of the id.
func (n *Node) drop(ctx context.Context, replica entry, known journal.Stamp, putEnded bool) (bool, error) {
	defer n.replicaLocks.Lock(replica.id)()
	read := &change{request: request{id: replica.id}}
	e, err := n.commit(ctx, read)
	if err != nil {
		return false, err
	}
	current := e.generation == replica.generation
	listed := current && e.heldBy(n.number.Load())
	mayBeCommitted := !current && !putEnded
	if listed || mayBeCommitted {
		return false, nil
	}
	err = n.store.Delete(ctx, replica.replicaID())
	// A delete is dated as early as it can have been. The present would put it above the puts
	// that etcd has lost, if it was restored and this node knew of none of them.
	note := journal.Note{ID: replica.id, Stamp: min(known+1, journal.At(n.journal.Seen().Era(), read.answeredAt))}
	if e.exists() {
		note = n.noteOn(e)
	}
	if !current {
		note.Retired = replica.generation
	}
	n.record(ctx, false, note)
	return err == nil, ignoreMissing(err)
}

// clockSkew is how much earlier than its entry a replica may seem to expire.
const clockSkew = 2 * time.Second

// disown takes this node off an entry whose replica it lacks. One that was evicted
// is not to be made again.
func (n *Node) disown(ctx context.Context, replica entry, how backend.Loss) (disowned bool, err error) {
	defer n.replicaLocks.Lock(replica.id)()
	self := n.number.Load()
	e, err := n.update(ctx, replica.id, func(e entry) (entry, bool) {
		_, err := n.store.Stat(ctx, e.replicaID())
		if e.expiry != 0 && time.Until(time.UnixMilli(e.expiry)) < clockSkew {
			how = backend.Evicted
		}
		if how == backend.Evicted && len(e.holders) <= e.want {
			e.want = max(e.want-1, 1)
		}
		disowned = e.generation == replica.generation && e.heldBy(self) && errors.Is(err, blockd.ErrNotFound)
		e = e.without(self)
		e.lost = how == backend.Damaged && n.roster.Load().strands(e)
		return e, disowned
	})
	if err != nil || !disowned {
		return false, err
	}
	switch {
	case len(e.holders) > 0 && len(e.holders) < e.want:
		n.repairWanted.Store(true)
	case len(e.holders) == 0 && how == backend.Damaged && e.level != blockd.MemoryOnly:
		n.log.Error("a block is lost with its last replica", "id", e.id)
	}
	return true, nil
}

// pull makes this node a holder of an id, by copying it from the first of the holders
// that order lists and that answers. It takes the place of the node with the number
// replaced, if the block can then do without that.
func (n *Node) pull(ctx context.Context, id string, replaced int64, order func(entry) []Member) error {
	defer n.replicaLocks.Lock(id)()
	self := n.number.Load()
	e, err := n.look(ctx, id)
	if err != nil || !e.visible() || e.heldBy(self) {
		return err
	}
	options := []blockd.PutOption{blockd.WithSize(e.size), blockd.WithLevel(e.level), e.lifetime}
	if e.level != blockd.MemoryOnly && e.placement != withReaders { // it may take the place of a durable one
		options = append(options, blockd.Durable())
	}
	if err := n.copyReplica(ctx, e, order(e), n.store, e.replicaID(), options...); err != nil {
		return err
	}
	now, err := n.updateFrom(ctx, e, func(now entry) (entry, bool) {
		return now.with(self).sparing(replaced, n.roster.Load()), now.generation == e.generation
	})
	if err == nil && now.generation != e.generation {
		return n.store.Delete(ctx, e.replicaID())
	}
	return err
}

type loss struct {
	replica entry
	how     backend.Loss
}

// reportLoss is called by the store when it has lost a replica, so it must not wait. A
// loss that finds no room is left to the next comparison with the catalogue.
func (n *Node) reportLoss(id string, how backend.Loss) {
	select {
	case n.losses <- loss{replicaOf(id), how}:
	default:
		n.reconcileBell.Ring()
	}
}

// keepReporting takes this node off the entries of the replicas that the store loses.
func (n *Node) keepReporting() {
	losses := func(yield func(entry, backend.Loss) bool) {
		for {
			select {
			case l := <-n.losses:
				if !yield(l.replica, l.how) {
					return
				}
			case <-n.Done():
				return
			}
		}
	}
	_ = inBatches(backend.Inside(n.life), losses, func(ctx context.Context, replica entry, how backend.Loss) error {
		if _, err := n.disown(ctx, replica, how); err != nil {
			n.reconcileBell.Ring()
		}
		return nil
	})
}

// The paths below replicaPath. Each goes on with an id, and the last with a node's number first.
const pullPath, dropPath, repairPath, replacePath = "pull/", "drop/", "repair/", "replace/"

// askNode has a node pull or drop a replica, or repair a block.
func (n *Node) askNode(ctx context.Context, m Member, path string) error {
	ctx, cancel := context.WithTimeout(ctx, 24*time.Hour) // a long copy shows no progress
	defer cancel()
	if n.isSelf(m) {
		return n.doAsAsked(ctx, path)
	}
	_, err := n.call(ctx, m, http.MethodPost, replicaPath+path)
	return atNode(m, err)
}

// askToPull has a node pull a replica, in the place of the holder replaced unless that is zero.
// A node of the first release leaves that holder for trim to take off.
func (n *Node) askToPull(ctx context.Context, m Member, id string, replaced int64) error {
	if replaced == 0 || !m.work.Journals {
		return n.askNode(ctx, m, pullPath+id)
	}
	return n.askNode(ctx, m, replacePath+strconv.FormatInt(replaced, 10)+"/"+id)
}

// doAsAsked is the other end of askNode.
func (n *Node) doAsAsked(ctx context.Context, path string) error {
	ctx = backend.Inside(ctx)
	if id, ok := strings.CutPrefix(path, repairPath); ok {
		return n.repairNow(ctx, id)
	}
	if id, ok := strings.CutPrefix(path, pullPath); ok {
		return n.pull(ctx, id, 0, n.liveHolders)
	}
	if rest, ok := strings.CutPrefix(path, replacePath); ok {
		digits, id, _ := strings.Cut(rest, "/")
		replaced, _ := strconv.ParseInt(digits, 10, 64)
		return n.pull(ctx, id, replaced, n.liveHolders)
	}
	e, err := n.look(ctx, strings.TrimPrefix(path, dropPath))
	if e.exists() {
		_, err = n.drop(ctx, e, n.stampOf(e), true)
	}
	return err
}
