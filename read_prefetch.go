package blockd

import (
	"context"
	"slices"

	"github.com/blockd/blockd/index"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/cgroup"
	"github.com/blockd/blockd/mmapdisk"
)

// prefetchBatch is how many ids are put in the disk's order at a time.
const prefetchBatch = 1024

// prefetchLimit keeps one call from pushing out of the page cache what it has brought in.
func prefetchLimit() int64 { return min(cgroup.Available()/4, 1<<30) }

// Prefetch starts reading blocks from disk into the page cache, so that reads which follow
// need not wait for it. It does not count as a use, and takes nothing from Options.Memory.
//
// It passes over ids that are missing or in memory. If one is invalid, it fails with
// [ErrInvalidID] and starts nothing. One call reads at most 1 GiB, or a quarter of RAM or of
// the cgroup's limit if that is less, so put first what is needed first.
//
// It waits only while thousands of blocks that were named earlier are still being read. What
// it has started goes on after ctx has ended.
func (s *Store) Prefetch(ctx context.Context, ids ...string) error {
	for _, id := range ids {
		if err := backend.CheckID(ctx, id); err != nil {
			return err
		}
	}
	return backend.Failed("prefetch", "", s.reader.prefetch(ctx, ids))
}

func (r *reader) prefetch(ctx context.Context, ids []string) error {
	if err := r.gate.admit(ctx); err != nil {
		return err
	}
	var records []mmapdisk.Record
	pinOnDisk := func(b index.Block) (history uint64) {
		if e := entry(b); !e.expired() {
			records = append(records, r.disk.Pin(e.loc()))
		}
		return b.History
	}
	left := r.maxPrefetch
	for batch := range slices.Chunk(ids, prefetchBatch) {
		records = records[:0]
		for _, id := range batch {
			if b, _ := r.table.index.Pin(id, pinOnDisk); b.Copy != nil {
				r.memory.unpin(residentOf(b.Copy))
			}
		}
		taken, err := r.disk.Prefetch(ctx, records, left)
		if left -= taken; err != nil || left == 0 {
			return err
		}
	}
	return nil
}

var _ backend.Prefetcher = (*source)(nil)

func (src *source) Prefetch(off, n int64) {
	if src.pin.mem != nil || src.use() != nil {
		return
	}
	defer src.done()
	src.pin.record.Prefetch(src.reader.gate.ctx, off, min(n, src.pin.entry.Size-off, src.reader.maxPrefetch))
}
