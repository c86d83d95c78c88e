package server

import (
	"sync/atomic"
	"time"
)

const (
	// pulseTick is as long as the runtime lets a goroutine run before it preempts it.
	pulseTick = 10 * time.Millisecond
	// maxBriefCall takes in a TLS record. A longer copy should let the runtime give the
	// processor to someone else.
	maxBriefCall = 32 << 10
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

// writeSocket is Write of c.out.
func (c *conn) writeSocket(p []byte) (int, error) {
	if c.raw == nil || len(p) > maxBriefCall {
		return c.out.Write(p)
	}
	c.vector[0] = p
	n := c.raw.WriteNow(c.vector[:])
	c.vector[0] = nil
	c.pulse.keep()
	c.traffic.sent.Add(int64(n))
	if n == len(p) {
		return n, nil
	}
	rest, err := c.out.Write(p[n:])
	return n + rest, err
}
