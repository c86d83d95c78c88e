package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/blockd/blockd"
)

// A Removal names blocks by their ids or, if it is recursive, by prefixes.
type Removal struct {
	IDs               []string
	Recursive, DryRun bool
}

// Remove deletes blocks, or for a dry run prints their ids. An id that is missing or
// forbidden does not keep the others from being deleted, but an invalid one does.
func (c Console) Remove(ctx context.Context, store Store, r Removal) error {
	for _, id := range r.IDs {
		if err := blockd.CheckID(id); err != nil {
			return err
		}
	}
	remove, verb := r.remove, "deleted"
	if r.DryRun {
		remove, verb = func(ctx context.Context, store Store, id string) (int, error) { return r.rehearse(ctx, store, id, c) }, "would delete"
	}
	var total int
	var failures []error
	for _, id := range r.distinct() {
		n, err := remove(ctx, store, id)
		total += n
		failures = append(failures, err)
		if err != nil && !errors.Is(err, blockd.ErrNotFound) && !errors.Is(err, blockd.ErrDenied) {
			break
		}
	}
	failure := errors.Join(failures...)
	if failure != nil && total == 0 {
		return failure
	}
	if !c.JSON && (r.Recursive || r.DryRun || failure != nil) {
		c.Note("%s %s", verb, count(total, "block"))
	}
	return errors.Join(failure, c.print(map[string]int{strings.ReplaceAll(verb, " ", "_"): total}, ""))
}

// distinct leaves out the ids and prefixes that another covers.
func (r Removal) distinct() (kept []string) {
	for _, id := range slices.Sorted(slices.Values(r.IDs)) {
		last := len(kept) - 1
		if covered := last >= 0 && (id == kept[last] || r.Recursive && strings.HasPrefix(id, kept[last])); !covered {
			kept = append(kept, id)
		}
	}
	return kept
}

func (r Removal) remove(ctx context.Context, store Store, id string) (int, error) {
	if r.Recursive {
		return store.DeletePrefix(ctx, id)
	}
	if err := store.Delete(ctx, id); err != nil {
		return 0, err
	}
	return 1, nil
}

func (r Removal) rehearse(ctx context.Context, store Store, id string, c Console) (n int, _ error) {
	blocks := store.List(ctx, id)
	if !r.Recursive {
		blocks = func(yield func(blockd.Info, error) bool) { yield(store.Stat(ctx, id)) }
	}
	for info, err := range blocks {
		if err == nil && !c.JSON {
			_, err = fmt.Fprintln(c.Out, info.ID)
		}
		if err != nil {
			return n, err
		}
		n++
	}
	return n, nil
}
