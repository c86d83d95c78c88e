package server

import "sync/atomic"

// What native connections may hold. Each has a little of its own, so that none
// can be starved, and borrows the rest from a pool, so that a crowd of stalled
// ones stays within the 64 MiB that the process may use beyond its budget.
var (
	// Requests beyond the limit wait in the socket.
	requestLimit = limit{own: 4, most: 256, pooled: 1024}
	// Uploads beyond the limit are told to try again.
	uploadLimit = limit{own: 2, most: 1024, pooled: 1024}
	// A block beyond the limit is not kept open between reads.
	handleLimit = limit{own: 16, most: 4096, pooled: 8192}
)

const (
	// eagerBytes bounds the small puts that have been read, on all connections,
	// and await the store. The data of one more is skipped and asked for again.
	eagerBytes = 8 << 20
	// copyBytes bounds what one connection holds in replies that could not be sent
	// from where the bytes lie. One such reply counts at most copySize.
	copyBytes = 2 * copySize
	copySize  = 256 << 10
)

// A limit lets a connection hold own of something, and up to most while the pool,
// whose size is pooled, has any left.
type limit struct{ own, most, pooled int }

// A pool counts what is in use of something that all connections share.
type pool struct{ used atomic.Int64 }

func (p *pool) take(n, capacity int) bool {
	if p.used.Add(int64(n)) > int64(capacity) {
		p.give(n)
		return false
	}
	return true
}

func (p *pool) give(n int) { p.used.Add(-int64(n)) }

// An allowance is one connection's use of a limit. The session's lock guards it.
type allowance struct {
	limit limit
	pool  *pool
	held  int
}

func (a *allowance) take() bool {
	var granted bool
	switch {
	case a.held < a.limit.own:
		granted = true
	case a.held < a.limit.most:
		granted = a.pool.take(1, a.limit.pooled)
	}
	if granted {
		a.held++
	}
	return granted
}

func (a *allowance) give() {
	a.held--
	if a.held >= a.limit.own {
		a.pool.give(1)
	}
}
