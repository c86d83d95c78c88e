package cluster

import (
	"context"
	"math"
	"time"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/journal"
	"github.com/blockd/blockd/internal/wake"
)

// keepJournal writes the notes that have come, and merges the journal's runs.
func (n *Node) keepJournal() {
	ctx := backend.Inside(n.life)
	for wake.Sleep(n.life, time.Second) {
		n.flushJournal(ctx)
		n.complainOfJournal(ctx, n.journal.Tidy(ctx, n.roster.Load().horizon()))
	}
}

func (n *Node) flushJournal(ctx context.Context) { n.complainOfJournal(ctx, n.journal.Flush(ctx)) }

// record adds notes to the journal.
func (n *Node) record(ctx context.Context, durable bool, notes ...journal.Note) {
	if durable {
		n.complainOfJournal(ctx, n.journal.RecordDurably(ctx, notes...))
	} else {
		n.complainOfJournal(ctx, n.journal.Record(ctx, notes...))
	}
}

// complainOfJournal is all that a failure of the journal leads to. A disk that is full must not
// stop deletes, and the journal keeps what it can for later.
func (n *Node) complainOfJournal(ctx context.Context, err error) {
	if err != nil && n.admit(ctx) == nil {
		n.log.Warn("cannot write the journal", "error", err)
	}
}

// horizon is the stamp up to which every node has dropped what was deleted. A note on a
// replica that is gone is of use only until then, as a witness against one that is not.
func (r *roster) horizon() journal.Stamp {
	if len(r.members) == 0 {
		return 0
	}
	horizon := journal.Stamp(math.MaxUint64)
	for _, m := range r.members {
		horizon = min(horizon, m.work.Compared)
	}
	return horizon
}

// noteWeights add up the bytes of a journal's notes by what they are good for.
type noteWeights struct {
	horizon                journal.Stamp
	held, witnesses, spent int64
}

func (w *noteWeights) add(h *journal.Holding) {
	switch size := int64(h.Note.Size()); {
	case h.Note.Stamp == 0:
	case h.Has(h.Note.Generation):
		w.held += size
	case h.Note.Stamp > w.horizon:
		w.witnesses += size
	default:
		w.spent += size
	}
}

// witnessShare is the part of a node's disk that notes on deleted blocks may take.
const witnessShare = 50

// noteCompared ends a comparison that began when the node had seen a stamp. It rewrites the
// journal if much of that is of no more use.
func (n *Node) noteCompared(ctx context.Context, seen journal.Stamp, w noteWeights) {
	n.compared.Store(uint64(n.lastCompared))
	n.lastCompared = seen
	switch u := n.usage(); {
	case w.witnesses > max((u.DiskUsed+u.DiskFree)/witnessShare, 1<<20):
		n.options.Logger.Warn("forgetting deletes that a node has yet to hear of; remove any node that is gone for good")
		n.complainOfJournal(ctx, n.journal.Rewrite(ctx, seen))
	case w.spent > (w.held+w.witnesses)/2:
		n.complainOfJournal(ctx, n.journal.Rewrite(ctx, w.horizon))
	}
}
