package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// latestOf sorts notes by id, and keeps the latest on each.
func latestOf(notes []Note) []Note {
	slices.SortFunc(notes, func(a, b Note) int {
		if a.ID != b.ID {
			return cmp.Compare(a.ID, b.ID)
		}
		return cmp.Or(cmp.Compare(b.Stamp, a.Stamp), cmp.Compare(b.Retired, a.Retired))
	})
	return slices.CompactFunc(notes, func(a, b Note) bool { return a.ID == b.ID })
}

// page returns the latest notes on the ids above after and up to last, which is empty if
// no note lies beyond.
func (j *Journal) page(ctx context.Context, after string) (notes []Note, last string, err error) {
	if err := j.sheets.Take(ctx); err != nil {
		return nil, "", err
	}
	defer j.sheets.Give()
	j.mu.Lock()
	runs := slices.Collect(maps.Keys(j.runs))
	for _, n := range j.pending {
		if n.ID > after {
			notes = append(notes, n)
		}
	}
	j.mu.Unlock()
	stored, last, err := j.pageOf(ctx, runs, after)
	if last != "" {
		notes = slices.DeleteFunc(notes, func(n Note) bool { return n.ID > last })
	}
	return latestOf(append(notes, stored...)), last, err
}

// pageOf reads the next sheet of each run, as far as the first to end that another follows.
// So any number of small runs make one page.
func (j *Journal) pageOf(ctx context.Context, runs []run, after string) (notes []Note, last string, err error) {
	var sheets []string
	for _, r := range runs {
		prefix, next := r.prefix(), ""
		for info, err := range j.store.List(ctx, prefix, blockd.After(prefix+after)) {
			if err != nil {
				return nil, "", err
			}
			if next == "" {
				next, sheets = info.ID, append(sheets, info.ID)
				continue
			}
			if end := next[len(prefix):]; last == "" || end < last {
				last = end
			}
			break
		}
	}
	for _, sheet := range sheets {
		if _, notes, err = j.readSheet(ctx, sheet, notes, after, last); err != nil {
			return nil, "", err
		}
	}
	return notes, last, nil
}

// readSheet appends a sheet's notes in a range. A damaged sheet counts as empty: its notes
// come back when the node next compares its replicas with the catalogue.
func (j *Journal) readSheet(ctx context.Context, id string, notes []Note, after, last string) (seen Stamp, _ []Note, err error) {
	var sheet []byte
	err = j.store.View(ctx, id, func(b []byte) error {
		sheet = slices.Clone(b)
		return nil
	})
	if errors.Is(err, blockd.ErrCorrupt) || errors.Is(err, blockd.ErrNotFound) {
		return 0, notes, nil
	}
	if err == nil {
		seen, notes, err = decodeRange(sheet, notes, after, last)
	}
	if err != nil {
		return 0, nil, fmt.Errorf("journal: %w", backend.Cause(err))
	}
	return seen, notes, nil
}
