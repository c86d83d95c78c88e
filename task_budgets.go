package blockd

import (
	"context"

	"github.com/blockd/blockd/arena"
	"github.com/blockd/blockd/internal/heappool"
	"github.com/blockd/blockd/unified"
)

// A budget is one of the store's two accounts.
type budget uint8

const (
	arenaBudget budget = iota
	heapBudget
	budgets
)

// taskBudgets is all that a task knows of the store's memory.
type taskBudgets struct {
	gate      *gate
	memory    *memoryTier
	allocator *allocator
	heap      *heappool.Pool
}

// newShares enters a task in both accounts.
func (b *taskBudgets) newShares(name string) [budgets]*unified.Task {
	return [budgets]*unified.Task{arenaBudget: b.memory.account.NewTask(name), heapBudget: b.heap.NewTask(name)}
}

func (b *taskBudgets) limit(of budget) int64 {
	if of == heapBudget {
		return b.heap.Usage().Limit
	}
	return b.memory.limit.Load()
}

// waitForBlocks pauses a request that lacks n bytes only because the blocks that it may
// evict are busy. It reports whether the request is worth making again.
func (b *taskBudgets) waitForBlocks(ctx context.Context, from budget, n int64, wait *backoff) bool {
	if from != arenaBudget {
		return false
	}
	u := b.memory.account.Usage()
	free := u.Limit - u.Storage - u.Execution
	if u.Storage <= u.StorageRegion || free >= n {
		return false
	}
	return b.allocator.waitForPins(ctx, wait)
}

// allocate returns memory that a task's share has been charged for.
func (b *taskBudgets) allocate(ctx context.Context, n int) (arena.Span, error) {
	return b.allocator.allocate(ctx, n, required)
}

func (b *taskBudgets) free(span arena.Span) { b.memory.arena.Free(span) }

func (b *taskBudgets) explain(err error) error { return b.gate.explain(err) }
