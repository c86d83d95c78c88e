package cluster

import (
	"context"
	"iter"
	"slices"
	"time"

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
		s.bound = func(from string, keys int64) (string, error) { return s.landmarkAfter(ctx, prefix, from, keys) }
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

// A stretch is the landmarks that follow a key. All are given as keys of the catalogue.
type stretch struct {
	from  string
	marks []string
	read  time.Time
}

// landmarkAfter returns a key that lies about so many entries past another, or "" if the ids
// with a prefix end before that. Reading landmarks costs the count of all later ones, and a
// client's listing is many short scans. So the last that were read serve the next scan too.
func (s *scan) landmarkAfter(ctx context.Context, prefix, from string, entries int64) (string, error) {
	const atOnce, goodFor = 128, 10 * time.Second
	e, ahead := s.etcd, int(2*entries/landmarkEvery)
	pick := func(st *stretch) (string, bool) {
		i, _ := slices.BinarySearch(st.marks, from+"\x00")
		if i+ahead >= len(st.marks) {
			return "", false
		}
		return min(st.marks[i+ahead], s.end), true
	}
	if last := e.landmarks.Load(); last != nil && last.from <= from && time.Since(last.read) < goodFor {
		if key, ok := pick(last); ok {
			return key, nil
		}
	}
	marks := e.scan(s.through, landmarkKeys+prefix, landmarkKeys+from[len(e.prefix+blockKeys):])
	page, err := marks.page(ctx, marks.end, atOnce)
	if err != nil {
		return "", err
	}
	st := &stretch{from: from, read: time.Now()}
	for _, kv := range page.Kvs {
		st.marks = append(st.marks, e.prefix+blockKeys+e.keyOf(kv)[len(landmarkKeys):])
	}
	key, ok := pick(st)
	if ok {
		e.landmarks.Store(st)
	}
	return key, nil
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
