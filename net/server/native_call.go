package server

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/internal/wake"
	"github.com/blockd/blockd/net/auth"
	"github.com/blockd/blockd/net/internal/buffer"
	"github.com/blockd/blockd/net/internal/frame"
	"github.com/blockd/blockd/net/internal/wire"
)

// maxErrorText has room for a quoted id.
const maxErrorText = 2 << 10

// A call is a native request. It belongs to the goroutine that reads requests,
// then to one of its own if it needs one, and last to the sender, which ends it.
type call struct {
	request frame.Message // a read advances its Offset and Limit as it sends
	session *session
	ctx     context.Context
	arrival uint64
	began   time.Duration
	action  action // of the latest check of its rights
	rights  *auth.Rights
	alone   bool   // the reading goroutine serves it
	absence uint64 // of that goroutine from its post
	failure error  // that it is answered with
	part    part   // what is to be sent next

	// The session's lock guards these.
	place     *allowance // the one that counts this call
	listed    bool       // in session.running
	cancel    context.CancelFunc
	cancelled atomic.Bool
	upload    *nativeUpload
	keptOpen  bool // its block stays open after it, and has taken over cancel

	// What the call holds until it ends.
	handle *handle
	eager  *buffer.Buffer
	copied int64 // its share of session.copies
}

var calls = sync.Pool{New: func() any { return new(call) }}

func newCall(s *session, m *frame.Message) *call {
	c := calls.Get().(*call)
	c.request, c.session, c.ctx = *m, s, s.storeCtx
	c.arrival, c.began = s.arrivals, clock()
	c.place = &s.requests
	return c
}

// permit checks an action against the rights that c's caller has now.
func (c *call) permit(a action, name, subject string) (*auth.Rights, error) {
	c.action = a
	return c.session.handler.permit(&c.session.caller, a, name, subject)
}

// markRunning lets the client cancel c.
func (c *call) markRunning() {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	c.enlist()
}

func (c *call) enlist() { c.session.running[c.request.Tag], c.listed = c, true }

// A scope is a context that can be ended.
type scope struct {
	ctx    context.Context
	cancel context.CancelFunc
}

// takeScope is markRunning for a call that may wait, and so needs a context of its own. A lone
// caller's calls hand theirs on, since a store keeps no context past the call that it is given to.
func (c *call) takeScope() (othersRunning bool) {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.alone && s.spare.ctx != nil {
		c.ctx, c.cancel, s.spare = s.spare.ctx, s.spare.cancel, scope{}
	} else {
		c.ctx, c.cancel = context.WithCancel(s.storeCtx)
	}
	c.enlist()
	return len(s.running) > 1
}

// reply adds a message to the next part.
func (c *call) reply(m *frame.Message) {
	m.Tag = c.request.Tag
	if c.part.head == nil {
		c.part.head = c.part.space[:0]
	}
	c.part.head = frame.Append(c.part.head, m)
}

// finish gives c to the sender, with err in place of the last part if it is set.
func (c *call) finish(err error) {
	if err != nil {
		refusal := wire.ErrorOf(err)
		c.failure = refusal
		c.session.handler.report(c.ctx, refusal, c.request.Type.String(), c.request.ID)
		text := strings.ToValidUTF8(refusal.Message[:min(len(refusal.Message), maxErrorText)], "")
		c.part.reset()
		c.closeFile()
		c.reply(&frame.Message{Type: frame.Error, ID: refusal.Kind, Text: text})
	}
	c.part.last = true
	c.session.out.add(c)
}

// send returns when a part that is not the last has left.
func (c *call) send() error {
	if c.part.sent == nil {
		c.part.sent = wake.NewBell()
	}
	c.session.out.add(c)
	c.session.out.flush()
	<-c.part.sent
	c.part.reset()
	return c.ctx.Err()
}

// end releases all that c holds.
func (c *call) end() {
	s := c.session
	if timer := s.native.timers[c.request.Type]; timer != nil {
		s.handler.logExchange(exchange{"native", c.request.Type.String(), c.request.ID, c.action, s.caller, c.failure, timer.since(c.began)})
	}
	c.handle.release()
	c.freeEager()
	c.releaseCopy()
	c.closeFile()
	s.mu.Lock()
	if c.listed {
		delete(s.running, c.request.Tag)
	}
	if c.alone && c.cancel != nil && !c.keptOpen && !c.cancelled.Load() && s.spare.ctx == nil {
		s.spare, c.cancel = scope{c.ctx, c.cancel}, nil
	}
	s.giveBack(c.place)
	s.mu.Unlock()
	if c.cancel != nil && !c.keptOpen {
		c.cancel()
	}
	*c = call{}
	calls.Put(c)
}

// reserveCopy waits for the right to hold a reply of n bytes.
func (c *call) reserveCopy(n int64) error {
	if err := c.session.copies.Acquire(c.ctx, n); err != nil {
		return err
	}
	c.copied = n
	return nil
}

func (c *call) releaseCopy() {
	if c.copied > 0 {
		c.session.copies.Release(c.copied)
		c.copied = 0
	}
}
