package cluster

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lockorder"
)

// Health says how many blocks lack replicas.
type Health struct {
	// Checked is when the leader last counted Blocks and Unreachable in the catalogue.
	Checked time.Time `json:"checked,omitzero"`
	Blocks  int64     `json:"blocks"`
	// Short counts the blocks that have fewer replicas on members than they should, and
	// Unreachable those of them that have none.
	Short       int64 `json:"short"`
	Unreachable int64 `json:"unreachable"`
}

// A censusRecord is what the leader found in its latest pass over the catalogue.
type censusRecord struct {
	Health
	Took time.Duration `json:"took,omitempty"`
}

func (r *roster) census() censusRecord { return decode[censusRecord](r.keys[healthKey].GetValue()) }

// health is the census, with what the stewards have said since.
func (r *roster) health() Health {
	h := r.census().Health
	if r.mixed {
		return h
	}
	if !slices.ContainsFunc(r.members, func(m Member) bool { return !m.Live }) {
		h.Unreachable = 0
	}
	h.Short = h.Unreachable
	for _, m := range r.members {
		h.Short += m.work.Short
	}
	return h
}

// keepCounting has the leader go through the whole catalogue, for a small part of the time.
// It does so at once only while there are blocks that have no steward to see to them.
func (n *Node) keepCounting() {
	for rest := time.Duration(0); n.censusBell.Wait(n.life, rest); {
		r := n.roster.Load()
		if rest = 4 * n.options.Lease; !n.leads() || n.session.Load() == nil {
			continue
		}
		last := r.census()
		if wait := min(time.Until(last.Checked.Add(restFactor*last.Took)), time.Hour); wait > 0 && !r.mixed {
			rest = wait
			continue
		}
		start := time.Now()
		err := n.takeCensus(backend.Inside(n.life))
		oldIsDraining := slices.ContainsFunc(n.roster.Load().members, func(m Member) bool {
			return m.Live && m.Draining && m.Replicas > 0 && !m.work.Journals
		})
		switch {
		case err != nil && n.life.Err() == nil:
			n.log.Warn("cannot check all blocks", "error", err)
			rest = max(n.options.Lease/4, time.Since(start))
		case oldIsDraining: // puts that were in flight may land on that node yet
			rest = max(n.options.Lease/4, time.Since(start))
		default:
			rest = max(rest, min(restFactor*time.Since(start), time.Hour))
		}
	}
}

// takeCensus makes one pass over the catalogue. It repairs the blocks that have no steward,
// and reminds the stewards of the others.
func (n *Node) takeCensus(ctx context.Context) error {
	r, err := n.refreshRoster(ctx)
	if err != nil {
		return err
	}
	var mu lockorder.Mutex
	var health Health
	count := func(e entry) {
		if !e.visible() || len(e.holders) == 0 || backend.IsHidden(e.id) {
			return
		}
		r := n.roster.Load()
		mu.Lock()
		defer mu.Unlock()
		health.Blocks++
		if e.isShort(r) {
			health.Short++
			if len(r.live(e.holders)) == 0 {
				health.Unreachable++
			}
		}
	}
	start, crew := time.Now(), newCrew(r)
	for e, err := range n.entries(ctx, "", "") {
		if err != nil || !n.leads() {
			return cmp.Or(crew.wait(), err)
		}
		r := n.roster.Load()
		switch steward := r.steward(e); {
		case e.settled(r) || n.isStuck(r, e):
		case steward != nil && e.visible():
			n.courier.send(notice{note: n.noteOn(e), to: []int64{steward.number}})
		case e.visible() && len(r.down(e.holders)) == len(e.holders): // there is nothing to copy from
		default:
			crew.start(ctx, e.size, func() error {
				repaired, err := n.repairBlock(ctx, e, n.pace)
				count(repaired)
				return err
			})
			continue
		}
		count(e)
	}
	failure := crew.wait()
	if n.etcd.alarmed() {
		return nil
	}
	health.Checked = time.Now().UTC().Truncate(time.Second)
	_, err = n.guarded(ctx, n.etcd.put(healthKey, encode(censusRecord{health, time.Since(start)})))
	return cmp.Or(failure, err)
}
