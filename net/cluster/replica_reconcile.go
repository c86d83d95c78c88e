package cluster

import (
	"context"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/journal"
	"github.com/blockd/blockd/internal/verdict"
)

// After a pass over the catalogue, a node rests for at least restFactor times as long
// as the pass took.
const restFactor = 20

// wholeEvery is how many comparisons may go by before one reads the whole catalogue.
const wholeEvery = 16

// keepReconciling compares the node's replicas with the catalogue: at the start of
// each session, and then now and again.
func (n *Node) keepReconciling() {
	for rest := n.options.Lease; n.reconcileBell.Wait(n.life, rest); {
		if n.session.Load() == nil {
			continue
		}
		start := time.Now()
		err := n.reconcile(backend.Inside(n.life), true)
		rest = max(4*n.options.Lease, restFactor*time.Since(start))
		if err != nil && n.life.Err() == nil {
			n.log.Warn("cannot compare the replicas with the catalogue", "error", err)
			rest = n.options.Lease / 4
		}
	}
}

// hasReportedAll reports whether the catalogue lists no replica that this node has lost
// together with its note. Only a pass over the whole catalogue finds those.
func (n *Node) hasReportedAll() bool {
	return n.trusted.Load() && backend.Of(n.store).Losses.Added() == n.lossesReported.Load()
}

// reconcile compares the replicas with the catalogue. Unless always is set, it does so only
// if the store may have lost some since the last time, or the node may have missed notes.
func (n *Node) reconcile(ctx context.Context, always bool) error {
	if err := n.reconciling.Take(ctx); err != nil {
		return err
	}
	defer n.reconciling.Give()
	losses, timeline, sound := backend.Of(n.store).Losses.Added(), n.timeline.Load(), n.hasReportedAll()
	missed := n.missed.Load()
	if sound && n.comparisons > 0 && missed == n.madeUp.Load() && !always {
		return nil
	}
	if !sound {
		if err := n.openSuspects(ctx); err != nil {
			return err
		}
	}
	// A lookup costs etcd about as much as eight entries of a scan.
	holdsMuch := backend.Of(n.store).Replicas.Load()*8 > n.roster.Load().census().Blocks
	if err := n.compare(ctx, !sound || holdsMuch || n.comparisons%wholeEvery == wholeEvery-1); err != nil {
		return err
	}
	if timeline != n.timeline.Load() {
		return errSessionOver
	}
	n.comparisons++
	n.madeUp.Store(missed)
	n.lossesReported.Store(losses)
	n.trusted.Store(true)
	if !n.journaled.Load() && n.journal.Flush(ctx) == nil && n.store.Sync(verdict.For(ctx, new(verdict.Call))) == nil {
		n.journaled.Store(true)
		n.sessionBell.Ring()
	}
	return nil
}

// openSuspects has the store drop the replicas that it has lost and still lists.
func (n *Node) openSuspects(ctx context.Context) error {
	losses := backend.Of(n.store).Losses
	if losses.Added() == 0 {
		return nil
	}
	for info, err := range n.store.List(ctx, backend.Replica) {
		if err != nil {
			return err
		}
		if info.Tier == blockd.TierMemory || len(losses.Within(verdict.Span{First: info.Version, Last: info.Version})) == 0 {
			continue
		}
		if block, err := n.store.Get(ctx, info.ID); err == nil {
			block.Close()
		}
	}
	return nil
}

// compare walks the node's holdings and their entries, or with whole all entries, in id order.
// That finds suspects only, since both change meanwhile, and each is then looked at again.
func (n *Node) compare(ctx context.Context, whole bool) error {
	// The roster is read before any entry. A put that has ended by now is then in the
	// catalogue, if it ever will be.
	r, err := n.refreshRoster(ctx)
	if err == nil && (r.mixed || !n.journaled.Load()) {
		err = n.plantLandmarks(ctx, n.guarded)
	}
	if err != nil {
		return err
	}
	pairs, seen := n.ownPairs(ctx), n.journal.Seen()
	if whole {
		pairs = n.allPairs(ctx)
	}
	var dropped, lost atomic.Int64
	weights := noteWeights{horizon: r.horizon()}
	err = inBatches(ctx, n.differences(ctx, pairs, &weights), func(ctx context.Context, d difference, err error) error {
		if err != nil {
			return err
		}
		if d.listed {
			disowned, err := n.disown(ctx, d.entry, backend.Damaged)
			if disowned && d.entry.visible() {
				lost.Add(1)
			}
			return err
		}
		noted := d.note.Generation == d.entry.generation // and so committed
		deleted, err := n.drop(ctx, d.entry, d.note.Stamp, noted || r.ended(d.entry.generation))
		if deleted {
			dropped.Add(1)
		}
		return err
	})
	if lost.Load() > 0 {
		n.options.Logger.Warn("reported replicas that this node has lost", "replicas", lost.Load())
	}
	if dropped.Load() > 0 {
		n.options.Logger.Info("dropped replicas that are no longer wanted", "replicas", dropped.Load())
	}
	if err == nil {
		n.noteCompared(ctx, seen, weights)
	}
	return err
}

// ended reports whether the put of a generation was over when the roster was read.
func (r *roster) ended(generation uint64) bool {
	session := generation >> countBits
	if i := slices.IndexFunc(r.members, func(m Member) bool { return m.session == session }); i >= 0 {
		return generation < r.members[i].floor
	}
	return session <= r.sessions
}

// A difference is a replica that is listed and not here, or here and not listed.
type difference struct {
	entry  entry
	listed bool
	note   journal.Note // the journal's on the id, for one that is not listed
}

// differences yields those of the pairs, and brings the journal up to date on the way.
func (n *Node) differences(ctx context.Context, pairs iter.Seq2[pair, error], weights *noteWeights) iter.Seq2[difference, error] {
	return func(yield func(difference, error) bool) {
		for p, err := range pairs {
			if err != nil {
				yield(difference{}, err)
				return
			}
			weights.add(&p.here)
			listed := p.entry.heldBy(n.number.Load())
			for _, replica := range p.here.Replicas {
				wanted := listed && replica.Generation == p.entry.generation
				d := difference{entry: entry{id: p.here.ID, generation: replica.Generation}, note: p.here.Note}
				if !wanted && !yield(d, nil) {
					return
				}
			}
			switch {
			case !listed:
			case !p.here.Has(p.entry.generation):
				if !yield(difference{entry: p.entry, listed: true}, nil) {
					return
				}
			case p.here.Note.Stamp < n.stampOf(p.entry):
				n.record(ctx, false, n.noteOn(p.entry))
				if n.isToRepair(n.roster.Load(), p.entry) {
					n.repairBell.Ring()
				}
			}
		}
	}
}
