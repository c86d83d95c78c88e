package cluster

import (
	"maps"
	"slices"

	"github.com/blockd/blockd/internal/lockorder"
)

// countBits is the part of a generation that counts a session's puts.
const countBits = 36

// generations are handed out to puts, and are open until those end.
type generations struct {
	mu   lockorder.Mutex
	next uint64
	open map[uint64]bool
}

func (g *generations) restart(session uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.next, g.open = session<<countBits, map[uint64]bool{}
}

// exhausted reports that half of the count is used, which leaves time to start a new session.
func (g *generations) exhausted() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.next>>(countBits-1)&1 == 1
}

func (g *generations) begin() uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.open[g.next] = true
	g.next++
	return g.next - 1
}

func (g *generations) end(generation uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.open, generation)
}

// floor returns the generation below which all puts have ended.
func (g *generations) floor() uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Min(slices.AppendSeq([]uint64{g.next}, maps.Keys(g.open)))
}
