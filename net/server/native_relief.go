package server

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// reliefTick is how often the relief looks. It steps in when it sees a call for the second time.
const reliefTick = time.Millisecond

// The relief lets a session's reading goroutine serve a call that might wait. If the call
// does take long, another goroutine goes on reading, so the next request is not held up.
// One timer serves all sessions, and runs only while some have such calls.
type relief struct {
	mu      sync.Mutex
	watched []*post
	timer   *time.Timer
}

// A post is the place of a session's reading goroutine.
type post struct {
	// absences rises when that goroutine leaves for a call, and again when it or another
	// is back. So it is odd while nobody reads.
	absences atomic.Uint64
	watched  atomic.Bool // so the relief's timer is running
	seen     uint64      // absences at the last tick; the relief's lock guards it
	read     func()      // what a goroutine at the post does
}

// leave begins an absence, which the caller ends with resume.
func (r *relief) leave(p *post) (absence uint64) {
	absence = p.absences.Add(1)
	if !p.watched.Load() {
		r.watch(p)
	}
	return absence
}

// resume ends an absence. It reports false if another goroutine has taken the post.
func (p *post) resume(absence uint64) bool { return p.absences.CompareAndSwap(absence, absence+1) }

// refill gives the post to another goroutine, unless the absence is over.
func (p *post) refill(absence uint64) {
	if p.resume(absence) {
		go p.read()
	}
}

func (r *relief) watch(p *post) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p.watched.Swap(true) {
		return
	}
	r.watched = append(r.watched, p)
	switch {
	case r.timer == nil:
		r.timer = time.AfterFunc(reliefTick, r.tick)
	case len(r.watched) == 1:
		r.timer.Reset(reliefTick)
	}
}

func (r *relief) tick() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watched = slices.DeleteFunc(r.watched, (*post).inspect)
	if len(r.watched) > 0 {
		r.timer.Reset(reliefTick)
	}
}

// inspect fills a post that has been empty since the last tick, and reports whether it needs
// no more watching.
func (p *post) inspect() (quiet bool) {
	now := p.absences.Load()
	if now != p.seen {
		p.seen = now
		return false
	}
	if now%2 == 1 {
		p.refill(now)
		return false
	}
	// Whoever leaves at this moment either finds the post unwatched, or is seen here.
	p.watched.Store(false)
	quiet = p.absences.Load() == now
	p.watched.Store(!quiet)
	return quiet
}
