package client

import (
	"context"
	"crypto/hmac"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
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
	// maxQueued bounds the payloads that wait to be written, and so how long a
	// small request can wait behind uploads.
	maxQueued = 1 << 20
)

// A link is one connection. Once it has failed it stays failed, and takes its
// exchanges along, so no answer to an abandoned attempt is ever seen.
type link struct {
	client *Client
	socket *socket
	conn   net.Conn // socket, or TLS over it
	in     *frame.Reader
	epoch  uint64
	pulse  time.Duration // between our pings
	crawls atomic.Int64  // see noteCrawl
	failed atomic.Bool
	broken chan struct{}       // closed when err is set
	bell   wake.Bell           // rings when there is something to write
	room   *semaphore.Weighted // for payloads that wait to be written

	mu          lockorder.Mutex
	err         error
	lastTag     uint64
	pending     map[uint64]*exchange
	landing     *exchange // the one whose memory the reader is filling
	landingSeen bool      // a pulse has seen that frame
	out         []byte    // frames that wait to be written
	queued      int64     // how much of room the payloads in out hold
}

// A socket notes that bytes arrive, which TLS shows only once a record is whole.
type socket struct {
	net.Conn
	heard atomic.Bool // something has arrived since the last pulse
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if n > 0 {
		s.heard.Store(true)
	}
	return n, err
}

// newLink exchanges greetings.
func newLink(c *Client, socket *socket, conn net.Conn) (*link, error) {
	l := &link{
		client: c, socket: socket, conn: conn, pending: map[uint64]*exchange{},
		broken: make(chan struct{}), bell: wake.NewBell(), room: semaphore.NewWeighted(maxQueued),
	}
	l.in = frame.NewReader(l, readBuffer)
	hello, err := l.in.Next()
	if err != nil {
		return nil, err
	}
	if hello.Type != frame.Hello {
		return nil, fmt.Errorf("the server began with %v", hello.Type)
	}
	l.epoch = hello.Once.Epoch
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
	for {
		m, err := l.in.Next()
		if err == nil || errors.Is(err, frame.ErrUnsupported) {
			err = l.receive(m, err)
		}
		if err != nil {
			l.fail(transportError{fmt.Errorf("the connection to %s broke: %w", l.socket.RemoteAddr(), err)})
			break
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, x := range l.pending {
		l.end(x, l.err)
	}
}

// fail closes the socket. Of several causes, the link keeps the first.
func (l *link) fail(cause error) {
	l.mu.Lock()
	if l.err == nil {
		l.err = cause
		l.failed.Store(true)
		close(l.broken)
	}
	l.mu.Unlock()
	l.socket.Close()
}

var errInterrupted = errors.New("the caller wants its memory back")

// Read is the source of l.in. A read deadline is never a timeout here: it is how
// a caller that gives up gets the reader out of its buffer.
func (l *link) Read(p []byte) (int, error) {
	for {
		n, err := l.conn.Read(p)
		if n > 0 {
			return n, nil
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return 0, err
		}
		l.mu.Lock()
		err = l.conn.SetReadDeadline(time.Time{})
		if l.landing != nil && l.landing.cause != nil {
			err = errInterrupted
		}
		l.mu.Unlock()
		if err != nil {
			return 0, err
		}
	}
}

// receive acts on a message, which is not understood if refusal is set.
func (l *link) receive(m *frame.Message, refusal error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	x := l.pending[m.Tag]
	if refusal == nil && !m.Type.FromServer() {
		refusal = fmt.Errorf("%w: %v is not a reply", frame.ErrUnsupported, m.Type)
	}
	switch {
	case refusal != nil:
		if m.Type != frame.Error { // answering one could go on for ever
			l.enqueue(&frame.Message{Type: frame.Error, Tag: m.Tag, ID: wire.ErrorOf(refusal).Kind, Text: refusal.Error()}, nil)
		}
		if x != nil {
			l.abandon(x, refusal)
		}
	case m.Type == frame.Error && m.Tag == 0:
		return errors.New(m.Text)
	case x != nil:
		return x.receive(m)
	}
	return nil
}

// enqueue hands a frame to the writer, unless the link has failed. It needs l.mu.
func (l *link) enqueue(m *frame.Message, payload []byte) {
	if l.err != nil {
		return
	}
	if len(l.out) == 0 {
		l.bell.Ring()
	}
	l.out = append(frame.Append(l.out, m), payload...)
}

// post sends a message that has no answer and no payload.
func (l *link) post(m *frame.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.enqueue(m, nil)
}

// reserve waits for the right to enqueue a payload of n bytes, which must then be
// added to l.queued.
func (l *link) reserve(ctx context.Context, n int) error {
	if n == 0 || l.room.TryAcquire(int64(n)) {
		return nil
	}
	if _, ok := ctx.Deadline(); ok {
		return l.room.Acquire(ctx, int64(n))
	}
	for {
		crawls := l.crawls.Load()
		patience, cancel := context.WithTimeout(ctx, l.client.options.StallTimeout)
		err := l.room.Acquire(patience, int64(n))
		cancel()
		if err == nil || ctx.Err() != nil {
			return err
		}
		if l.crawls.Load() == crawls {
			return l.client.stalled()
		}
	}
}

// noteCrawl records that a frame is slowly on its way, in either direction. Every call
// may be waiting behind it, so none has stalled. It needs l.mu.
func (l *link) noteCrawl() {
	l.crawls.Add(1)
	for _, x := range l.pending {
		x.idle = 0
	}
}

// charge follows reserve. On a link that has failed, nobody else would give the
// room back. It needs l.mu.
func (l *link) charge(n int) {
	if l.err != nil {
		l.room.Release(int64(n))
	} else {
		l.queued += int64(n)
	}
}

func (l *link) keepWriting() {
	var spare []byte
	for open := true; open; {
		select {
		case <-l.bell:
		case <-l.broken:
			open = false
		}
		l.mu.Lock()
		if len(l.pending) > 1 && l.queued == 0 { // let the other callers join this write
			l.mu.Unlock()
			runtime.Gosched()
			l.mu.Lock()
		}
		frames, queued := l.out, l.queued
		l.out, l.queued = spare[:0], 0
		l.mu.Unlock()
		spare = frames
		if open && len(frames) > 0 {
			if _, err := l.conn.Write(frames); err != nil {
				l.fail(transportError{err})
			}
		}
		l.room.Release(queued)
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
