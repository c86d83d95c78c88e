// Package metrics offers a store's figures to Prometheus, under the names that the
// daemon uses. docs/operations.md lists them.
//
//	prometheus.MustRegister(metrics.NewCollector(store))
//
// No label holds an id or a task's name, so the number of series follows only that of the quotas. For
// several stores, register each through [prometheus.WrapRegistererWith].
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/figures"
)

// A Source has figures, as a [blockd.Store] does.
type Source interface{ Stats() blockd.Stats }

// NewCollector returns a collector that reads the store's figures at each scrape.
func NewCollector(store Source) prometheus.Collector {
	return figures.Collector(func(f figures.Sheet) {
		s := store.Stats()
		f.Gauge("blocks", "Blocks in the store.", s.Blocks)
		f.Gauge("memory_blocks", "Blocks in memory.", s.MemoryBlocks)
		for budget, b := range map[string]blockd.BudgetStats{"arena": s.Arena, "heap": s.Heap} {
			const used = "Memory in use, by budget and pool."
			f.Gauge("memory_used_bytes", used, b.Storage, "budget", budget, "pool", "storage")
			f.Gauge("memory_used_bytes", used, b.Execution, "budget", budget, "pool", "execution")
			f.Gauge("memory_limit_bytes", "Size of each budget.", b.Limit, "budget", budget)
			f.Gauge("memory_boundary_bytes", "Size of each budget's storage pool.", b.Boundary, "budget", budget)
		}
		for purpose, n := range map[string]int64{
			"blocks": s.Cached - min(s.Unsaved, s.Cached), "unsaved": min(s.Unsaved, s.Cached),
			"transfers": max(s.Arena.Storage-s.Cached, 0), "tasks": s.Arena.Execution,
		} {
			f.Gauge("arena_bytes", "Off-heap memory in use, by purpose.", n, "purpose", purpose)
		}
		f.Gauge("index_bytes", "Memory of the index, which lies outside the budgets.", s.IndexUsed)

		f.Gauge("disk_used_bytes", "What stored blocks take on disk.", s.DiskUsed)
		f.Gauge("disk_allocated_bytes", "What all files take.", s.DiskAllocated)
		f.Gauge("disk_limit_bytes", "Bound on what all files take, or zero.", s.DiskLimit)
		f.Gauge("disk_free_bytes", "About what the limit and the filesystems have left.", s.DiskFree)
		f.Counter("disk_refused_total", "Puts that have found no room on disk.", s.Refused)
		f.Counter("disk_written_bytes_total", "Bytes written, by compaction too.", s.DiskWritten)
		var failing int64
		for _, dir := range s.Dirs {
			if dir.Error != "" {
				failing++
			}
		}
		f.Gauge("dirs_failing", "Directories that are failing or set aside.", failing)

		for result, n := range map[string]int64{"memory": s.MemoryHits, "disk": s.DiskHits, "miss": s.Misses} {
			f.Counter("reads_total", "Reads, by where they found the block.", n, "result", result)
		}
		for cause, n := range map[string]int64{"evicted": s.Evicted, "expired": s.Expired, "damaged": s.Damaged} {
			f.Counter("dropped_total", "Blocks that went without a delete, by cause.", n, "cause", cause)
		}
		f.Counter("puts_total", "Blocks put.", s.Puts)
		f.Counter("deletes_total", "Blocks deleted.", s.Deletes)
		f.Counter("spills_total", "Blocks that left memory for disk.", s.Spills)
		f.Counter("reloads_total", "Blocks that came back to memory.", s.Reloads)
		f.Counter("compactions_total", "Segments whose live blocks were moved out.", s.Compactions)
		for _, q := range s.Quotas {
			measureQuota(f, q)
		}
	})
}

func measureQuota(f figures.Sheet, q blockd.QuotaStats) {
	f.Gauge("quota_limit_bytes", "Size of each quota.", q.Size, "prefix", q.Prefix)
	f.Gauge("quota_used_bytes", "What the blocks under it take.", q.Bytes, "prefix", q.Prefix)
	f.Gauge("quota_blocks", "Blocks under it.", q.Blocks, "prefix", q.Prefix)
	for result, n := range map[string]int64{"hit": q.Hits, "miss": q.Misses} {
		f.Counter("quota_reads_total", "Reads under it, by whether they found the block.", n, "prefix", q.Prefix, "result", result)
	}
	f.Counter("quota_evicted_total", "Its blocks that were dropped for room.", q.Evicted, "prefix", q.Prefix)
	f.Counter("quota_refused_total", "Puts for which it had no room.", q.Refused, "prefix", q.Prefix)
}
