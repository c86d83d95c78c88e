package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/journal"
)

// testimonyPath goes on with the id after which to begin.
const testimonyPath = "/testimony/"

// testify returns a page of this node's holdings, which is empty after the last. It reads the
// replicas that it has no note on, for their checksums.
func (n *Node) testify(ctx context.Context, after string) (page []journal.Holding, err error) {
	if n.recovering() == nil {
		return nil, fmt.Errorf("%w: it is taking part in no recovery", blockd.ErrUnavailable)
	}
	// The merger holds a page of every node.
	room := max(8<<20/max(len(n.roster.Load().members), 16), 8<<10)
	for h, err := range n.journal.Holdings(ctx, after) {
		if err != nil {
			return nil, err
		}
		replicas := h.Replicas[:0]
		for _, r := range h.Replicas {
			if r.Generation != h.Note.Generation {
				r.Checksum, err = n.checksum(ctx, backend.ReplicaID(h.ID, r.Generation))
			}
			if err == nil {
				replicas = append(replicas, r)
			} else if !errors.Is(err, blockd.ErrCorrupt) && !errors.Is(err, blockd.ErrNotFound) {
				return nil, err
			}
			err = nil
		}
		h.Replicas = replicas
		page = append(page, h)
		if room -= len(h.ID) + 256; room <= 0 {
			break
		}
	}
	return page, nil
}

func (n *Node) checksum(ctx context.Context, replica string) (uint64, error) {
	block, err := n.store.Get(ctx, replica)
	if err != nil {
		return 0, err
	}
	defer block.Close()
	hash := xxh3.New()
	_, err = block.WriteTo(hash)
	return hash.Sum64(), err
}

// A witness reads one node's testimony.
type witness struct {
	node   *Node
	member Member
	after  string
	page   []journal.Holding
	ended  bool
}

// peek returns the next id, or "" at the end.
func (w *witness) peek(ctx context.Context) (id string, err error) {
	if len(w.page) == 0 && !w.ended {
		if w.page, err = w.fetch(ctx); err != nil {
			return "", atNode(w.member, err)
		}
		w.ended = len(w.page) == 0
	}
	if w.ended {
		return "", nil
	}
	return w.page[0].ID, nil
}

// take moves on if the next holding is that of an id.
func (w *witness) take(id string) (h journal.Holding, ok bool) {
	if len(w.page) == 0 || w.page[0].ID != id {
		return h, false
	}
	h, w.page, w.after = w.page[0], w.page[1:], id
	h.Note.ID = id
	return h, true
}

func (w *witness) fetch(ctx context.Context) (page []journal.Holding, err error) {
	if w.node.isSelf(w.member) {
		return w.node.testify(ctx, w.after)
	}
	ctx, cancel := context.WithTimeout(ctx, 24*time.Hour) // reading large replicas shows no progress
	defer cancel()
	reply, err := w.node.call(ctx, w.member, http.MethodGet, testimonyPath+w.after)
	if err == nil {
		err = json.Unmarshal(reply, &page)
	}
	return page, err
}
