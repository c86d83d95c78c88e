package diagnosis

import (
	"fmt"
	"time"

	"github.com/blockd/blockd"
)

// nearlyFull reports whether less than a tenth of some room is left.
func nearlyFull(used, free int64) bool { return free < (used+free)/10 }

func ofDisk(s blockd.Stats, refusals episode, now time.Time) []Problem {
	remedy := "Delete blocks (blockd du shows where the space goes), or free space on the filesystem."
	if s.DiskLimit > 0 && s.DiskLimit-s.DiskAllocated <= s.DiskFree {
		remedy = "Delete blocks (blockd du shows where the space goes), or raise --disk."
	}
	tight := !s.EvictWhenFull && nearlyFull(s.DiskAllocated, s.DiskFree)
	switch {
	case tight && refusals.goesOn(now):
		return []Problem{{Critical, "The disk is full, and has refused " + refusals.sum("put", now) + ".", remedy + " For a cache, use --when-full evict."}}
	case tight:
		return []Problem{{Warning, fmt.Sprintf("The disk has only %s left, and refuses puts when it is full.", size(s.DiskFree)), remedy}}
	case refusals.goesOn(now):
		return []Problem{{Warning, "The disk has had too little room for " + refusals.sum("put", now) + ".", "The log says how much they needed. If they were too large for the disk, raise --disk or add one."}}
	}
	return nil
}

func ofQuota(q blockd.QuotaStats, refusals episode, now time.Time) []Problem {
	const remedy = "Delete blocks under that prefix, or raise its --quota."
	state := fmt.Sprintf("The quota of %q holds %s of %s", q.Prefix, size(q.Bytes), size(q.Size))
	switch tight := !q.Evict && nearlyFull(q.Bytes, q.Size-q.Bytes); {
	case refusals.goesOn(now):
		return []Problem{{Warning, state + ", and has refused " + refusals.sum("put", now) + ".", remedy}}
	case tight:
		return []Problem{{Warning, state + ", and refuses puts when it is full.", remedy}}
	}
	return nil
}
