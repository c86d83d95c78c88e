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

// waitForBlocks pauses a request for n bytes that are lacking only because the blocks that it
// may evict are busy. It reports whether the request is worth making again.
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
func (b *taskBudgets) allocate(ctx context.Context, n int, need necessity) (arena.Span, error) {
	return b.allocator.allocate(ctx, n, need)
}

// evictWithoutWaiting tries to have n bytes free, by evicting what tasks may and need not write.
func (b *taskBudgets) evictWithoutWaiting(n int64) {
	lacking := n - b.memory.account.Available()
	if lacking <= 0 {
		return
	}
	if u := b.memory.account.Usage(); lacking <= u.Storage-u.StorageRegion {
		b.allocator.spiller.evictWithoutWaiting(b.gate.ctx, lacking)
	}
}

func (b *taskBudgets) volunteers() *volunteers { return &b.allocator.volunteers }

func (b *taskBudgets) free(span arena.Span) { b.memory.arena.Free(span) }

func (b *taskBudgets) explain(err error) error { return b.gate.explain(err) }
