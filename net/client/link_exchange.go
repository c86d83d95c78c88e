package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/verdict"
	"github.com/blockd/blockd/internal/wake"
	"github.com/blockd/blockd/net/internal/buffer"
	"github.com/blockd/blockd/net/internal/frame"
	"github.com/blockd/blockd/net/internal/wire"
)

// An exchange is one request on one link. The link's lock guards it.
type exchange struct {
	link *link
	tag  uint64
	bell wake.Bell // rings when it has ended, or been given credit

	timed bool          // its caller is waiting, and has no deadline
	idle  time.Duration // since it last made progress
	cause error         // why it was abandoned, while the reader is still in its memory
	ended bool
	err   error

	reply     reply
	wantsData bool
	to        landing
	credit    int64 // bytes of an upload that the server has room for
}

// A reply is what the server said in an Info or a Done frame.
type reply struct {
	flags   frame.Flags
	info    blockd.Info
	version uint64
	count   int64
	body    []byte
	holder  string
	receipt verdict.Receipt // after a sync, its span is what is in doubt
}

// A landing is where a range of a block goes.
type landing struct {
	// bytes receives the block from offset off on. Unless limit is [allocated], there is
	// no memory yet: it is taken when the server announces a length within the limit.
	bytes  []byte
	off    int64
	limit  int64
	buf    *buffer.Buffer
	filled int // bytes that have come and been verified

	// With takesFile, the server may answer that the block lies at fileOffset in a file.
	// That is nil if its descriptor got lost on the way.
	takesFile  bool
	file       *os.File
	fileOffset int64
}

// allocated is the limit of a landing that has its memory.
const allocated = -1

var errElsewhere = errors.New("the server named another node, unasked")

// rest returns the part of the range that has yet to come.
func (to *landing) rest() (off, n int64) {
	return to.off + int64(to.filled), int64(len(to.bytes) - to.filled)
}

var exchanges = sync.Pool{New: func() any { return &exchange{bell: wake.NewBell()} }}

// start sends a request. The caller must finish or cancel the exchange.
func (l *link) start(ctx context.Context, m *frame.Message, payload []byte, to *landing) (*exchange, error) {
	if err := l.reserve(ctx, len(payload)); err != nil {
		return nil, err
	}
	x := exchanges.Get().(*exchange)
	x.link = l
	if to != nil {
		x.wantsData, x.to = true, *to
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.charge(len(payload))
	if l.err != nil {
		x.ended, x.err = true, l.err
		return x, nil
	}
	l.lastTag++
	x.tag, m.Tag = l.lastTag, l.lastTag
	l.pending[x.tag] = x
	if len(l.pending) > 1 {
		l.summon()
	} else {
		l.calm++
	}
	if l.calm < loneFrom {
		l.enqueue(m, payload)
		return x, nil
	}
	m.Flags |= frame.Alone.If(l.features&frame.KnowsAlone != 0 && m.Type.Takes(frame.Alone))
	l.sendAlone(m, payload)
	m.Flags &^= frame.Alone // a retry may go to another server
	return x, nil
}

// await returns, with the link's lock held, when x has ended or ready is true.
func (x *exchange) await(ctx context.Context, ready func() bool) {
	l := x.link
	_, hasDeadline := ctx.Deadline()
	waits := func() bool { return !x.ended && (ready == nil || !ready()) }
	l.mu.Lock()
	x.timed = !hasDeadline
	if waits() && l.mayVisit(ctx) {
		l.visit(ctx, x, waits)
	}
	for done := ctx.Done(); waits(); {
		l.mu.Unlock()
		select {
		case <-x.bell:
			l.mu.Lock()
		case <-done:
			l.mu.Lock()
			l.abandon(x, ctx.Err())
			done = nil
		}
	}
	x.timed = false
	if !x.ended { // its caller has other things to do
		l.summon()
	}
}

// finish waits for the end of x, which may not be used again. If the answer has
// data, it updates to, also after an error.
func (x *exchange) finish(ctx context.Context, to *landing) (reply, error) {
	x.await(ctx, nil)
	x.link.mu.Unlock()
	if to != nil {
		*to = x.to
	}
	answer, err := x.reply, x.err
	*x = exchange{bell: x.bell}
	exchanges.Put(x)
	return answer, err
}

// cancel is finish for a caller that no longer wants the answer.
func (x *exchange) cancel() {
	x.link.cancel(x.tag, context.Canceled)
	_, _ = x.finish(context.Background(), nil)
}

// cancel frees the server's side of a tag, and ends its exchange if that is pending.
func (l *link) cancel(tag uint64, cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if x := l.pending[tag]; x != nil {
		l.abandon(x, cause)
	} else {
		l.enqueue(&frame.Message{Type: frame.Cancel, Tag: tag}, nil)
	}
}

// The methods below need the link's lock.

// abandon ends x, as soon as the reader is out of its memory, and tells the server.
func (l *link) abandon(x *exchange, cause error) {
	if x.ended || x.cause != nil {
		return
	}
	l.enqueue(&frame.Message{Type: frame.Cancel, Tag: x.tag}, nil)
	l.summon() // the answer may be on its way
	x.reply.flags &^= frame.Kept
	if l.landing == x || l.guest.exchange == x {
		l.interrupt()
	}
	if l.landing == x {
		x.cause = cause
	} else {
		l.end(x, cause)
	}
}

// end gives x its outcome and wakes its caller.
func (l *link) end(x *exchange, err error) {
	delete(l.pending, x.tag)
	x.ended, x.err = true, err
	x.bell.Ring()
}

// receive returns an error if the link cannot go on.
func (x *exchange) receive(m *frame.Message) error {
	l := x.link
	x.idle = 0
	switch m.Type {
	case frame.Error:
		if x.reply.flags&frame.Kept != 0 {
			l.abandon(x, &wire.Error{Kind: m.ID, Message: m.Text})
		} else {
			l.end(x, &wire.Error{Kind: m.ID, Message: m.Text})
		}
	case frame.Want:
		if m.Length == 0 {
			l.noteCrawl()
		}
		x.credit += m.Length
		x.bell.Ring()
	case frame.Done:
		if x.wantsData {
			return errors.New("a read was answered as a write")
		}
		x.reply = reply{flags: m.Flags, version: m.Version, count: m.Length, body: bytes.Clone(m.Body)}
		x.reply.receipt = verdict.Receipt{Span: m.Span, Durable: m.IsDurable}
		l.end(x, nil)
	case frame.Info:
		return x.receiveInfo(m)
	case frame.Data:
		return x.receiveData(&m.Data)
	}
	return nil
}

func (x *exchange) receiveInfo(m *frame.Message) error {
	to := &x.to
	if m.Flags&frame.Elsewhere != 0 {
		x.reply.info, x.reply.holder = m.Info, m.Text
		x.link.end(x, errElsewhere)
		return nil
	}
	if to.limit != allocated && m.Length <= to.limit {
		to.limit = allocated
		if m.Length > 0 {
			to.buf = buffer.Get(int(m.Length))
			to.bytes = to.buf.Bytes
		}
	}
	if _, n := to.rest(); m.Length != n {
		return fmt.Errorf("the server announced %d bytes that were not asked for", m.Length)
	}
	x.reply.flags, x.reply.info = m.Flags, m.Info
	if m.Length == 0 {
		x.link.end(x, nil)
	}
	return nil
}

// receiveData drops the lock while it reads. Compressed chunks come whole, so they
// may hold more than the range.
func (x *exchange) receiveData(chunks *frame.Chunks) error {
	l := x.link
	off, n := x.to.rest()
	n = min(n, chunks.Offset+int64(chunks.Size)-off)
	if n <= 0 || chunks.Offset > off {
		return fmt.Errorf("the server sent %d bytes at offset %d, and %d was next", chunks.Size, chunks.Offset, off)
	}
	p := x.to.bytes[x.to.filled:][:n]
	l.landing, l.landingSeen = x, false
	l.mu.Unlock()
	err := l.in.Payload(p, off)
	l.mu.Lock()
	l.landing = nil

	if err == nil {
		x.to.filled += len(p)
	}
	switch damaged := errors.Is(err, frame.ErrChecksum); {
	case err != nil && !damaged && !errors.Is(err, errInterrupted):
		return err
	case x.cause != nil:
		l.end(x, x.cause)
	case damaged:
		l.abandon(x, transportError{err})
	case x.to.filled == len(x.to.bytes):
		l.end(x, nil)
	}
	return nil
}
