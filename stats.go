package blockd

import (
	"sync/atomic"

	"github.com/blockd/blockd/unified"
)

// Stats are a store's figures. Sizes are in bytes, and counts run from Open.
type Stats struct {
	// Blocks is the number of blocks, and MemoryBlocks how many are in memory.
	Blocks       int64 `json:"blocks"`
	MemoryBlocks int64 `json:"memory_blocks"`

	// MemoryUsed is the part of MemoryLimit that blocks, buffers and tasks hold.
	MemoryUsed  int64 `json:"memory_used"`
	MemoryLimit int64 `json:"memory_limit"`
	// Arena divides Options.Memory among its holders, and Heap Options.HeapMemory.
	Arena BudgetStats `json:"arena"`
	Heap  BudgetStats `json:"heap"`
	// IndexUsed is the memory of the index, which lies outside MemoryLimit.
	IndexUsed int64 `json:"index_used"`
	// Cached is the memory of blocks that are in the index. The rest of Arena.Storage
	// is that of transfers: open writers, decoded views, and readers of old versions.
	Cached int64 `json:"cached"`
	// Unsaved is the memory of the blocks that the next Sync has to write.
	Unsaved int64 `json:"unsaved"`

	// DiskUsed is what stored blocks take, with their ids and headers.
	DiskUsed int64 `json:"disk_used"`
	// DiskAllocated adds dead space that awaits compaction and space set aside
	// for unsaved blocks. DiskLimit bounds it, unless that is zero.
	DiskAllocated int64 `json:"disk_allocated"`
	DiskLimit     int64 `json:"disk_limit"`
	// DiskFree is about how much more the limit and the filesystems have room for.
	DiskFree int64 `json:"disk_free"`
	// EvictWhenFull is the option of that name.
	EvictWhenFull bool `json:"evict_when_full"`
	// DiskWritten counts every byte written to disk, by compaction too.
	DiskWritten int64 `json:"disk_written"`
	// Dirs has an entry for each of the store's directories.
	Dirs []DirStats `json:"dirs"`
	// Quotas has an entry for each of Options.Quotas, in the order of their prefixes.
	Quotas []QuotaStats `json:"quotas,omitempty"`

	// Each Get and View counts as one of these three.
	MemoryHits int64 `json:"memory_hits"`
	DiskHits   int64 `json:"disk_hits"`
	Misses     int64 `json:"misses"`

	Puts    int64 `json:"puts"`
	Deletes int64 `json:"deletes"`
	// Refused counts the puts that have found no room on disk. A quota counts its own.
	Refused int64 `json:"refused"`
	// Spills counts blocks that left memory for disk, and Reloads those that came back.
	Spills  int64 `json:"spills"`
	Reloads int64 `json:"reloads"`
	// Evicted counts blocks dropped for room: MemoryOnly ones, and the coldest of a
	// quota that evicts or, with EvictWhenFull, of all.
	Evicted int64 `json:"evicted"`
	Expired int64 `json:"expired"`
	// Damaged counts blocks lost to damage.
	Damaged int64 `json:"damaged"`
	// Compactions counts the segment files whose live blocks were moved out.
	Compactions int64 `json:"compactions"`
}

// DirStats describe one of a store's directories.
type DirStats struct {
	Path      string `json:"path"`
	Allocated int64  `json:"allocated"`
	// Error, unless empty, says why the directory has been set aside.
	Error string `json:"error,omitempty"`
}

// QuotaStats say how full a [Quota] is, and how it serves.
type QuotaStats struct {
	Prefix string `json:"prefix"`
	Size   int64  `json:"size"`
	Evict  bool   `json:"evict"`
	// Usage includes expired blocks until they are removed, which takes about a second.
	Usage
	// Hits and Misses count the reads of its ids.
	Hits   int64 `json:"hits"`
	Misses int64 `json:"misses"`
	// Evicted counts its blocks that were dropped for room, its own or the store's.
	Evicted int64 `json:"evicted"`
	// Refused counts the puts for which it had no room.
	Refused int64 `json:"refused"`
}

// BudgetStats describe a budget that cached data and tasks share.
type BudgetStats struct {
	Limit int64 `json:"limit"`
	// Storage is what cached data and buffers hold, and Execution what tasks do.
	Storage   int64 `json:"storage"`
	Execution int64 `json:"execution"`
	// Boundary is the size of the storage pool. The execution pool has the rest.
	Boundary int64 `json:"boundary"`
	// Tasks lists the tasks that hold or await memory, the largest first.
	Tasks []TaskStats `json:"tasks,omitempty"`
}

// TaskStats say what a task holds of one budget.
type TaskStats struct {
	Name string `json:"name"`
	Held int64  `json:"held"`
}

// hitCounts are spread over cache lines, so that readers on different cores
// rarely write to the same one.
type hitCounts [1 << hitBits]hitCount

const hitBits = 6

type hitCount struct {
	_                    [104]byte
	memory, disk, misses atomic.Int64
}

func (h *hitCounts) mine() *hitCount { return &h[goroutineHint()>>(32-hitBits)] }

// Stats returns the store's figures. They are read one by one, not at one instant.
func (s *Store) Stats() Stats {
	t, m, disk := s.table, s.memory, s.disk.Stats()
	stats := Stats{
		Blocks:       max(int64(t.index.Len())-t.hidden.all.Load(), 0) + s.heap.Pending(),
		MemoryBlocks: m.attached.Load(),

		Arena: budgetStats(m.account.Usage()), Heap: budgetStats(s.heap.Usage()),
		IndexUsed: t.index.Footprint(), Cached: m.cached.Load(), Unsaved: m.unsaved.bytes.Load(),

		DiskUsed: disk.Used, DiskAllocated: disk.Allocated, DiskLimit: s.disk.Limit(), DiskWritten: disk.Written,
		DiskFree: disk.Free, EvictWhenFull: s.options.EvictWhenFull, Quotas: t.quotas.all().stats(),

		Puts: t.puts.Load(), Deletes: t.usersDeletes.Load(), Refused: s.refused.Load(),
		Spills: s.spiller.spills.Load(), Reloads: s.reader.reloads.Load(),
		Evicted:     t.removals[evicted].Load() + s.heap.Lost(),
		Expired:     t.removals[expired].Load(),
		Damaged:     t.removals[damaged].Load() + disk.Damaged,
		Compactions: disk.Compactions,
	}
	stats.MemoryUsed, stats.MemoryLimit = stats.Arena.Storage+stats.Arena.Execution, stats.Arena.Limit
	for i := range s.reader.hits {
		hits := &s.reader.hits[i]
		stats.MemoryHits += hits.memory.Load()
		stats.DiskHits += hits.disk.Load()
		stats.Misses += hits.misses.Load()
	}
	for _, dir := range disk.Dirs {
		described := DirStats{Path: dir.Path, Allocated: dir.Allocated}
		if dir.Err != nil {
			described.Error = dir.Err.Error()
		}
		stats.Dirs = append(stats.Dirs, described)
	}
	return stats
}

func budgetStats(u unified.Usage) BudgetStats {
	stats := BudgetStats{Limit: u.Limit, Storage: u.Storage, Execution: u.Execution, Boundary: u.StoragePool}
	for _, t := range u.Tasks {
		stats.Tasks = append(stats.Tasks, TaskStats(t))
	}
	return stats
}
