package cluster

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/wake"
)

// steward returns the node that sees to a block: the first of its holders that is a member and
// keeps a journal. It is nil if there is none, or if the leader is of the first release, which
// sees to all blocks itself.
func (r *roster) steward(e entry) *Member {
	for _, number := range e.holders {
		if m := r.byNumber[number]; m != nil && m.work.Journals && r.leader.work.Journals {
			return m
		}
	}
	return nil
}

func (n *Node) isStewardOf(r *roster, e entry) bool {
	m := r.steward(e)
	return m != nil && n.isSelf(*m)
}

func (n *Node) isToRepair(r *roster, e entry) bool {
	return e.visible() && !e.settled(r) && n.isStewardOf(r, e)
}

// keepRepairing sees to the blocks that this node is the steward of. It finds them in its
// journal, so the loss of a node costs etcd only the entries that name it.
func (n *Node) keepRepairing() {
	for rest := n.options.Lease; n.repairBell.Wait(n.life, rest); {
		if n.session.Load() == nil {
			continue
		}
		ctx, start := backend.Inside(n.life), time.Now()
		due, err := n.survey(ctx)
		surveyed := time.Since(start)
		rest = max(4*n.options.Lease, restFactor*surveyed)
		if err == nil && due {
			n.awaitOthers()
			err = n.repairOwn(ctx)
		}
		switch {
		case err != nil && n.life.Err() == nil:
			n.log.Warn("cannot repair all blocks", "error", err)
			rest = n.options.Lease / 4
		case n.short.Load() > 0:
			rest = n.options.Lease
		}
		wake.Sleep(n.life, 4*surveyed+retryPause) // however often the bell rings
	}
}

// awaitOthers keeps a node that has only just joined from taking others for dead. They may be
// about to join too, as after an outage of etcd or of the whole cluster.
func (n *Node) awaitOthers() {
	s := n.session.Load()
	if s != nil && slices.ContainsFunc(n.roster.Load().members, func(m Member) bool { return !m.Live && !m.Away }) {
		wake.Sleep(n.life, min(n.options.Lease/2, 4*time.Second)-time.Since(s.began))
	}
}

// held yields the entries of this node's replicas, as its journal has them.
func (n *Node) held(ctx context.Context) iter.Seq2[entry, error] {
	return func(yield func(entry, error) bool) {
		era := n.journal.Seen().Era()
		for h, err := range n.journal.Holdings(ctx, "") {
			if (err != nil || h.Note.Stamp.Era() == era && h.Has(h.Note.Generation)) && !yield(entryIn(h.Note), err) {
				return
			}
		}
	}
}

func (e entry) isShort(r *roster) bool {
	live := 0
	for _, number := range e.holders {
		if m := r.byNumber[number]; m != nil && m.Live {
			live++
		}
	}
	return live < e.want && e.visible() && !backend.IsHidden(e.id)
}

// survey counts and publishes this node's short blocks, and reports whether any is due for repair.
func (n *Node) survey(ctx context.Context) (due bool, err error) {
	r, short := n.roster.Load(), int64(0)
	for e, err := range n.held(ctx) {
		if err != nil {
			return false, err
		}
		if n.isStewardOf(r, e) {
			due = due || !e.settled(r)
			if e.isShort(r) {
				short++
			}
		}
	}
	if n.short.Swap(short) != short {
		n.sessionBell.Ring()
	}
	return due, nil
}

// repairOwn makes one pass over this node's blocks, or a part of one if nodes come or go meanwhile.
func (n *Node) repairOwn(ctx context.Context) error {
	r, err := n.refreshRoster(ctx)
	if err != nil {
		return err
	}
	defer n.sessionBell.Ring()
	shifts, crew := n.shifts.Load(), newCrew(r)
	for noted, err := range n.held(ctx) {
		if err != nil || n.shifts.Load() != shifts || n.etcd.down() != nil {
			return cmp.Or(crew.wait(), err)
		}
		if noted.settled(r) || !n.isStewardOf(r, noted) || n.isStuck(r, noted) {
			continue
		}
		crew.start(ctx, noted.size, func() error {
			defer n.repairLocks.Lock(noted.id)()
			e, err := n.look(ctx, noted.id)
			if err != nil {
				return err
			}
			if e.revision != noted.revision {
				n.reviseNote(ctx, noted, e)
			}
			if e.generation == noted.generation && !e.settled(r) {
				e, err = n.repairBlock(ctx, e, n.pace)
			}
			if noted.isShort(r) && !e.isShort(r) {
				n.short.Add(-1)
			}
			return err
		})
	}
	return crew.wait()
}

// reviseNote brings the journal up to date with an entry that has been read.
func (n *Node) reviseNote(ctx context.Context, noted, now entry) {
	if now.generation == noted.generation && now.heldBy(n.number.Load()) {
		n.record(ctx, false, n.noteOn(now))
	} else {
		_, _ = n.drop(ctx, noted, n.stampOf(noted), true) // if this fails, the next comparison sees to it
	}
}

// A crew works on several blocks at once: on enough small ones to fill etcd's transactions
// and share the disk's syncs, and on fewer large ones. It goes on after a block's failure.
type crew struct {
	width   int64
	places  *semaphore.Weighted
	running sync.WaitGroup

	mu      lockorder.Mutex
	failure error
}

// newCrew is the narrower the more nodes there are. Together they must not take all the
// requests that a node serves at once, or its own reads of their blocks could wait behind them.
func newCrew(r *roster) *crew {
	width := min(max(384/int64(max(len(r.members), 1)), 4), 128)
	return &crew{width: width, places: semaphore.NewWeighted(width)}
}

func (c *crew) start(ctx context.Context, size int64, work func() error) {
	weight := min(1+size/smallPiece, max(c.width/8, 1))
	if c.places.Acquire(ctx, weight) != nil {
		return // the scan that feeds it ends too
	}
	c.running.Go(func() {
		defer c.places.Release(weight)
		err := work()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.failure = cmp.Or(c.failure, err)
	})
}

// wait returns the first failure.
func (c *crew) wait() error {
	c.running.Wait()
	return c.failure
}

// A pacer keeps a node's copies within its part of the repair rate.
type pacer struct {
	mu    lockorder.Mutex
	until time.Time
}

func (p *pacer) busy() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.until) < time.Second
}

// pace waits until so many bytes may be copied. The nodes that are copying share the rate.
func (n *Node) pace(bytes int64) {
	sharers := 1.0
	for _, m := range n.roster.Load().members {
		if m.work.Copying && !n.isSelf(m) {
			sharers++
		}
	}
	p := &n.pacer
	p.mu.Lock()
	wait := time.Until(p.until)
	p.until = time.Now().Add(max(wait, 0) + time.Duration(float64(bytes)*sharers/float64(n.options.RepairRate)*float64(time.Second)))
	p.mu.Unlock()
	switch {
	case wait < -time.Second: // the others are to hear that it has begun
		n.sessionBell.Ring()
	case wait > time.Millisecond:
		wake.Sleep(n.life, wait)
	}
}
