package blockd

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/blockd/blockd/internal/backend"
)

// A spillRound asks a task's consumers to spill, for one request.
type spillRound struct {
	asker  *Consumer
	budget budget
	ranked []candidate // smallest first

	begun, onlyVolunteers, ended bool
}

type candidate struct {
	consumer *Consumer
	size     int64 // when the round began
}

// next asks consumers until one frees something, and reports whether the request
// is worth making again.
func (r *spillRound) next(ctx context.Context, need int64, onlyVolunteers bool) (bool, error) {
	if !r.begun || r.onlyVolunteers != onlyVolunteers {
		r.begun, r.onlyVolunteers = true, onlyVolunteers
		r.rank()
	}
	for len(r.ranked) > 0 {
		i := slices.IndexFunc(r.ranked, func(c candidate) bool { return c.size >= need })
		if i < 0 {
			i = len(r.ranked) - 1
		}
		c := r.ranked[i].consumer
		held, before := c.tally(r.budget)
		if held > 0 {
			if err := c.spill(backend.Spilling(ctx), need); err != nil {
				return false, fmt.Errorf("%q failed to spill: %w", c.name, err)
			}
		}
		// A consumer that holds no less than before is not asked again. It may have freed
		// only the memory that it took for spilling, and could go on doing so for ever.
		left, after := c.tally(r.budget)
		if left >= held {
			r.ranked = slices.Delete(r.ranked, i, i+1)
		}
		if after > before {
			return true, nil
		}
	}
	// Another goroutine may have spilled them since the request fell short.
	lastTry := !r.ended
	r.ended = true
	return lastTry, nil
}

// rank lists the consumers that could spill. The one that asks counts as empty, so it comes last.
func (r *spillRound) rank() {
	t := r.asker.task
	t.mu.Lock()
	defer t.mu.Unlock()
	r.ranked = nil
	for _, c := range t.consumers {
		size := c.held[r.budget]
		if size == 0 || c.spill == nil || c.temp || r.onlyVolunteers && !c.volunteer {
			continue
		}
		if c == r.asker {
			size = 0
		}
		r.ranked = append(r.ranked, candidate{c, size})
	}
	slices.SortStableFunc(r.ranked, func(a, b candidate) int { return cmp.Compare(a.size, b.size) })
}

func (c *Consumer) tally(of budget) (held, released int64) {
	c.task.mu.Lock()
	defer c.task.mu.Unlock()
	return c.held[of], c.released[of]
}
