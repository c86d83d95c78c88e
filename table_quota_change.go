package blockd

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/blockd/blockd/internal/backend"
)

// SetQuotas replaces Options.Quotas. Those that evict are trimmed to their sizes, and the
// others refuse puts until they fit. A new TTL applies to the blocks that are put from now on.
//
// For a prefix that is new or gone it goes through all the ids under that, without holding up
// other calls. Until it has, that quota lets in more than it should.
func (s *Store) SetQuotas(ctx context.Context, settings []Quota) error {
	if problem := quotaProblem(settings); problem != "" {
		return fmt.Errorf("set quotas: %w: %s", ErrInvalidOption, problem)
	}
	if err := s.setQuotas(ctx, settings); err != nil {
		return fmt.Errorf("set quotas: %w", s.gate.explain(err))
	}
	return nil
}

func (s *Store) setQuotas(ctx context.Context, settings []Quota) error {
	for _, q := range settings {
		if err := s.saveValues(ctx, q.Prefix); err != nil { // A quota counts only blocks.
			return err
		}
	}
	if err := s.resizing.Take(ctx); err != nil {
		return err
	}
	defer s.resizing.Give()
	if err := s.gate.enter(ctx); err != nil {
		return err
	}
	defer s.gate.leave()
	if err := s.table.changeQuotas(s.gate.ctx, settings); err != nil { // Only Close may cut that short.
		return err
	}
	ctx, cancel := s.gate.untilClose(ctx)
	defer cancel()
	for _, q := range s.table.quotas.all() {
		if !q.Evict {
			continue
		}
		if _, err := s.trimQuota(ctx, q, ""); err != nil {
			return err
		}
	}
	return nil
}

// changeQuotas first ends the quotas that have gone, and only then begins the new ones. So an
// entry's flagCounted always speaks of the quota that the id is under, if it is under any.
func (t *table) changeQuotas(ctx context.Context, settings []Quota) error {
	old, next := t.quotas.all(), newQuotas(settings)
	staying := func(among quotas) func(*quota) bool {
		return func(q *quota) bool { return among.withPrefix(q.Prefix) != nil }
	}
	for _, q := range next {
		if was := old.withPrefix(q.Prefix); was != nil {
			q.tally, q.sweep = was.tally, was.sweep
		}
	}
	t.quotas.addSweeps(next)

	gone, added := slices.DeleteFunc(slices.Clone(old), staying(next)), slices.DeleteFunc(slices.Clone(next), staying(old))
	t.quotas.set(slices.DeleteFunc(slices.Clone(old), func(q *quota) bool { return slices.Contains(gone, q) }))
	if err := t.recount(ctx, gone); err != nil {
		return err
	}
	t.quotas.set(next)
	return t.recount(ctx, added)
}

func (all quotas) withPrefix(prefix string) *quota {
	if q := all.of(prefix); q != nil && q.Prefix == prefix {
		return q
	}
	return nil
}

// recount visits the entries under some quotas that have just begun or ended. A put that it
// misses has published its block after that, and so has seen the change.
func (t *table) recount(ctx context.Context, changed quotas) error {
	for _, q := range changed {
		for id := range t.scanQuota(q) {
			l, err := t.lock(ctx, id)
			if err != nil {
				return err
			}
			if e, exists := l.entry(); exists {
				t.countAfresh(l, id, e, e)
			}
			l.unlock()
			if err := ctx.Err(); err != nil {
				return err
			}
		}
	}
	return nil
}

// countAfresh has the quota that a locked id is under now, if any, count e in the place of old.
func (t *table) countAfresh(l lock, id string, old, e entry) {
	q := t.quotas.of(id)
	l.update(e.countedIf(q != nil))
	if q != nil {
		q.add(e.beyond(old))
	}
}

// scanQuota is scan for a cluster's replicas under a quota, and then for the blocks.
func (t *table) scanQuota(q *quota) iter.Seq2[string, entry] {
	return func(yield func(string, entry) bool) {
		for _, prefix := range []string{backend.Replica + q.Prefix, q.Prefix} {
			for id, e := range t.scan(prefix, "") {
				if !yield(id, e) {
					return
				}
			}
		}
	}
}
