package cluster

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/blockapi"
)

// hedgeAfter is how long the holders that were asked get before as many more are.
const hedgeAfter = 100 * time.Millisecond

// An answer is what one holder said. The context that it was asked with lasts until cancel.
type answer[T any] struct {
	value  T
	err    error
	member Member
	cancel context.CancelFunc
}

// race asks holders in turn until one succeeds, without waiting long for any. It
// disposes of later successes. The error says "not found" only if all said so.
func race[T any](ctx context.Context, n *Node, holders []Member, ask func(context.Context, blockapi.Store) (T, error), dispose func(T)) (answer[T], error) {
	failure := blockd.ErrNotFound
	note := func(m Member, err error) {
		if errors.Is(failure, blockd.ErrNotFound) || errors.Is(failure, blockd.ErrCorrupt) && !errors.Is(err, blockd.ErrNotFound) {
			failure = atNode(m, err)
		}
	}
	if len(holders) > 0 && n.isSelf(holders[0]) {
		value, err := ask(ctx, n.store)
		if err == nil {
			return answer[T]{value: value, member: holders[0], cancel: func() {}}, nil
		}
		note(holders[0], err)
		holders = holders[1:]
	}

	answers, decided := make(chan answer[T]), make(chan struct{})
	defer close(decided)
	cancels := map[int64]context.CancelFunc{}
	defer func() {
		for _, cancel := range cancels {
			cancel()
		}
	}()
	launch := func(count int) {
		for ; count > 0 && len(holders) > 0; count, holders = count-1, holders[1:] {
			ctx, cancel := context.WithCancel(ctx)
			a := answer[T]{member: holders[0], cancel: cancel}
			cancels[a.member.number] = cancel
			go func() {
				store, err := n.storeOf(a.member)
				if err == nil {
					a.value, err = ask(ctx, store)
				}
				a.err = err
				select {
				case answers <- a:
				case <-decided:
					if a.err == nil {
						dispose(a.value)
					}
				}
			}()
		}
	}
	hedge := time.NewTicker(hedgeAfter)
	defer hedge.Stop()
	launch(1)
	for len(cancels) > 0 {
		select {
		case <-hedge.C:
			launch(len(cancels))
		case a := <-answers:
			delete(cancels, a.member.number)
			if a.err == nil {
				return a, nil
			}
			a.cancel()
			note(a.member, a.err)
			launch(1)
		}
	}
	return answer[T]{}, cmp.Or(n.admit(ctx), failure)
}
