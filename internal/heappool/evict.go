package heappool

import (
	"cmp"
	"context"

	"github.com/blockd/blockd/evict"
)

// maxFailures is how many saves may fail before an eviction tries no more.
const maxFailures = 4

// evict is the account's [unified.Options.Evict]. Victims that have to stay are
// kept from the policy until the end, so that each is tried once.
func (p *Pool) evict(ctx context.Context, need int64) (freed int64, failure error) {
	var spared []victim
	var failures int
	for freed < need && ctx.Err() == nil {
		v, ok := p.nextVictim(failures < maxFailures)
		if !ok {
			break
		}
		var err error
		if v.Unsaved() {
			err = p.Save(ctx, v.ID)
		}
		saveFailed := err != nil && ctx.Err() == nil
		released, left := p.expel(v, saveFailed)
		if left {
			freed += released
			continue
		}
		spared = append(spared, v)
		if err != nil {
			failure = cmp.Or(failure, err)
			failures++
		}
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	for _, v := range spared {
		if v.state.Load() != gone {
			p.policy.Add(&v.node, p.key(v.Value), v.Cost, v.history)
		}
	}
	if freed >= need {
		return freed, nil
	}
	return freed, failure
}

type victim struct {
	*Value
	history evict.History
}

func (p *Pool) nextVictim(maySave bool) (victim, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	named := p.policy.Victims(make([]evict.Victim, 0, 1), 1, func(n *evict.Node) bool {
		v := p.nodes[n]
		return v.pins == 0 && (maySave || v.MemoryOnly || !v.Unsaved())
	})
	if len(named) == 0 {
		return victim{}, false
	}
	return victim{p.nodes[named[0].Node], named[0].History}, true
}

// expel removes a victim, unless that would lose what must be kept.
func (p *Pool) expel(v victim, saveFailed bool) (freed int64, left bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	mayBeLost := v.MemoryOnly && saveFailed && v.saving == nil
	if v.pins > 0 || v.Unsaved() && !mayBeLost {
		return 0, false
	}
	if v.state.Load() == gone { // whoever removed it has released it
		return v.Cost, true
	}
	if v.Unsaved() {
		p.lost.Add(1)
	}
	p.policy.Remember(p.key(v.Value), v.history)
	return p.remove(v.Value), true
}
