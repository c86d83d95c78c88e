package shuffle

import (
	"context"
	"fmt"

	"github.com/blockd/blockd"
)

// A member is a consumer in the caller's task or, lacking that, in a task of
// its own.
type member struct {
	consumer *blockd.Consumer
	task     *blockd.Task
	ownsTask bool
}

func join(store *blockd.Store, task *blockd.Task, name string, spill func(context.Context, int64) error) member {
	m := member{task: task, ownsTask: task == nil}
	if m.ownsTask {
		m.task = store.NewTask(name)
	}
	m.consumer = m.task.NewConsumer(name, spill)
	return m
}

func (m member) leave() error {
	m.consumer.Close()
	if !m.ownsTask {
		return nil
	}
	return m.task.Close()
}

// recordLimit returns the most bytes that a key and its value may have. A merge
// holds two records, and cached blocks may keep half of the budget.
func recordLimit(store *blockd.Store) int {
	return int(min(store.Stats().MemoryLimit/4, maxRecord))
}

func tooLarge(what string, size, limit int) error {
	return fmt.Errorf("%w: %s of %d bytes is too large: the limit is %d, a quarter of the store's memory and at most 1 GiB",
		blockd.ErrNoMemory, what, size, limit)
}
