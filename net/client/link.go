package client

import (
	"crypto/hmac"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/wake"
	"github.com/blockd/blockd/net/internal/frame"
	"github.com/blockd/blockd/net/internal/peer"
	"github.com/blockd/blockd/net/internal/wire"
)

const (
	// readBuffer holds the replies to a few dozen small reads.
	readBuffer = 256 << 10
	// loneFrom is how many requests in a row have to find no other under way for the link
	// to count as having a lone caller.
	loneFrom = 4
)

// A link is one connection. Once it has failed it stays failed, and takes its
// exchanges along, so no answer to an abandoned attempt is ever seen.
type link struct {
	client   *Client
	socket   *socket
	conn     net.Conn // socket, or TLS over it
	in       *frame.Reader
	epoch    uint64
	features frame.Features // the server's
	pulse    time.Duration  // between our pings
	crawls   atomic.Int64   // see noteCrawl
	failed   atomic.Bool
	broken   chan struct{}       // closed when err is set
	bell     wake.Bell           // rings when there is something to write
	summons  wake.Bell           // rings when a reader that stands by may be needed
	onCancel func()              // interrupt, bound once
	room     *semaphore.Weighted // for payloads that wait to be written

	mu      lockorder.Mutex
	err     error
	lastTag uint64
	pending map[uint64]*exchange
	calm    int // requests in a row that have found no other pending

	standingBy  bool // the reader leaves the reading to callers
	guest       guest
	unread      *frame.Message // one that a guest has left to the reader
	landing     *exchange      // the one whose memory is being filled
	landingSeen bool           // a pulse has seen that frame

	out, spare []byte // frames that wait to be written, and the last ones that were
	queued     int64  // how much of room the payloads in out hold
	writing    bool   // somebody is writing, with the lock dropped
	behind     bool   // a caller's write has left bytes to the writer
}

// newLink exchanges greetings.
func newLink(c *Client, socket *socket, conn net.Conn) (*link, error) {
	l := &link{
		client: c, socket: socket, conn: conn, pending: map[uint64]*exchange{},
		broken: make(chan struct{}), bell: wake.NewBell(), summons: wake.NewBell(), room: semaphore.NewWeighted(maxQueued),
	}
	l.in, l.onCancel = frame.NewReader(l, readBuffer), l.interrupt
	hello, err := l.in.Next()
	if err != nil {
		return nil, err
	}
	if hello.Type != frame.Hello {
		return nil, fmt.Errorf("the server began with %v", hello.Type)
	}
	l.epoch, l.features = hello.Once.Epoch, hello.Features
	l.pulse = max(min(hello.Duration, c.options.KeepAlive, c.options.StallTimeout)/4, time.Millisecond)
	ours := frame.Message{Type: frame.Hello, Duration: c.options.KeepAlive}
	if c.peer != nil {
		return l, l.meetPeer(&ours, hello.Body)
	}
	l.post(&ours)
	return l, nil
}

// meetPeer answers the server's challenge, and has it answer ours.
func (l *link) meetPeer(hello *frame.Message, challenge []byte) error {
	counter := peer.Challenge()
	ours, theirs, err := l.client.peer.Proofs(l.conn, challenge, counter)
	if err != nil {
		return err
	}
	hello.Body = slices.Concat(counter, ours)
	if len(challenge) > 0 { // a server that sends none is no node, and fails the comparison below
		if _, err := l.conn.Write(frame.Append(nil, hello)); err != nil {
			return err
		}
		hello, err = l.in.Next()
		if err != nil {
			return err
		}
	}
	switch {
	case hello.Type == frame.Error:
		return &wire.Error{Kind: hello.ID, Message: hello.Text}
	case !hmac.Equal(hello.Body, theirs):
		return &wire.Error{Kind: wire.Denied, Message: "the server is not that node of this cluster"}
	}
	return nil
}

func (l *link) alive() bool { return !l.failed.Load() }

// run returns when the link has failed and none of its goroutines is left.
func (l *link) run() {
	var others sync.WaitGroup
	defer others.Wait()
	others.Go(l.keepWriting)
	others.Go(l.keepWatch)
	l.keepReading()
}

// fail closes the socket. Of several causes, the link keeps the first.
func (l *link) fail(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.breakOff(cause)
}

// breakOff is fail for a caller that holds l.mu.
func (l *link) breakOff(cause error) {
	if l.err != nil {
		return
	}
	l.err = cause
	l.failed.Store(true)
	l.room.Release(l.queued)
	l.out, l.queued = nil, 0
	close(l.broken)
	l.summon()
	l.socket.Close()
}

// noteCrawl records that a frame is slowly on its way, in either direction. Every call
// may be waiting behind it, so none has stalled. It needs l.mu.
func (l *link) noteCrawl() {
	l.crawls.Add(1)
	for _, x := range l.pending {
		x.idle = 0
	}
}

// keepWatch pings, and gives up on a silent daemon and on calls that stall.
func (l *link) keepWatch() {
	options := &l.client.options
	ticker := time.NewTicker(l.pulse)
	defer ticker.Stop()
	for silence := time.Duration(0); ; {
		select {
		case <-l.client.life.Done():
			l.fail(blockd.ErrClosed)
			return
		case <-l.broken:
			return
		case <-ticker.C:
		}
		silence += l.pulse
		heard := l.socket.heard.Swap(false)
		if heard {
			silence = 0
		} else if silence >= options.KeepAlive {
			l.fail(transportError{fmt.Errorf("%s has been silent for %v", l.socket.RemoteAddr(), options.KeepAlive)})
		}
		l.mu.Lock()
		if len(l.out) == 0 {
			l.enqueue(&frame.Message{Type: frame.Ping}, nil)
		}
		if heard && l.landing != nil && l.landingSeen {
			l.noteCrawl()
		}
		l.landingSeen = true
		for _, x := range l.pending {
			if !x.timed {
				x.idle = 0
				continue
			}
			x.idle += l.pulse
			if x.idle > options.StallTimeout {
				l.abandon(x, l.client.stalled())
			}
		}
		l.mu.Unlock()
	}
}
