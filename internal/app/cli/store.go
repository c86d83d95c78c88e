package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/cluster"
)

// Status prints a store's figures.
func (c Console) Status(ctx context.Context, store Store) error {
	s, err := store.Stats(ctx)
	if err != nil {
		return err
	}
	diskLimit := "no limit"
	if s.DiskLimit > 0 {
		diskLimit = "limit " + size(s.DiskLimit)
	}
	var f fields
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
			f.add("dir", "%s: set aside: %s", dir.Path, dir.Error)
		} else {
			f.add("dir", "%s: %s allocated", dir.Path, size(dir.Allocated))
		}
	}
	f.add("reads", "%d from memory, %d from disk, %d missed", s.MemoryHits, s.DiskHits, s.Misses)
	f.add("writes", "%d put, %d deleted; %s written to disk", s.Puts, s.Deletes, size(s.DiskWritten))
	f.add("moved", "%d spilled, %d reloaded; %s", s.Spills, s.Reloads, english.Plural(int(s.Compactions), "compaction", ""))
	f.add("dropped", "%d evicted, %d expired, %d damaged", s.Evicted, s.Expired, s.Damaged)
	nodes, err := describeCluster(ctx, store, &f)
	if err != nil {
		return err
	}
	return c.print(struct {
		blockd.Stats
		Cluster *cluster.Status `json:"cluster,omitempty"`
	}{s, nodes}, f.text.String())
}

// Check reads every block of a store, lists the damage, and fails if there is any.
func (c Console) Check(ctx context.Context, dir string, options blockd.Options) error {
	report, err := blockd.Check(ctx, dir, options)
	if err != nil {
		return err
	}
	var lines strings.Builder
	for _, damage := range report.Damage {
		where := damage.File
		if damage.ID != "" {
			where += fmt.Sprintf(": block %q", damage.ID)
		}
		fmt.Fprintln(&lines, printable(where+": "+damage.Problem))
	}
	if err := c.print(report, lines.String()); err != nil {
		return err
	}
	checked := fmt.Sprintf("%s (%s)", english.Plural(int(report.Blocks), "sound block", ""), size(report.Bytes))
	if len(report.Damage) > 0 {
		return fmt.Errorf("%s, and damage in %s", checked, english.Plural(len(report.Damage), "place", ""))
	}
	c.Note("%s, and no damage", checked)
	return nil
}
