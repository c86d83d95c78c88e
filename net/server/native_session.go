package server

import (
	"context"
	"errors"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/verdict"
	"github.com/blockd/blockd/internal/wake"
	"github.com/blockd/blockd/net/internal/frame"
	"github.com/blockd/blockd/net/internal/peer"
	"github.com/blockd/blockd/net/internal/rawsock"
)

const (
	// minHeartbeat bounds how often a client can have itself pinged.
	minHeartbeat = 10 * time.Millisecond
	// linger is how long a client gets to take its last replies and hang up.
	// Closing first, with its pings unread, could reset them.
	linger = 250 * time.Millisecond
	// unixBuffer lets a Unix socket take several rounds. Unlike TCP's, its buffer does not grow.
	unixBuffer = 4 * roundSize
)

// A session is a connection that speaks the native protocol.
type session struct {
	handler *handler
	native  *nativeShared

	// These are fixed before the first request.
	caller   caller
	store    Store
	local    bool            // as in handler, but of this store
	storeCtx context.Context // ctx, as the store is to see it

	conn       *conn
	raw        *rawsock.Socket // nil unless conn is a plain socket
	features   frame.Features
	post       post
	ctx        context.Context // ends with the connection
	cancel     context.CancelFunc
	out        sender
	workers    sync.WaitGroup
	copies     *semaphore.Weighted // see copyBytes
	descriptor *semaphore.Weighted // one at a time is open to be sent
	stopDrain  func() bool         // ends the watch on the server's shutdown
	freed      wake.Bell           // a place among the requests may have come free
	window     verdict.Window      // for a client that keeps none

	// These belong to the reading goroutine.
	in       *frame.Reader
	readErr  error
	arrivals uint64

	arriving atomic.Uint64 // the tag of the upload whose frame is being read
	crawling atomic.Bool   // a heartbeat has seen that frame

	mu                         lockorder.Mutex
	requests, uploads, handles allowance
	running                    map[uint64]*call   // by tag; only those that are worth cancelling
	kept                       map[uint64]*handle // by the tag of the Get that opened them
	spare                      scope              // see takeScope
	heartbeat                  *time.Timer
	interval                   time.Duration
	draining, hungUp           bool
}

func (h *handler) newSession(ctx context.Context, c *conn, caller caller) *session {
	s := &session{
		handler: h, native: h.native, caller: caller, store: h.store, local: h.local,
		conn: c, copies: semaphore.NewWeighted(copyBytes), descriptor: semaphore.NewWeighted(1), freed: wake.NewBell(),
		requests: allowance{limit: requestLimit, pool: &h.native.requests},
		uploads:  allowance{limit: uploadLimit, pool: &h.native.uploads},
		handles:  allowance{limit: handleLimit, pool: &h.native.handles},
		running:  map[uint64]*call{}, kept: map[uint64]*handle{}, interval: c.stall / 3,
	}
	s.ctx, s.cancel = context.WithCancel(ctx)
	s.storeCtx = s.ctx
	s.in = frame.NewReader(s, frame.MinBuffer)
	s.out.session, s.post.read = s, s.read
	s.raw, s.features = rawsock.New(c.Conn, &s.post.watched), frame.KnowsAlone
	if socket := c.unix(); socket != nil {
		s.features |= frame.PassesFiles
		_ = socket.SetWriteBuffer(unixBuffer) // a refusal costs only speed
	}
	c.socket().patient.Store(true)
	return s
}

// serve begins the session, and is its first reading goroutine.
func (s *session) serve(withPeer bool) {
	context.AfterFunc(s.ctx, func() { s.conn.Close() })
	if err := s.greet(withPeer); err != nil {
		s.end()
		return
	}
	s.mu.Lock()
	s.heartbeat = time.AfterFunc(s.interval, s.beat)
	s.mu.Unlock()
	s.stopDrain = context.AfterFunc(s.native.serving, s.drain)
	s.read()
}

var serveLabel = pprof.WithLabels(context.Background(), pprof.Labels("blockd", "serve"))

// read is the reading goroutine. It ends the session, unless it is relieved first.
func (s *session) read() {
	pprof.SetGoroutineLabels(serveLabel)
	var err error
	for err == nil {
		err = s.receive()
	}
	if errors.Is(err, errRelieved) {
		return
	}
	if errors.Is(err, frame.ErrFraming) {
		s.sayLastError("", err.Error())
	}
	s.stopDrain()
	s.end()
}

// greet answers the upgrade, and has a peer prove that it is one.
func (s *session) greet(withPeer bool) error {
	const switching = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + frame.Protocol + "\r\n\r\n"
	hello := frame.Message{Type: frame.Hello, Duration: s.conn.stall, Once: frame.Once{Epoch: s.native.ledger.currentEpoch()}, Features: s.features}
	if withPeer {
		hello.Body = peer.Challenge()
	}
	s.out.addFrames(frame.Append([]byte(switching), &hello))
	if withPeer {
		return s.meetPeer(hello.Body)
	}
	return nil
}

// sayLastError tells the client why the connection is about to end.
func (s *session) sayLastError(kind, text string) {
	s.out.addFrames(frame.Append(nil, &frame.Message{Type: frame.Error, ID: kind, Text: text}))
	s.out.flush()
}

// Read is the source of s.in, which calls it when it has no whole frame left.
// That is the moment to send the replies that have gathered.
func (s *session) Read(p []byte) (n int, err error) {
	s.out.flush()
	if s.readErr == nil {
		n, s.readErr = s.readConn(p)
	}
	return n, s.readErr
}

func (s *session) readConn(p []byte) (int, error) {
	if s.raw == nil {
		return s.conn.Read(p)
	}
	if err := s.conn.Conn.SetReadDeadline(time.Now().Add(s.conn.stall)); err != nil {
		return 0, err
	}
	n, err := s.raw.Read(p)
	s.conn.traffic.received.Add(int64(n))
	return n, err
}

// receive reads one message and acts on it. An error ends the session. Only what goes
// to dispatch is checked for rights; the rest concerns the session's own requests.
func (s *session) receive() error {
	m, err := s.in.Next()
	if err != nil && !errors.Is(err, frame.ErrUnsupported) {
		return err
	}
	switch {
	case m.Type == frame.Error: // answering one could go on for ever
	case err != nil:
		return s.dispatch(m, err)
	case m.Type == frame.Ping:
	case m.Type == frame.Hello:
		s.receiveHello(m)
	case m.Type == frame.Cancel:
		s.cancelTag(m.Tag)
	case m.Type == frame.Data, m.Type == frame.Commit:
		return s.receiveUpload(m)
	default:
		return s.dispatch(m, nil)
	}
	return nil
}

// receiveHello fits the heartbeat to the client's stall timeout.
func (s *session) receiveHello(hello *frame.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.interval = max(min(hello.Duration, s.conn.stall)/3, minHeartbeat)
	if s.heartbeat != nil && !s.hungUp {
		s.heartbeat.Reset(s.interval)
	}
}

// cancelTag ends the request that has the tag, and closes the block that it kept.
func (s *session) cancelTag(tag uint64) {
	s.mu.Lock()
	if c := s.running[tag]; c != nil {
		c.cancelled.Store(true)
		if c.cancel != nil {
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

// giveBack frees one place of an allowance. The caller holds s.mu.
func (s *session) giveBack(a *allowance) {
	a.give()
	s.freed.Ring()
	s.hangUpIfDrained()
}

func (s *session) idle() bool { return s.requests.held+s.uploads.held+s.handles.held == 0 }

// drain has the session refuse new work, and end when the old is done.
func (s *session) drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining = true
	s.hangUpIfDrained()
}

// hangUpIfDrained closes our half of the connection, and leaves the rest to the next
// heartbeat. The caller holds s.mu.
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
	if s.hungUp || s.handler.rightsOf(&s.caller) == nil { // the linger is over, or the user has been removed
		s.mu.Unlock()
		s.cancel()
		return
	}
	s.heartbeat.Reset(s.interval)
	if s.idle() && s.handler.conns.crowded.Load() {
		s.draining = true
	}
	s.hangUpIfDrained()
	s.workers.Add(1)
	s.mu.Unlock()
	defer s.workers.Done()
	s.reportCrawl()
	s.out.ping()
}

// end returns when the session holds nothing, not even its place among the connections.
func (s *session) end() {
	defer s.handler.conns.release()
	s.cancel()
	s.conn.Close()
	s.mu.Lock()
	s.hungUp = true
	if s.heartbeat != nil {
		s.heartbeat.Stop()
	}
	s.mu.Unlock()
	s.out.flush() // fails what is queued
	s.workers.Wait()
	for tag := range s.kept {
		s.cancelTag(tag)
	}
}
