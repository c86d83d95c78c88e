package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/internal/frame"
	"github.com/blockd/blockd/net/internal/peer"
	"github.com/blockd/blockd/net/internal/wire"
)

const (
	// minHeartbeat bounds how often a client can have itself pinged.
	minHeartbeat = 10 * time.Millisecond
	// linger is how long a client gets to take its last replies and hang up.
	// Closing first, with its pings unread, could reset them.
	linger = 250 * time.Millisecond
)

var errDraining = fmt.Errorf("the server is shutting down: %w", wire.ErrAgain)

// native is what the native connections of a server share.
type native struct {
	serving context.Context // ends when the server begins to drain
	task    *blockd.Task
	ledger  *ledger
	timers  [256]timer // by type of request

	requests, uploads, handles, eager pool
}

func newNative(serving context.Context, task *blockd.Task, meters *meters) *native {
	n := &native{serving: serving, task: task, ledger: newLedger()}
	for t, row := range &messages {
		if row.serve != nil {
			n.timers[t] = meters.timer("native", frame.Type(t).String())
		}
	}
	return n
}

// A session is a connection that speaks the native protocol.
type session struct {
	*handler
	// These are fixed before the first request.
	caller caller
	store  Store
	local  bool
	calls  context.Context // ctx, as the store is to see it

	conn    *conn
	ctx     context.Context // ends with the connection
	cancel  context.CancelFunc
	out     sender
	workers sync.WaitGroup
	copies  *semaphore.Weighted // see copyBytes
	freed   chan struct{}       // a place among the requests may have come free

	// These belong to the reading goroutine.
	in       *frame.Reader
	readErr  error
	arrivals uint64

	mu                         sync.Mutex
	requests, uploads, handles allowance
	running                    map[uint64]*call // all that are worth cancelling
	kept                       map[uint64]*handle
	heartbeat                  *time.Timer
	interval                   time.Duration
	draining, hungUp           bool
}

// upgrade takes the connection from net/http, and serves it until it ends.
func (h *handler) upgrade(r request) error {
	header := r.w.Header()
	header.Set("Upgrade", frame.Protocol)
	if !offers(r.Header["Upgrade"], frame.Protocol) {
		return refuse(http.StatusUpgradeRequired, "this server speaks %s, and was offered %q", frame.Protocol, r.Header["Upgrade"])
	}
	_, buffered, err := http.NewResponseController(r.w).Hijack()
	if err != nil {
		return err
	}
	defer h.conns.release()
	c := connOf(r.Request)
	defer c.Close()
	if buffered.Reader.Buffered() == 0 { // a client has to wait for the answer
		h.newSession(r.Context(), c, r.caller).serve(h.isPeer(r.Request))
	}
	return nil
}

func offers(values []string, protocol string) bool {
	for offer := range strings.SplitSeq(strings.Join(values, ","), ",") {
		if strings.EqualFold(strings.TrimSpace(offer), protocol) {
			return true
		}
	}
	return false
}

func (h *handler) newSession(ctx context.Context, c *conn, caller caller) *session {
	s := &session{
		handler: h, caller: caller, store: h.store, local: h.local,
		conn: c, copies: semaphore.NewWeighted(copyBytes), freed: make(chan struct{}, 1),
		requests: allowance{limit: requestLimit, pool: &h.native.requests},
		uploads:  allowance{limit: uploadLimit, pool: &h.native.uploads},
		handles:  allowance{limit: handleLimit, pool: &h.native.handles},
		running:  map[uint64]*call{}, kept: map[uint64]*handle{}, interval: c.stall / 3,
	}
	s.ctx, s.cancel = context.WithCancel(ctx)
	s.calls = s.ctx
	s.in, s.out.session = frame.NewReader(s, frame.MinBuffer), s
	return s
}

func (s *session) serve(withPeer bool) {
	defer s.end()
	context.AfterFunc(s.ctx, func() { s.conn.Close() })

	const switching = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + frame.Protocol + "\r\n\r\n"
	hello := frame.Message{Type: frame.Hello, Duration: s.conn.stall, Once: frame.Once{Epoch: s.native.ledger.currentEpoch()}}
	if withPeer {
		hello.Body = peer.Challenge()
	}
	s.out.say(frame.Append([]byte(switching), &hello))
	if withPeer && s.meetPeer(hello.Body) != nil {
		return
	}
	s.mu.Lock()
	s.heartbeat = time.AfterFunc(s.interval, s.beat)
	s.mu.Unlock()
	defer context.AfterFunc(s.native.serving, s.drain)()

	for {
		m, err := s.in.Next()
		if err == nil || errors.Is(err, frame.ErrUnsupported) {
			err = s.receive(m, err)
		}
		if errors.Is(err, frame.ErrFraming) {
			s.out.say(frame.Append(nil, &frame.Message{Type: frame.Error, Text: err.Error()}))
			s.out.flush()
		}
		if err != nil {
			return
		}
	}
}

// Read is the source of s.in, which calls it when it has no whole frame left.
// That is the moment to send the replies that have gathered.
func (s *session) Read(p []byte) (n int, err error) {
	s.out.flush()
	if s.readErr == nil {
		s.readErr = s.conn.SetReadDeadline(time.Now().Add(s.conn.stall))
	}
	if s.readErr == nil {
		n, s.readErr = s.conn.Read(p)
	}
	return n, s.readErr
}

// receive acts on a message, which is not understood if refusal is set. Those
// that it does not pass on concern only the session's own requests.
func (s *session) receive(m *frame.Message, refusal error) error {
	switch {
	case m.Type == frame.Error: // answering one could go on for ever
	case refusal != nil:
		return s.dispatch(m, refusal)
	case m.Type == frame.Ping:
	case m.Type == frame.Hello:
		s.hear(m)
	case m.Type == frame.Cancel:
		s.cancelTag(m.Tag)
	case m.Type == frame.Data, m.Type == frame.Commit:
		return s.feed(m)
	default:
		return s.dispatch(m, nil)
	}
	return nil
}

// hear takes the client's Hello.
func (s *session) hear(hello *frame.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.interval = max(min(hello.Duration, s.conn.stall)/3, minHeartbeat); s.heartbeat != nil && !s.hungUp {
		s.heartbeat.Reset(s.interval)
	}
}

// admit waits for a place among the requests, and returns a call that holds it.
func (s *session) admit(m *frame.Message) (_ *call, draining bool, _ error) {
	for {
		s.mu.Lock()
		inUse := s.running[m.Tag] != nil || s.kept[m.Tag] != nil
		admitted, draining := !inUse && s.requests.take(), s.draining
		s.mu.Unlock()
		if inUse {
			return nil, false, fmt.Errorf("%w: tag %d is in use", frame.ErrFraming, m.Tag)
		} else if admitted {
			s.arrivals++
			return newCall(s, m), draining, nil
		}
		s.out.flush()
		select {
		case <-s.freed:
		case <-s.ctx.Done():
			return nil, false, net.ErrClosed
		}
	}
}

// cancelTag ends the request that has the tag, and closes the block that it kept.
func (s *session) cancelTag(tag uint64) {
	s.mu.Lock()
	if c := s.running[tag]; c != nil {
		if c.cancelled.Store(true); c.cancel != nil {
			c.cancel()
		}
	}
	h := s.kept[tag]
	if h != nil {
		delete(s.kept, tag)
		s.giveBack(&s.handles)
	}
	s.mu.Unlock()
	h.release()
}

// giveBack needs s.mu.
func (s *session) giveBack(a *allowance) {
	a.give()
	signal(s.freed)
	s.hangUpIfDrained()
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (s *session) idle() bool { return s.requests.held+s.uploads.held+s.handles.held == 0 }

// drain has the session refuse new work, and end when the old is done.
func (s *session) drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining = true
	s.hangUpIfDrained()
}

func (s *session) hangUpIfDrained() {
	if s.draining && !s.hungUp && s.idle() {
		s.hungUp = true
		s.heartbeat.Reset(linger)
		go s.conn.CloseWrite() //nolint:errcheck // with TLS it may block, and the heartbeat closes anyway
	}
}

// beat tells the client that we are alive, whatever its requests are waiting for.
// It also makes an idle session give way to connections that await their turn.
func (s *session) beat() {
	s.mu.Lock()
	if s.hungUp || s.rightsOf(&s.caller) == nil { // a user who has been removed
		s.mu.Unlock()
		s.cancel()
		return
	}
	s.heartbeat.Reset(s.interval)
	s.draining = s.draining || s.idle() && s.conns.crowded.Load()
	s.hangUpIfDrained()
	s.workers.Add(1)
	s.mu.Unlock()
	defer s.workers.Done()
	s.out.ping()
}

// end returns when the session holds nothing.
func (s *session) end() {
	s.cancel()
	s.conn.Close()
	s.mu.Lock()
	if s.hungUp = true; s.heartbeat != nil {
		s.heartbeat.Stop()
	}
	s.mu.Unlock()
	s.out.flush() // fails what is queued
	s.workers.Wait()
	for tag := range s.kept {
		s.cancelTag(tag)
	}
}
