package journal

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// maxRuns is how many runs are left unmerged.
const maxRuns = 10

// Tidy merges the smaller runs if there are many. A merge of all runs forgets the notes up
// to a stamp whose replicas are not here.
func (j *Journal) Tidy(ctx context.Context, forgetUpTo Stamp) error {
	return j.merge(ctx, forgetUpTo, func(runs []run, sizes map[run]int64) []run {
		if len(runs) <= maxRuns {
			return nil
		}
		// A run is rewritten once the smaller ones add up to it, and so each time it doubles.
		count, smaller := len(runs)-maxRuns+1, int64(0)
		for i, r := range runs {
			if smaller >= sizes[r] {
				count = max(count, i+1)
			}
			smaller += sizes[r]
		}
		return runs[:count]
	})
}

// Rewrite is Tidy for all runs.
func (j *Journal) Rewrite(ctx context.Context, forgetUpTo Stamp) error {
	return j.merge(ctx, forgetUpTo, func(runs []run, _ map[run]int64) []run { return runs })
}

// merge makes one run of those that choose picks from all, which it gets the smallest first.
// It deletes their sheets as it goes, so it needs little room.
func (j *Journal) merge(ctx context.Context, forgetUpTo Stamp, choose func([]run, map[run]int64) []run) error {
	if err := j.merging.Take(ctx); err != nil {
		return err
	}
	defer j.merging.Give()
	all, sizes := j.finishedRuns()
	from := choose(all, sizes)
	if len(from) == 0 {
		return nil
	}
	if len(from) < len(all) { // an older note in another run would count again
		forgetUpTo = 0
	}
	const worthASync = 8 * sheetSize
	to, finish := j.beginRun()
	defer finish()
	var kept []Note
	for after, size := "", 0; ; {
		notes, last, err := j.pageOf(ctx, from, after)
		if err != nil {
			return err
		}
		for _, n := range latestOf(notes) {
			if n.Stamp > forgetUpTo || j.holds(ctx, n) {
				n.Entry = slices.Clone(n.Entry) // or it would keep its whole sheet
				kept, size = append(kept, n), size+n.Size()
			}
		}
		if size >= worthASync || last == "" {
			if err := j.writeSheets(ctx, to, kept, blockd.Durable()); err != nil {
				return err
			}
			if err := j.deleteSheets(ctx, from, last); err != nil || last == "" {
				return err
			}
			kept, size = kept[:0], 0
		}
		after = last
	}
}

// finishedRuns returns the runs that nobody is adding to, the smallest first.
func (j *Journal) finishedRuns() ([]run, map[run]int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	sizes := maps.Clone(j.runs)
	maps.DeleteFunc(sizes, func(r run, _ int64) bool { return j.growing[r] })
	return slices.SortedFunc(maps.Keys(sizes), func(a, b run) int { return cmp.Compare(sizes[a], sizes[b]) }), sizes
}

func (j *Journal) holds(ctx context.Context, n Note) bool {
	if n.Generation == 0 {
		return false
	}
	_, err := j.store.Stat(ctx, backend.ReplicaID(n.ID, n.Generation))
	return !errors.Is(err, blockd.ErrNotFound)
}

// deleteSheets deletes those of the runs' sheets that end at or before an id, or with "" all.
func (j *Journal) deleteSheets(ctx context.Context, runs []run, last string) error {
	if err := j.sheets.Take(ctx); err != nil {
		return err
	}
	defer j.sheets.Give()
	for _, r := range runs {
		for info, err := range j.store.List(ctx, r.prefix()) {
			if err != nil {
				return err
			}
			if last != "" && info.ID > r.prefix()+last {
				break
			}
			if err := j.store.Delete(ctx, info.ID); err != nil && !errors.Is(err, blockd.ErrNotFound) {
				return err
			}
			j.resize(r, -info.Size)
		}
		if last == "" {
			j.mu.Lock()
			delete(j.runs, r)
			j.mu.Unlock()
		}
	}
	return nil
}
