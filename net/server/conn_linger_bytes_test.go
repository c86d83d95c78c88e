package server

import (
	"net"
	"testing"
	"time"
)

// A flood is a peer that never stops sending, at no cost.
type flood struct{ net.Conn }

func (flood) Read(p []byte) (int, error) { return len(p), nil }

func (flood) SetReadDeadline(time.Time) error { return nil }

func TestLingeringIsBoundedInBytes(t *testing.T) {
	ours, theirs := net.Pipe()
	defer theirs.Close()
	var counts traffic
	c := newConn(flood{ours}, time.Hour, &counts)
	c.cutOff = t.Context()
	c.early.Store(true)
	c.linger()
	if n := counts.received.Load(); n != 4<<30 {
		t.Errorf("%d bytes were discarded", n)
	}
}
