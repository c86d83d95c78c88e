package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/blockd/blockd/net/internal/frame"
	"github.com/blockd/blockd/net/internal/wire"
)

// One goroutine at a time reads a link. That is the link's own reader, unless requests come
// one by one. Then the reader stands by, and each caller reads its own reply, so that no
// goroutine has to wake another. The reader is back as soon as a reply is due that no caller
// is reading, and after a lull, so that it hears pings and the end of the connection.

// lull is how often a reader that stands by looks whether requests still come.
const lull = 5 * time.Millisecond

// A guest is a caller that reads the link.
type guest struct {
	exchange *exchange
	ctx      context.Context
}

// keepReading is the link's reader. It returns when the link has failed and no caller reads it.
func (l *link) keepReading() {
	ticker := time.NewTicker(lull)
	defer ticker.Stop()
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.err == nil {
		waiting := len(l.pending)
		l.readOne()
		if waiting > 0 && len(l.pending) == 0 && l.calm >= loneFrom {
			ticker.Reset(lull)
			l.standBy(ticker.C)
		}
	}
	l.socket.dropFiles()
	for _, x := range l.pending {
		l.end(x, l.err)
	}
}

// The methods below need l.mu, but for Read and interrupt.

// standBy leaves the reading to the callers, until the reader is needed.
func (l *link) standBy(ticks <-chan time.Time) {
	l.standingBy = true
	l.socket.ticks.Store(true)
	for needed := false; !needed || l.guest.exchange != nil; {
		before := l.lastTag
		l.mu.Unlock()
		select {
		case <-l.summons:
			l.mu.Lock()
			needed = l.needsReader()
		case <-ticks:
			l.mu.Lock()
			needed = l.needsReader() || l.lastTag == before
		}
	}
	l.socket.ticks.Store(false)
	l.standingBy = false
}

// needsReader reports whether the link has failed, or is busy with more than a lone caller.
func (l *link) needsReader() bool { return l.err != nil || l.calm < loneFrom }

// summon ends the spell of a lone caller, because bytes may come that no caller waits for.
func (l *link) summon() {
	l.calm = 0
	if l.standingBy {
		l.summons.Ring()
	}
}

// mayVisit reports whether a caller may read the link now.
func (l *link) mayVisit(ctx context.Context) bool {
	return l.standingBy && l.guest.exchange == nil && !l.needsReader() && ctx.Err() == nil
}

// visit has x's caller read for as long as it waits, and is alone.
func (l *link) visit(ctx context.Context, x *exchange, waits func() bool) {
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, l.onCancel)()
	}
	l.guest = guest{x, ctx}
	for waits() && !l.needsReader() && ctx.Err() == nil {
		l.readOne()
	}
	l.guest = guest{}
	if waits() && ctx.Err() != nil { // it may have left a frame half read, so no more may land
		l.abandon(x, ctx.Err())
	}
	if l.needsReader() {
		l.summon()
	}
}

// readOne reads a message and acts on it. It drops l.mu meanwhile. A guest leaves another's
// data to the reader, since it could not give up in the middle of that.
func (l *link) readOne() {
	m := l.unread
	l.unread = nil
	var err error
	if m == nil {
		l.mu.Unlock()
		m, err = l.in.Next()
		l.mu.Lock()
	}
	switch own := l.guest.exchange; {
	case err == nil && own != nil && m.Type == frame.Data && m.Tag != own.tag:
		l.unread = m
		l.summon()
	case err == nil || errors.Is(err, frame.ErrUnsupported):
		err = l.receive(m, err)
	}
	if err != nil && !errors.Is(err, errInterrupted) {
		l.breakOff(transportError{fmt.Errorf("the connection to %s broke: %w", l.socket.RemoteAddr(), err)})
	}
}

// receive acts on a message, which is not understood if refusal is set.
func (l *link) receive(m *frame.Message, refusal error) error {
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
	case m.Type == frame.Info && m.Flags&frame.Attached != 0:
		l.receiveFile(x, m)
	case x != nil:
		return x.receive(m)
	}
	return nil
}

// receiveFile ends x, which may be nil, with the file that holds its block.
func (l *link) receiveFile(x *exchange, m *frame.Message) {
	file := l.socket.claim(m.File)
	if x != nil && x.to.takesFile {
		x.reply.info, x.to.file, x.to.fileOffset = m.Info, file, m.Offset
		l.end(x, errInFile)
		return
	}
	if file != nil {
		file.Close()
	}
	if x != nil {
		l.end(x, errInFile)
	}
}

var errInterrupted = errors.New("a caller has given up")

// interrupt makes whoever reads look whether a caller has given up.
func (l *link) interrupt() {
	_ = l.conn.SetReadDeadline(time.Unix(1, 0)) // it fails only if the read has failed too
}

// Read is the source of l.in. A read deadline is never a timeout here: it is how a caller
// that gives up stops reading, or gets the reader out of its buffer.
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
		if l.givenUp() {
			err = errInterrupted
		}
		l.mu.Unlock()
		if err != nil {
			return 0, err
		}
	}
}

func (l *link) givenUp() bool {
	if l.landing != nil && l.landing.cause != nil {
		return true
	}
	return l.guest.exchange != nil && (l.guest.exchange.ended || l.guest.ctx.Err() != nil)
}
