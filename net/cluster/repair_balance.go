package cluster

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/wake"
)

const (
	// Blocks move while any node is off its share by more than tolerance, and by more than trifle.
	tolerance = 0.1
	trifle    = 256 << 10
	// replicaOverhead is about what a replica takes on disk beside its id and its bytes.
	replicaOverhead = 160
)

func (m *Member) sharesLoad() bool { return m.accepts() && m.Lasting && m.work.Journals }

// fullnessOf returns the part of their capacity that the nodes which share the load use together.
func fullnessOf(members []Member) float64 {
	var used, capacity float64
	for i := range members {
		if m := &members[i]; m.sharesLoad() {
			used, capacity = used+float64(m.DiskUsed), capacity+float64(m.DiskUsed+m.DiskFree)
		}
	}
	return used / max(capacity, 1)
}

// surplus returns how many bytes a node has above its share, and whether that is too far off.
func (r *roster) surplus(m *Member) (bytes float64, tooFar bool) {
	if !m.sharesLoad() {
		return 0, false
	}
	share := r.fullness * float64(m.DiskUsed+m.DiskFree)
	bytes = float64(m.DiskUsed) - share
	return bytes, math.Abs(bytes) > max(tolerance*share, trifle)
}

// overloaded reports that a node is halfway to having to give blocks away.
func (r *roster) overloaded(m *Member) bool {
	bytes, _ := r.surplus(m)
	return bytes > max(tolerance*(float64(m.DiskUsed)-bytes), trifle)/2
}

// A gift is the bytes that one node still has to give to another.
type gift struct {
	to    Member
	bytes float64
}

// giftsOf divides a node's surplus among the nodes that are below their shares, in proportion
// to what they lack. So all can give at once without agreeing on more than the roster.
func (r *roster) giftsOf(giver *Member) (gifts []gift) {
	surplus, _ := r.surplus(giver)
	var lacking float64
	var needed bool
	for i := range r.members {
		m := &r.members[i]
		if m.Away || m.work.Short > 0 && m.work.Copying { // it will be back with its share, or repair comes first
			return nil
		}
		bytes, tooFar := r.surplus(m)
		if needed = needed || tooFar; bytes < 0 {
			gifts, lacking = append(gifts, gift{*m, -bytes}), lacking-bytes
		}
	}
	if !needed || surplus <= 0 || !r.leader.work.Journals {
		return nil
	}
	for i := range gifts {
		gifts[i].bytes *= surplus / lacking
	}
	return gifts
}

// keepBalancing gives replicas away while this node has more than its share. Between two
// rounds, every node has published what it now has.
func (n *Node) keepBalancing() {
	var used int64
	for rest := n.options.Lease / 2; wake.Sleep(n.life, rest); {
		before := used
		if used = n.usage().DiskUsed; float64(used) > (1+tolerance)*float64(before) {
			rest = n.options.Lease / 2
			continue // at this rate the puts even out the load by themselves
		}
		start, moved := time.Now(), n.moved.Load()
		err := n.rebalance(backend.Inside(n.life))
		if err != nil && n.life.Err() == nil {
			n.log.Warn("cannot even out the load", "error", err)
		}
		if rest = n.options.Lease / 2; n.moved.Load() == moved {
			rest = max(rest, restFactor*time.Since(start))
		}
	}
}

func (n *Node) rebalance(ctx context.Context) error {
	r, self, shifts := n.roster.Load(), n.number.Load(), n.shifts.Load()
	giver := r.byNumber[self]
	if giver == nil || n.session.Load() == nil || n.etcd.down() != nil || n.etcd.alarmed() {
		return nil
	}
	gifts := r.giftsOf(giver)
	if len(gifts) == 0 {
		return nil
	}
	// The blocks are drawn from all ids, or a node would get one stretch of them.
	surplus, _ := r.surplus(giver)
	chance, crew := 1.5*surplus/float64(giver.DiskUsed), newCrew(r)
	for e, err := range n.held(ctx) {
		if err != nil || n.shifts.Load() != shifts {
			return cmp.Or(crew.wait(), err)
		}
		if rand.Float64() > chance || e.level == blockd.MemoryOnly || e.placement == withReaders || !e.settled(r) || !e.heldBy(self) {
			continue
		}
		if to, ok := n.chooseGift(r, giver, gifts, e); ok {
			crew.start(ctx, e.size, func() error { return n.move(ctx, e, to) })
		}
	}
	return crew.wait()
}

// chooseGift takes a block out of the largest gift whose node may have it. The block may
// be a little larger, as long as the move brings both nodes nearer to their shares.
func (n *Node) chooseGift(r *roster, giver *Member, gifts []gift, e entry) (to Member, ok bool) {
	others, size := r.live(e.without(giver.number).holders), float64(e.size+int64(len(e.id))+replicaOverhead)
	inZone := func(zone string) int {
		return len(slices.DeleteFunc(slices.Clone(others), func(m Member) bool { return m.Zone != zone }))
	}
	slices.SortFunc(gifts, func(a, b gift) int { return cmp.Compare(b.bytes, a.bytes) })
	for i, g := range gifts {
		if size > 1.5*g.bytes {
			break
		}
		_, ignoresZones := n.options.Policy.(random)
		if e.heldBy(g.to.number) || !ignoresZones && inZone(g.to.Zone) > inZone(giver.Zone) {
			continue
		}
		if len(n.options.Policy.Rank([]Member{g.to}, others, e.size)) > 0 {
			gifts[i].bytes -= size
			return g.to, true
		}
	}
	return Member{}, false
}

// move has another node take this one's place among a block's holders.
func (n *Node) move(ctx context.Context, e entry, to Member) error {
	n.pace(e.size)
	if err := n.askToPull(ctx, to, e.id, n.number.Load()); err != nil {
		return err
	}
	dropped, err := n.drop(ctx, e, n.stampOf(e), true)
	if dropped {
		n.moved.Add(1)
	}
	return err
}
