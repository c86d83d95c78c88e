package cluster

import (
	"strings"

	"github.com/blockd/blockd/internal/lockorder"
)

// recent remembers the entries that were last seen, for stale reads. When the newer
// map is full, it takes the place of the older.
type recent struct {
	mu           lockorder.Mutex
	newer, older map[string]entry
	bytes        int
}

const recentBytes = 2 << 20

func (r *recent) note(id string, e entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.older, id)
	if !e.exists() {
		delete(r.newer, id)
		return
	}
	if _, known := r.newer[id]; !known {
		r.bytes += 2*len(id) + 200 // about what the entry takes in the map
		if r.newer == nil || r.bytes > recentBytes {
			r.newer, r.older, r.bytes = map[string]entry{}, r.newer, 0
		}
	}
	e.id = strings.Clone(id) // which may be a part of a whole request
	r.newer[e.id] = e
}

func (r *recent) find(id string) entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e, ok := r.newer[id]; ok {
		return e
	}
	return r.older[id]
}
