package cluster

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/journal"
)

// holdingPath goes on with an id.
const holdingPath = "/holding/"

// readRecent reports whether try could read the version of an id that this node has last seen.
func (n *Node) readRecent(id string, try func(entry, []Member) error) bool {
	e := n.recent.find(id)
	return e.visible() && try(e, n.liveHolders(e)) == nil
}

// readWithoutEtcd reads the latest version of an id that any node's journal has. Only if all
// members have answered does it know enough to say that there is none.
func (n *Node) readWithoutEtcd(ctx context.Context, id string, try func(entry, []Member) error, outage error) error {
	ctx = backend.Inside(ctx)
	r := n.roster.Load()
	nodes := slices.DeleteFunc(slices.Clone(r.members), func(m Member) bool { return m.address == "" })
	holdings, errs := make([]journal.Holding, len(nodes)), make([]error, len(nodes))
	inParallel(len(nodes), func(i int) { holdings[i], errs[i] = n.holdingOn(ctx, nodes[i], id) })

	var latest journal.Note
	for _, h := range holdings {
		if h.Note.Stamp > latest.Stamp {
			latest = h.Note
		}
	}
	latest.ID = id
	var holders []Member
	complete := n.recovering() == nil
	for i, m := range nodes {
		complete = complete && (errs[i] == nil || !m.Live)
		if holdings[i].Has(latest.Generation) {
			holders = append(holders, m)
		}
	}
	switch e := entryIn(latest); {
	case e.visible() && len(holders) > 0:
		return try(e, n.nearestFirst(holders))
	case !e.visible() && complete:
		return blockd.ErrNotFound
	}
	return outage
}

// holdingHere is the other end of holdingOn.
func (n *Node) holdingHere(ctx context.Context, id string) (journal.Holding, error) {
	ctx = backend.Inside(ctx)
	if err := backend.CheckID(ctx, id); err != nil {
		return journal.Holding{}, err
	}
	return n.journal.Holding(ctx, id)
}

func (n *Node) holdingOn(ctx context.Context, m Member, id string) (h journal.Holding, err error) {
	switch {
	case n.isSelf(m):
		return n.journal.Holding(ctx, id)
	case n.isSilent(m):
		return h, errSilent
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer n.onSilence(m, func() bool { cancel(); return true })()
	reply, err := n.call(ctx, m, http.MethodGet, holdingPath+id)
	if err != nil {
		return h, err
	}
	err = json.Unmarshal(reply, &h)
	return h, err
}
