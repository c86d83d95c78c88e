package server

import (
	"errors"
	"fmt"
	"net"
	"runtime"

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
	// serve runs on a goroutine of its own, unless the call is alone.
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

// dispatch starts a request, or answers it with refusal if that is set.
func (s *session) dispatch(m *frame.Message, refusal error) error {
	c, draining, err := s.admit(m)
	if err != nil {
		return err
	}
	if refusal != nil {
		c.finish(refusal)
		return nil
	}
	c.alone = s.staysAlone(m)
	finished, err := c.begin(draining)
	if !finished && err == nil && c.alone {
		return s.serveHere(c)
	}
	if !finished && err == nil {
		s.serveInBackground(c)
		return nil
	}
	if len(c.part.data) > shortPart { // it takes long enough to send to be worth cancelling
		c.markRunning()
	}
	c.finish(err)
	return nil
}

// staysAlone reports whether a request is likely to be answered soon, and before the next comes.
func (s *session) staysAlone(m *frame.Message) bool {
	slow := !s.local || m.Type == frame.Put && m.Flags&frame.Durable != 0
	return m.Flags&frame.Alone != 0 && !slow && !s.in.More()
}

var errRelieved = errors.New("another goroutine reads the session now")

// serveHere does the rest of c, and sends its reply, on the reading goroutine.
func (s *session) serveHere(c *call) error {
	s.out.flush()
	c.takeScope()
	s.workers.Add(1)
	defer s.workers.Done()
	absence := s.native.relief.leave(&s.post)
	c.absence = absence
	c.finish(messages[c.request.Type].serve(c))
	s.out.flushAll()
	if !s.post.resume(absence) {
		return errRelieved
	}
	return nil
}

// longFrom is the size from which a transfer is not worth keeping the session waiting for.
const longFrom = 2 << 20

// expectWork has the reading goroutine relieved at once if it is to handle many bytes for c.
// The relief's timer can be late while a goroutine keeps its processor busy.
func (c *call) expectWork(bytes int64) {
	if c.alone && bytes >= longFrom {
		c.session.post.refill(c.absence)
	}
}

var errDraining = fmt.Errorf("the server is shutting down: %w", wire.ErrAgain)

// admit waits for a place among the requests, and returns a call that holds it.
func (s *session) admit(m *frame.Message) (_ *call, draining bool, _ error) {
	for {
		s.mu.Lock()
		inUse := s.running[m.Tag] != nil || s.kept[m.Tag] != nil
		admitted := false
		if !inUse {
			admitted = s.requests.take()
		}
		draining = s.draining
		s.mu.Unlock()
		if inUse {
			return nil, false, fmt.Errorf("%w: tag %d is in use", frame.ErrFraming, m.Tag)
		}
		if admitted {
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

// begin checks that c is allowed, and does as much of it as needs no waiting.
func (c *call) begin(draining bool) (finished bool, err error) {
	row := &messages[c.request.Type]
	if row.serve == nil {
		return true, fmt.Errorf("%w: %v is not a request", frame.ErrUnsupported, c.request.Type)
	}
	if c.request.Type == frame.Read { // it goes on with an earlier Get, so draining lets it pass
		c.findHandle()
	} else if draining {
		return true, errDraining
	}
	c.rights, err = c.permit(row.action, c.request.Type.String(), c.request.ID)
	if err != nil {
		return true, err
	}
	if row.begin == nil {
		return false, nil
	}
	return row.begin(c)
}

// serveInBackground does the rest of c on a goroutine of its own.
func (s *session) serveInBackground(c *call) {
	othersRunning := c.takeScope()
	s.workers.Go(func() {
		c.finish(messages[c.request.Type].serve(c))
		if othersRunning { // let their replies join this write
			runtime.Gosched()
		}
		s.out.flush()
	})
}
