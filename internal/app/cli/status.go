package cli

import (
	"context"
	"errors"
	"net/http"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/diagnosis"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/cluster"
)

type status struct {
	blockd.Stats
	Problems []diagnosis.Problem `json:"problems"`
	Cluster  *cluster.Status     `json:"cluster,omitempty"`
}

// Status prints a store's figures, and then what is wrong.
func (c Console) Status(ctx context.Context, store Store) error {
	s, err := statusOf(ctx, store)
	if err != nil {
		return err
	}
	var f, ofCluster fields
	if s.Cluster, err = describeCluster(ctx, store, &ofCluster); err != nil {
		return err
	}
	const ownFigures = `The lines down to "dropped" are about the node %s alone.`
	if stopped, ok := store.(replicas); ok {
		f.add("scope", ownFigures, stopped.node)
	} else if s.Cluster != nil {
		f.add("scope", ownFigures, s.Cluster.Node)
	}
	describeStore(s.Stats, &f)
	f.text.WriteString(ofCluster.text.String())
	for _, p := range s.Problems {
		f.add(string(p.Severity), "%s", p.What)
		f.add("", "%s", p.Remedy)
	}
	if len(s.Problems) == 0 {
		f.add("ok", "Nothing is wrong.")
	}
	return c.print(s, f.text.String())
}

// statusOf makes its own diagnosis if there is no daemon, or one too old to make it.
func statusOf(ctx context.Context, store Store) (status, error) {
	if daemon, ok := store.(*client.Client); ok {
		s, err := call[status](ctx, daemon, http.MethodGet, "/v1/status")
		if !errors.Is(err, errors.ErrUnsupported) {
			return s, err
		}
	}
	stats, err := store.Stats(ctx)
	return status{Stats: stats, Problems: append([]diagnosis.Problem{}, diagnosis.Of(stats)...)}, err
}

func describeStore(s blockd.Stats, f *fields) {
	diskLimit := "no limit"
	if s.DiskLimit > 0 {
		diskLimit = "limit " + size(s.DiskLimit)
	}
	f.add("blocks", "%d, %d in memory", s.Blocks, s.MemoryBlocks)
	f.add("memory", "%s of %s, %s unsaved; index %s", size(s.MemoryUsed), size(s.MemoryLimit), size(s.Unsaved), size(s.IndexUsed))
	for _, task := range s.Arena.Tasks {
		f.add("task", "%s: %s of memory", task.Name, size(task.Held))
	}
	if used := s.Heap.Storage + s.Heap.Execution; used > 0 {
		f.add("heap", "%s of %s, %s in values", size(used), size(s.Heap.Limit), size(s.Heap.Storage))
	}
	for _, task := range s.Heap.Tasks {
		f.add("task", "%s: %s of heap", task.Name, size(task.Held))
	}
	f.add("disk", "%s used, %s allocated, %s", size(s.DiskUsed), size(s.DiskAllocated), diskLimit)
	for _, dir := range s.Dirs {
		if dir.Error != "" {
			f.add("dir", "%s: %s", dir.Path, dir.Error)
		} else {
			f.add("dir", "%s: %s allocated", dir.Path, size(dir.Allocated))
		}
	}
	for _, q := range s.Quotas {
		f.add("quota", "%s: %s of %s in %s; %d found, %d missed, %d evicted, %d refused",
			q.Prefix, size(q.Bytes), size(q.Size), count(q.Blocks, "block"), q.Hits, q.Misses, q.Evicted, q.Refused)
	}
	f.add("reads", "%d from memory, %d from disk, %d missed", s.MemoryHits, s.DiskHits, s.Misses)
	f.add("writes", "%d put, %d deleted, %d refused; %s written to disk", s.Puts, s.Deletes, s.Refused, size(s.DiskWritten))
	f.add("moved", "%d spilled, %d reloaded; %s", s.Spills, s.Reloads, count(s.Compactions, "compaction"))
	f.add("dropped", "%d evicted, %d expired, %d damaged", s.Evicted, s.Expired, s.Damaged)
}
