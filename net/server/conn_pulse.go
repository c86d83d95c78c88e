package server

import (
	"sync/atomic"
	"time"
)

const (
	// pulseTick is as long as the runtime lets a goroutine run before it preempts it.
	pulseTick = 10 * time.Millisecond
	// maxBriefCall is copied in about a tenth of a millisecond. A longer copy should let
	// the runtime give the processor to someone else.
	maxBriefCall = 256 << 10
)

// A pulse is the timer that package rawsock asks for, if it is to hide brief system calls
// from the runtime. All connections share one, which runs only while they are busy.
type pulse struct {
	running atomic.Bool
	needed  atomic.Bool // since the last tick
}

// keep is called after a system call, so that the first after a pause is not hidden.
func (p *pulse) keep() {
	if !p.needed.Load() {
		p.needed.Store(true)
	}
	if !p.running.Load() && !p.running.Swap(true) {
		time.AfterFunc(pulseTick, p.tick)
	}
}

func (p *pulse) tick() {
	if p.needed.Swap(false) {
		time.AfterFunc(pulseTick, p.tick)
	} else {
		p.running.Store(false)
	}
}

// readSocket is Read of c.Conn.
func (c *conn) readSocket(p []byte) (int, error) {
	if c.raw == nil || len(p) > maxBriefCall {
		return c.Conn.Read(p)
	}
	defer c.pulse.keep()
	return c.raw.Read(p)
}

// writeNow is the outlet's WriteNow, for a c that has raw.
func (c *conn) writeNow(vector [][]byte) int {
	if len(vector[len(vector)-1]) > maxBriefCall {
		return 0
	}
	defer c.pulse.keep()
	return c.raw.WriteNow(vector)
}
