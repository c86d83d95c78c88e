package cluster

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// A janitor deletes replicas that nothing refers to, in the background.
type janitor struct {
	node  *Node
	lanes [16]chan chore
	// failedAt has, by node, when a delete there last failed. For a while its chores
	// are dropped, so that a silent node holds up no other.
	failedAt sync.Map
}

// A chore is to delete the replicas of an entry, or to say that those before it are done.
type chore struct {
	entry  entry
	passed chan struct{} // closed when the chore's turn comes, if set
}

func (j *janitor) start(n *Node) {
	j.node = n
	for i := range j.lanes {
		lane := make(chan chore, 128)
		j.lanes[i] = lane
		n.spawn("repair", func() {
			for {
				select {
				case c := <-lane:
					j.do(c)
				case <-n.Done():
					return
				}
			}
		})
	}
}

func (j *janitor) remove(ctx context.Context, e entry) {
	if len(e.holders) > 0 {
		j.enqueue(ctx, j.lanes[e.generation%uint64(len(j.lanes))], chore{entry: e})
	}
}

// enqueue consults ctx only if the lane is full.
func (j *janitor) enqueue(ctx context.Context, lane chan chore, c chore) {
	select {
	case lane <- c:
		return
	default:
	}
	select {
	case lane <- c:
	case <-ctx.Done():
	case <-j.node.Done():
	}
}

func (j *janitor) do(c chore) {
	n := j.node
	if c.passed != nil {
		close(c.passed)
	}
	for _, m := range n.roster.Load().live(c.entry.holders) {
		if at, ok := j.failedAt.Load(m.number); ok && time.Since(at.(time.Time)) < n.options.Lease/4 {
			continue
		}
		store, err := n.storeOf(m)
		if err == nil {
			err = store.Delete(backend.Inside(n.life), c.entry.replicaID())
		}
		if err != nil && !errors.Is(err, blockd.ErrNotFound) {
			j.failedAt.Store(m.number, time.Now())
		}
	}
}
