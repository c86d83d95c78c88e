package blockd

import (
	"sync/atomic"

	"github.com/blockd/blockd/internal/lockorder"
)

// unsavedList holds the residents that still have to be written, oldest first.
// Each has a ticket, so a Sync knows which came before it. One leaves the list
// only when the disk has been told what became of it.
type unsavedList struct {
	bytes atomic.Int64 // their cost
	_     [64]byte

	mu             lockorder.Mutex
	oldest, newest *resident
	lastTicket     uint64
	_              [64]byte // Other cores' counting would take the line from the lock's holder.
}

func (u *unsavedList) empty() bool { return u.bytes.Load() == 0 }

// add lists r. If it replaces an unsaved version, it takes that one's place: a
// Sync that has begun owes the disk that version or a later one.
func (u *unsavedList) add(r, replaced *resident) {
	u.bytes.Add(r.cost())
	u.mu.Lock()
	defer u.mu.Unlock()
	var older, newer *resident
	if replaced != nil && replaced.unsaved() {
		r.ticket, older, newer = replaced.ticket, replaced.older, replaced.newer
		u.unlink(replaced)
		u.bytes.Add(-replaced.cost())
	} else {
		u.lastTicket++
		r.ticket, older = u.lastTicket, u.newest
	}
	u.link(older, r)
	u.link(r, newer)
}

// remove takes off the list residents that are on it. The caller holds their ids' locks.
func (u *unsavedList) remove(residents ...*resident) {
	var cost int64
	for _, r := range residents {
		cost += r.cost()
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, r := range residents {
		u.unlink(r)
	}
	u.bytes.Add(-cost)
}

func (u *unsavedList) unlink(r *resident) {
	u.link(r.older, r.newer)
	r.older, r.newer, r.ticket = nil, nil, 0
}

func (u *unsavedList) link(older, newer *resident) {
	if older == nil {
		u.oldest = newer
	} else {
		older.newer = newer
	}
	if newer == nil {
		u.newest = older
	} else {
		newer.older = older
	}
}

func (u *unsavedList) latest() uint64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.lastTicket
}

func (u *unsavedList) anyUpTo(ticket uint64) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.oldest != nil && u.oldest.ticket <= ticket
}

// walk calls visit, under the list's lock, for the residents up to a ticket and
// until it returns false.
func (u *unsavedList) walk(upTo uint64, visit func(*resident) bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for r := u.oldest; r != nil && r.ticket <= upTo; r = r.newer {
		if !visit(r) {
			return
		}
	}
}
