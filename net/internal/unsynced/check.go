package unsynced

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/verdict"
	"github.com/blockd/blockd/net/internal/wire"
)

// checksAtOnce is enough to hide the round trips.
const checksAtOnce = 32

// A Store is where the writes went.
type Store interface {
	Stat(ctx context.Context, id string, options ...blockd.ReadOption) (blockd.Info, error)
	List(ctx context.Context, prefix string, options ...blockd.ReadOption) iter.Seq2[blockd.Info, error]
}

// checkAll looks for the writes that are in doubt, but for those that the caller itself
// has replaced or deleted since.
func checkAll(ctx context.Context, store Store, writes []write, doubt verdict.Span) error {
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(checksAtOnce)
	laterIDs := map[string]bool{}
	var laterPrefixes []string
	for _, w := range slices.Backward(writes) {
		covers := func(prefix string) bool { return strings.HasPrefix(w.name, prefix) }
		replaced := w.kind != deletePrefix && laterIDs[w.name]
		if w.risk.Overlaps(doubt) && !replaced && !slices.ContainsFunc(laterPrefixes, covers) {
			checks.Go(func() error { return w.check(ctx, store) })
		}
		switch w.kind {
		case put, deleteID:
			laterIDs[w.name] = true
		case deletePrefix:
			laterPrefixes = append(laterPrefixes, w.name)
		}
	}
	return checks.Wait()
}

func (w write) check(ctx context.Context, store Store) (err error) {
	switch w.kind {
	case put:
		err = w.checkPut(store.Stat(ctx, w.name))
	case deleteID:
		err = w.checkDeleted(store.Stat(ctx, w.name))
	case deletePrefix:
		for info, err := range store.List(ctx, w.name) {
			if err := w.checkDeleted(info, err); err != nil {
				return err
			}
		}
	case forgotten:
		return lost("some were at risk, and too many have followed to look for each")
	}
	if errors.Is(err, blockd.ErrDenied) { // or else no Sync would ever succeed again
		return lost("%q was at risk, and the caller may no longer look for it", w.name)
	}
	return err
}

// checkPut takes the outcome of a Stat.
func (w write) checkPut(info blockd.Info, err error) error {
	inCluster := len(info.Nodes) > 0 // where a replaced version never returns
	expired := w.expiry != 0 && w.expiry <= time.Now().UnixMilli()
	switch {
	case expired, w.durable && errors.Is(err, wire.ErrNoHolder):
		return nil
	case errors.Is(err, wire.ErrNoHolder):
		return lost("block %q is only on nodes that are down", w.name)
	case isMiss(err):
		return lost("block %q is gone", w.name)
	case err == nil && !inCluster && info.Version < w.span.First:
		return lost("block %q is back at an earlier version", w.name)
	}
	return err
}

// checkDeleted takes the outcome of a Stat, or an item of a listing.
func (w write) checkDeleted(info blockd.Info, err error) error {
	switch {
	case isMiss(err):
		return nil
	case err == nil && info.Version < w.span.First:
		return lost("the deleted block %q is back", info.ID)
	}
	return err
}

func isMiss(err error) bool {
	return errors.Is(err, blockd.ErrNotFound) || errors.Is(err, blockd.ErrCorrupt)
}

func lost(format string, args ...any) error {
	return verdict.Loss{Cause: fmt.Sprintf(format, args...)}.Err()
}
