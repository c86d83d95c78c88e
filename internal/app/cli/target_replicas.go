package cli

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/journal"
)

// replicas shows the store of a stopped node as the blocks that it has replicas of. Others
// may have been replaced or deleted since. It takes no writes, which the cluster would not hear of.
type replicas struct {
	localStore
	journal *journal.Journal
	refusal error
	node    string
}

func openReplicas(ctx context.Context, store *blockd.Store, dir, cluster, node string) (Store, error) {
	j, err := journal.Open(backend.Inside(ctx), store)
	refusal := fmt.Errorf("%s holds replicas as the node %q of the cluster %q: to change blocks, use --server with any of its nodes", dir, node, cluster)
	return replicas{localStore{store}, j, refusal, node}, err
}

// Stats counts the replicas as blocks, as a running node does.
func (r replicas) Stats(context.Context) (blockd.Stats, error) {
	stats := r.Store.Stats()
	stats.Blocks += backend.Of(r.Store).Replicas.Load()
	return stats, nil
}

// pick returns the replica that the node has last heard of, or else the one that reached it last.
func pick(h journal.Holding) string {
	if h.Has(h.Note.Generation) {
		return backend.ReplicaID(h.ID, h.Note.Generation)
	}
	if len(h.Replicas) == 0 {
		return h.ID // a block that was never adopted, if any
	}
	last := slices.MaxFunc(h.Replicas, func(a, b journal.Replica) int { return cmp.Compare(a.Written, b.Written) })
	return backend.ReplicaID(h.ID, last.Generation)
}

func (r replicas) find(ctx context.Context, id string) (string, error) {
	if err := blockd.CheckID(id); err != nil {
		return "", err
	}
	h, err := r.journal.Holding(backend.Inside(ctx), id)
	return pick(h), err
}

func (r replicas) Get(ctx context.Context, id string, options ...blockd.ReadOption) (*blockd.Block, error) {
	replica, err := r.find(ctx, id)
	if err != nil {
		return nil, err
	}
	return r.Store.Get(backend.Inside(ctx), replica, options...)
}

func (r replicas) View(ctx context.Context, id string, fn func([]byte) error, options ...blockd.ReadOption) error {
	replica, err := r.find(ctx, id)
	if err != nil {
		return err
	}
	return r.Store.View(backend.Inside(ctx), replica, fn, options...)
}

func (r replicas) Stat(ctx context.Context, id string, _ ...blockd.ReadOption) (blockd.Info, error) {
	replica, err := r.find(ctx, id)
	if err != nil {
		return blockd.Info{}, err
	}
	return r.describe(ctx, replica)
}

func (r replicas) describe(ctx context.Context, replica string) (blockd.Info, error) {
	info, err := r.Store.Stat(backend.Inside(ctx), replica)
	if id, generation := backend.ParseReplicaID(replica); generation != 0 {
		info.ID, info.Version = id, generation
	}
	return info, err
}

func (r replicas) List(ctx context.Context, prefix string, options ...blockd.ReadOption) iter.Seq2[blockd.Info, error] {
	return func(yield func(blockd.Info, error) bool) {
		after := max(backend.Apply(options).After, backend.FirstVisible, journal.JustBefore(prefix))
		for h, err := range r.journal.Holdings(backend.Inside(ctx), after) {
			if err != nil {
				yield(blockd.Info{}, err)
			}
			if err != nil || !strings.HasPrefix(h.ID, prefix) {
				return
			}
			if len(h.Replicas) == 0 {
				continue
			}
			if info, err := r.describe(ctx, pick(h)); err == nil && !yield(info, nil) { // it may have just expired
				return
			}
		}
	}
}

func (r replicas) Put(context.Context, string, []byte, ...blockd.PutOption) error { return r.refusal }
func (r replicas) Delete(context.Context, string) error                           { return r.refusal }
func (r replicas) DeletePrefix(context.Context, string) (int, error)              { return 0, r.refusal }

func (r replicas) Create(context.Context, string, ...blockd.PutOption) (*blockd.Writer, error) {
	return nil, r.refusal
}
