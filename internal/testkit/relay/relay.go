// Package relay stands between a test's client and its server on loopback, and
// can cut, delay, hold or damage what passes.
package relay

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A Way is a direction.
type Way int

// Up is towards the server.
const (
	Up Way = iota
	Down
)

// A Fate is what becomes of some bytes. The zero value passes them on.
type Fate struct {
	Delay time.Duration
	// Cut breaks the connection after Keep of the bytes.
	Cut  bool
	Keep int
}

// A Relay passes connections on to a target until the test ends.
type Relay struct {
	Addr string

	target  atomic.Pointer[string]
	meddler atomic.Pointer[func(Way, []byte) Fate]
	bytes   [2]atomic.Int64
	held    atomic.Bool
	conns   sync.Map
}

// Start returns a relay to a target, which may be set later.
func Start(t testing.TB, target string) *Relay {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r := &Relay{Addr: l.Addr().String()}
	r.Aim(target)
	var accepting, copying sync.WaitGroup
	accepting.Go(func() {
		for {
			near, err := l.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", *r.target.Load())
			if err != nil {
				near.Close()
				continue
			}
			r.conns.Store(near, far)
			copying.Go(func() { r.copy(Up, far, near) })
			copying.Go(func() { r.copy(Down, near, far) })
		}
	})
	t.Cleanup(func() {
		l.Close()
		accepting.Wait()
		r.Cut()
		r.Hold(false)
		copying.Wait()
	})
	return r
}

// Aim sets the target of new connections.
func (r *Relay) Aim(target string) { r.target.Store(&target) }

// Meddle shows the bytes of each read to decide, which may also change them. It is
// called concurrently.
func (r *Relay) Meddle(decide func(Way, []byte) Fate) { r.meddler.Store(&decide) }

// Hold keeps all bytes back, as a partition does, or lets them go on.
func (r *Relay) Hold(held bool) { r.held.Store(held) }

// Bytes returns how many bytes have been passed on in one direction.
func (r *Relay) Bytes(way Way) int64 { return r.bytes[way].Load() }

// Cut breaks the connections that are open.
func (r *Relay) Cut() {
	for near, far := range r.conns.Range {
		near.(net.Conn).Close()
		far.(net.Conn).Close()
	}
}

func (r *Relay) copy(way Way, to, from net.Conn) {
	defer r.conns.Delete(from)
	defer from.Close()
	defer to.Close()
	buf := make([]byte, 64<<10)
	for {
		n, err := from.Read(buf)
		for r.held.Load() {
			time.Sleep(5 * time.Millisecond)
		}
		if err != nil {
			return
		}
		var fate Fate
		if decide := r.meddler.Load(); decide != nil && *decide != nil {
			fate = (*decide)(way, buf[:n])
		}
		time.Sleep(fate.Delay)
		if fate.Cut {
			n = fate.Keep
		}
		r.bytes[way].Add(int64(n))
		_, err = to.Write(buf[:n])
		if err != nil || fate.Cut {
			return
		}
	}
}
