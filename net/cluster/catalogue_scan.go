package cluster

import (
	"context"
	"iter"
	"slices"

	"github.com/zeebo/xxh3"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd/internal/backend"
)

// etcd counts all the keys of a range, whatever the limit, and has no other way to find the
// next key. So a page is cheap only if its end is known. For that, one id in landmarkEvery
// also has a key under landmarkKeys. A landmark that is missing or left over costs only time.
const landmarkEvery = 512

func isLandmark(id string) bool { return xxh3.HashString(id)%landmarkEvery == 0 }

// writes returns the operations that set an id's entry, or delete it if there is none.
// The options are for the first, which is the entry's.
func (e *etcd) writes(id string, to entry, options ...clientv3.OpOption) []clientv3.Op {
	switch {
	case to.exists() && isLandmark(id):
		return []clientv3.Op{e.put(blockKeys+id, to.encode(), options...), e.put(landmarkKeys+id, nil)}
	case to.exists():
		return []clientv3.Op{e.put(blockKeys+id, to.encode(), options...)}
	case isLandmark(id):
		return []clientv3.Op{e.delete(blockKeys+id, options...), e.delete(landmarkKeys + id)}
	}
	return []clientv3.Op{e.delete(blockKeys+id, options...)}
}

// entries yields the entries whose ids have a prefix and are not below from.
func (n *Node) entries(ctx context.Context, prefix, from string) iter.Seq2[entry, error] {
	return n.entriesThrough(ctx, n.guarded, prefix, from)
}

func (n *Node) entriesThrough(ctx context.Context, through transactor, prefix, from string) iter.Seq2[entry, error] {
	return func(yield func(entry, error) bool) {
		s := n.etcd.scan(through, blockKeys+prefix, blockKeys+from)
		var stop func()
		s.bound, stop = n.etcd.landmarks(ctx, through, prefix, from)
		defer stop()
		for kv, err := range s.keys(ctx) {
			var e entry
			if err == nil {
				e, err = n.entryOf(kv)
			}
			if !yield(e, err) || err != nil {
				return
			}
		}
	}
}

// landmarks returns the bound for a scan of the catalogue.
func (e *etcd) landmarks(ctx context.Context, through transactor, prefix, from string) (bound func(string, int64) (string, error), stop func()) {
	next, stop := iter.Pull2(e.scan(through, landmarkKeys+prefix, landmarkKeys+from).keys(ctx))
	var ahead []string // as keys of the catalogue
	return func(from string, keys int64) (string, error) {
		ahead = slices.DeleteFunc(ahead, func(key string) bool { return key <= from })
		for want := 1 + 2*keys/landmarkEvery; int64(len(ahead)) < want; {
			kv, err, more := next()
			if err != nil || !more {
				return "", err
			}
			if key := e.prefix + blockKeys + e.keyOf(kv)[len(landmarkKeys):]; key > from {
				ahead = append(ahead, key)
			}
		}
		return ahead[len(ahead)-1], nil
	}, stop
}

// plantLandmarks sets those that the first release would have left out, for this node's replicas.
func (n *Node) plantLandmarks(ctx context.Context, through transactor) error {
	var ids []string
	for h, err := range n.journal.Holdings(backend.Inside(ctx), "") {
		if err != nil {
			return err
		}
		if h.Note.Stamp == 0 && isLandmark(h.ID) {
			ids = append(ids, h.ID)
		}
	}
	for batch := range slices.Chunk(ids, maxBatch) {
		ops := make([]clientv3.Op, len(batch))
		for i, id := range batch {
			ops[i] = provided(n.etcd.since(blockKeys+id, 1), n.etcd.put(landmarkKeys+id, nil))
		}
		if _, err := through(ctx, ops...); err != nil {
			return err
		}
	}
	return nil
}
