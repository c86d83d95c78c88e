package cluster

import (
	"context"
	"iter"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd/internal/journal"
)

// A pair is what a node has of an id, and what the catalogue has. Either may be empty.
type pair struct {
	here  journal.Holding
	entry entry
}

// allPairs yields the ids that this node has anything of or is listed for, from a scan of the catalogue.
func (n *Node) allPairs(ctx context.Context) iter.Seq2[pair, error] {
	return func(yield func(pair, error) bool) {
		next, stop := iter.Pull2(n.journal.Holdings(ctx, ""))
		defer stop()
		here, hereErr, more := next()
		// passUpTo yields the holdings that sort before an id, or with "" all that are left.
		passUpTo := func(id string) bool {
			for ; more && (hereErr != nil || id == "" || here.ID < id); here, hereErr, more = next() {
				if !yield(pair{here: here}, hereErr) || hereErr != nil {
					return false
				}
			}
			return true
		}
		for e, err := range n.entries(ctx, "", "") {
			if err != nil {
				yield(pair{}, err)
				return
			}
			if !e.heldBy(n.number.Load()) {
				continue
			}
			if !passUpTo(e.id) {
				return
			}
			p := pair{entry: e}
			if more && here.ID == e.id {
				p.here = here
				here, hereErr, more = next()
			}
			if !yield(p, nil) {
				return
			}
		}
		passUpTo("")
	}
}

// ownPairs yields the ids that this node has anything of. It looks up only those that it
// holds or is said to, and so costs what the node has.
func (n *Node) ownPairs(ctx context.Context) iter.Seq2[pair, error] {
	return func(yield func(pair, error) bool) {
		var batch []journal.Holding
		flush := func() bool {
			defer func() { batch = batch[:0] }()
			ops := make([]clientv3.Op, len(batch))
			for i, h := range batch {
				ops[i] = n.etcd.get(blockKeys + h.ID)
			}
			reply, err := n.guarded(ctx, ops...)
			for i, h := range batch {
				var e entry
				if err == nil {
					e, err = n.entryOf(found(reply, i))
				}
				if !yield(pair{h, e}, err) || err != nil {
					return false
				}
			}
			return true
		}
		for h, err := range n.journal.Holdings(ctx, "") {
			if err != nil || len(h.Replicas) == 0 && !entryIn(h.Note).heldBy(n.number.Load()) {
				if !yield(pair{here: h}, err) || err != nil {
					return
				}
			} else if batch = append(batch, h); len(batch) == maxBatch && !flush() {
				return
			}
		}
		flush()
	}
}
