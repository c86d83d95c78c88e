package server

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/auth"
	"github.com/blockd/blockd/net/internal/buffer"
	"github.com/blockd/blockd/net/internal/frame"
	"github.com/blockd/blockd/net/internal/wire"
)

// A message is one thing that can be asked in the native protocol, as a route is
// in HTTP. Both of its functions leave the last part of their reply in the call.
type message struct {
	action action
	// begin, if set, runs on the connection's goroutine and so must not wait for
	// the store. Unless it has finished the call, serve follows.
	begin func(*call) (finished bool, err error)
	// serve runs on a goroutine of its own.
	serve func(*call) error
}

// messages has a row for every request. A call's ID is the id or prefix that it is about.
var messages = [256]message{
	frame.Get:          {reading, (*call).beginGet, (*call).get},
	frame.Read:         {reading, (*call).beginRead, (*call).transfer},
	frame.Stat:         {reading, (*call).beginStat, (*call).stat},
	frame.List:         {listing, nil, (*call).list},
	frame.Put:          {writing, (*call).beginPut, (*call).put},
	frame.Delete:       {writing, nil, (*call).delete},
	frame.DeletePrefix: {writing, nil, (*call).deletePrefix},
	frame.Sync:         {syncing, nil, (*call).sync},
	frame.Stats:        {observing, nil, (*call).stats},
	frame.Call:         {observing, nil, (*call).extension}, // its route may ask for more
}

// maxErrorText has room for a quoted id.
const maxErrorText = 2 << 10

// A call is a native request. It belongs to the goroutine that reads requests,
// then to one of its own if it needs one, and last to the sender, which ends it.
type call struct {
	frame.Message
	*session
	ctx     context.Context
	arrival uint64
	began   time.Duration
	rights  *auth.Rights
	part

	// The session's lock guards these.
	place     *allowance
	listed    bool // in session.running
	cancel    context.CancelFunc
	cancelled atomic.Bool
	upload    *inflow
	outlived  bool // by a kept block, which has taken over cancel

	// What the call holds until it ends.
	handle *handle
	eager  *buffer.Buffer
	copied int64 // of session.copies
}

var calls = sync.Pool{New: func() any { return new(call) }}

func newCall(s *session, m *frame.Message) *call {
	c := calls.Get().(*call)
	c.Message, c.session, c.ctx, c.arrival, c.place = *m, s, s.calls, s.arrivals, &s.requests
	c.began = clock()
	return c
}

// dispatch starts a request, or answers it with refusal if that is set.
func (s *session) dispatch(m *frame.Message, refusal error) error {
	c, draining, err := s.admit(m)
	if err != nil {
		return err
	}
	row, finished := &messages[m.Type], false
	switch {
	case refusal != nil:
	case row.serve == nil:
		refusal = fmt.Errorf("%w: %v is not a request", frame.ErrUnsupported, m.Type)
	case draining && m.Type != frame.Read:
		refusal = errDraining
	default:
		if m.Type == frame.Read {
			c.findHandle()
		}
		if c.rights, refusal = s.permit(&s.caller, row.action, m.Type.String(), c.ID); refusal == nil && row.begin != nil {
			finished, refusal = row.begin(c)
		}
	}
	if finished || refusal != nil {
		if len(c.data) > shortPart {
			c.enlist(nil)
		}
		c.finish(refusal)
		return nil
	}

	ctx, cancel := context.WithCancel(s.calls)
	c.ctx = ctx
	company := c.enlist(cancel)
	s.workers.Go(func() {
		c.finish(row.serve(c))
		if company { // let the others join this write
			runtime.Gosched()
		}
		s.out.flush()
	})
	return nil
}

// enlist lets the client cancel c, and reports whether other calls are running.
func (c *call) enlist(cancel context.CancelFunc) (company bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.running[c.Tag], c.listed, c.cancel = c, true, cancel
	return len(c.running) > 1
}

// reply adds a message to the next part.
func (c *call) reply(m *frame.Message) {
	if m.Tag = c.Tag; c.head == nil {
		c.head = c.space[:0]
	}
	c.head = frame.Append(c.head, m)
}

// finish gives c to the sender, with err in place of the last part if it is set.
func (c *call) finish(err error) {
	if err != nil {
		refusal := wire.ErrorOf(err)
		c.report(c.ctx, refusal, c.Type.String(), c.ID)
		text := strings.ToValidUTF8(refusal.Message[:min(len(refusal.Message), maxErrorText)], "")
		c.head, c.data, c.run = nil, nil, nil
		c.reply(&frame.Message{Type: frame.Error, ID: refusal.Kind, Text: text})
	}
	c.last = true
	c.out.add(c)
}

// send returns when a part that is not the last has left.
func (c *call) send() error {
	if c.sent == nil {
		c.sent = make(chan struct{}, 1)
	}
	c.out.add(c)
	c.out.flush()
	<-c.sent
	c.head, c.data, c.run = nil, nil, nil
	return c.ctx.Err()
}

// end releases all that c holds.
func (c *call) end() {
	s := c.session
	if timer := s.native.timers[c.Type]; timer != nil {
		timer.since(c.began)
	}
	c.handle.release()
	c.freeEager()
	c.releaseCopy()
	s.mu.Lock()
	if c.listed {
		delete(s.running, c.Tag)
	}
	s.giveBack(c.place)
	s.mu.Unlock()
	if c.cancel != nil && !c.outlived {
		c.cancel()
	}
	*c = call{}
	calls.Put(c)
}

// reserveCopy waits for the right to hold a reply of n bytes.
func (c *call) reserveCopy(n int64) error {
	err := c.copies.Acquire(c.ctx, n)
	if err == nil {
		c.copied = n
	}
	return err
}

func (c *call) releaseCopy() {
	if c.copied > 0 {
		c.copies.Release(c.copied)
		c.copied = 0
	}
}

func (c *call) beginStat() (bool, error) {
	if !c.local {
		return false, nil
	}
	return true, c.stat()
}

func (c *call) stat() error {
	info, err := c.store.Stat(c.ctx, c.ID, c.readOptions()...)
	c.reply(&frame.Message{Type: frame.Info, Info: info})
	return err
}

func (c *call) list() error {
	if err := c.reserveCopy(copySize); err != nil { // far more than a page, as it is on the heap
		return err
	}
	page := buffer.Get(frame.MaxFields)
	defer page.Free()
	done := frame.Message{Type: frame.Done, Body: page.Bytes[:0]}
	for info, err := range listVisible(c.ctx, c.store, c.rights, c.ID, c.Text) {
		if err != nil {
			return err
		}
		var fits bool
		if done.Body, fits = frame.AppendEntry(done.Body, info); !fits {
			done.Flags = frame.More
			break
		}
	}
	c.reply(&done)
	return nil
}

func (c *call) sync() error {
	c.reply(&frame.Message{Type: frame.Done})
	return c.store.Sync(c.ctx)
}

func (c *call) stats() error { return c.document(c.figures) }

func (c *call) extension() error { return c.document(c.callExtension) }

// document answers as if with a block of JSON, which has no bound on its size.
func (c *call) document(produce func() (json.RawMessage, error)) (err error) {
	if c.data, err = produce(); err == nil {
		err = c.reserveCopy(min(int64(len(c.data)), copySize))
	}
	c.reply(&frame.Message{Type: frame.Info, Info: blockd.Info{Size: int64(len(c.data))}, Length: int64(len(c.data))})
	return err
}
