package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/blockapi"
	"github.com/blockd/blockd/net/internal/wire"
)

// hedgeAfter is how long holders get before twice as many more are asked.
const hedgeAfter = 100 * time.Millisecond

// Get opens a block, on this node if it has it. The block can be read until it is
// closed or ctx ends, and moves to another holder if its own fails.
//
// If no holder is a member any more, the error matches both [blockd.ErrNotFound] and
// [blockd.ErrUnavailable]: the block is back as soon as one of them is.
func (n *Node) Get(ctx context.Context, id string, options ...blockd.ReadOption) (*blockd.Block, error) {
	var src *source
	err := n.read(ctx, id, options, func(e entry, holders []Member) (err error) {
		src, err = n.openOn(backend.Inside(ctx), e, holders, options)
		return err
	})
	if err != nil {
		return nil, backend.Failed("get", id, err)
	}
	return src.block(), nil
}

// View is a store's View. A block that is elsewhere is copied into budgeted memory.
func (n *Node) View(ctx context.Context, id string, fn func([]byte) error, options ...blockd.ReadOption) error {
	var called bool
	var result error
	call := func(b []byte) error { //nolint:unparam // as View wants it
		called, result = true, blockd.ErrCorrupt // unless fn returns
		result = fn(b)
		return nil
	}
	err := n.read(ctx, id, options, func(e entry, holders []Member) error {
		inside := backend.Inside(ctx)
		if slices.ContainsFunc(holders, n.isSelf) && n.store.View(inside, e.replicaID(), call, options...) == nil || called {
			return nil
		}
		src, err := n.openOn(inside, e, holders, options)
		if err != nil {
			return err
		}
		defer src.Close()
		buf, err := n.task.Alloc(ctx, int(e.size))
		if err != nil {
			return err
		}
		defer buf.Free()
		if _, err = src.block().ReadAt(buf.Bytes(), 0); err != nil {
			return err
		}
		return call(buf.Bytes())
	})
	return cmp.Or(backend.Failed("view", id, err), result)
}

// Stat describes a block. Its Nodes are the holders that are members.
func (n *Node) Stat(ctx context.Context, id string, options ...blockd.ReadOption) (info blockd.Info, err error) {
	err = n.read(ctx, id, options, func(e entry, holders []Member) error {
		won, err := race(backend.Inside(ctx), n, holders, func(ctx context.Context, store blockapi.Store) (blockd.Tier, error) {
			info, err := store.Stat(ctx, e.replicaID())
			return info.Tier, err
		}, func(blockd.Tier) {})
		if err == nil {
			won.cancel()
			info = n.info(e, won.value)
		}
		return err
	})
	return info, backend.Failed("stat", id, err)
}

// read calls try with an id's entry. If no holder could help, the block may have
// been replaced or moved meanwhile, so it looks again until nothing has changed.
func (n *Node) read(ctx context.Context, id string, options []blockd.ReadOption, try func(entry, []Member) error) error {
	if err := cmp.Or(backend.CheckID(ctx, id), n.admit(ctx)); err != nil {
		return err
	}
	if backend.Apply(options).Stale {
		if e := n.recent.find(id); e.visible() && try(e, n.nearestFirst(n.roster.Load().live(e.holders))) == nil {
			return nil
		}
	}
	var tried entry
	var failure error
	for {
		e, err := n.look(ctx, id)
		if err != nil {
			return err
		} else if !e.visible() {
			return blockd.ErrNotFound
		}
		holders := n.roster.Load().live(e.holders)
		if len(holders) < len(e.holders) && (failure != nil || len(holders) == 0) { // the watch may lag
			r, err := n.refreshRoster(ctx)
			if err != nil {
				return err
			}
			holders = r.live(e.holders)
		}
		if e.revision == tried.revision && len(holders) <= len(tried.holders) {
			return n.explainMiss(e, holders, failure)
		}
		if failure = try(e, n.nearestFirst(holders)); failure == nil || errors.Is(failure, blockd.ErrNoMemory) {
			return failure
		}
		tried = entry{revision: e.revision, holders: make([]int64, len(holders))}
	}
}

func (n *Node) explainMiss(e entry, live []Member, failure error) error {
	if lacking := errors.Is(failure, blockd.ErrNotFound) || errors.Is(failure, blockd.ErrCorrupt); lacking && len(live) < len(e.holders) {
		return fmt.Errorf("%w: no member of the cluster has it", wire.ErrNoHolder)
	}
	return failure
}

// nearestFirst puts this node first, then its zone, and each group in random order.
func (n *Node) nearestFirst(members []Member) []Member {
	rand.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	distance := func(m Member) int {
		if n.isSelf(m) {
			return 0
		} else if m.Zone == n.options.Zone {
			return 1
		}
		return 2
	}
	slices.SortStableFunc(members, func(a, b Member) int { return distance(a) - distance(b) })
	return members
}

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
				var store blockapi.Store
				if store, a.err = n.storeOf(a.member); a.err == nil {
					a.value, a.err = ask(ctx, store)
				}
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
	for launch(1); len(cancels) > 0; {
		select {
		case <-hedge.C:
			launch(len(cancels))
		case a := <-answers:
			if delete(cancels, a.member.number); a.err == nil {
				return a, nil
			}
			a.cancel()
			note(a.member, a.err)
			launch(1)
		}
	}
	return answer[T]{}, cmp.Or(n.admit(ctx), failure)
}
