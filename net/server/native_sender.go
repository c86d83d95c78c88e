package server

import (
	"errors"
	"fmt"
	"net"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/blockd/blockd/internal/lend"
	"github.com/blockd/blockd/net/internal/buffer"
	"github.com/blockd/blockd/net/internal/frame"
)

const (
	// shortPart is the most data that a part can have and not take turns.
	shortPart = frame.ChunkSize
	// roundSize bounds the short parts of one write, and also the one turn of a
	// long part that follows them. Bytes that were just checksummed are then
	// still in the processor's cache when the kernel copies them.
	roundSize = 512 << 10
	// sendfileFrom is the size from which sendfile beats a copy.
	sendfileFrom = 64 << 10
	// oldestEvery is how often the oldest long part gets the turn. The others go
	// to the one with the least left, so equal ones finish one after another.
	oldestEvery = 4
)

// A part is what a call has to send next: whole frames, and then either data or run.
type part struct {
	head  []byte
	space [160]byte // for head, which is mostly this short
	// data lies at Message.Offset in its block. The sender cuts it into frames.
	data []byte
	// run is the payload of the last frame in head.
	run *lend.Run
	// beyond is the number of bytes that later parts will bring.
	beyond int64

	last bool
	sent chan struct{} // signalled for each part but the last
}

func (p *part) size() int {
	if p.run != nil {
		return len(p.run.Bytes)
	}
	return len(p.data)
}

func (p *part) wantsSendfile() bool { return p.run != nil && len(p.run.Bytes) >= sendfileFrom }

// A sender writes the parts of a session's calls, in rounds of one system call.
// It has no goroutine while it is idle.
type sender struct {
	session *session

	mu          sync.Mutex
	said        []byte // frames of the session's own
	short, long []*call
	busy        bool

	// These belong to whoever set busy.
	round   []*call
	turns   int
	heads   []byte
	vector  [][]byte
	buffers net.Buffers
	frame   frame.Message
}

// add queues c's part. A flush has to follow.
func (o *sender) add(c *call) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if c.size() > shortPart || c.wantsSendfile() {
		o.long = append(o.long, c)
	} else {
		o.short = append(o.short, c)
	}
}

func (o *sender) say(frames []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.said = append(o.said, frames...)
}

func (o *sender) ping() {
	o.mu.Lock()
	if !o.busy {
		o.said = frame.Append(o.said, &frame.Message{Type: frame.Ping})
	}
	o.mu.Unlock()
	o.flush()
}

// flush sees to it that all that is queued gets sent. The caller does the first
// round, which is usually the only one.
func (o *sender) flush() {
	o.mu.Lock()
	if o.busy || o.empty() {
		o.mu.Unlock()
		return
	}
	o.busy = true
	o.mu.Unlock()
	if o.sendRound() {
		o.session.workers.Go(func() {
			for more := true; more; {
				more = o.sendRound()
			}
		})
	}
}

func (o *sender) empty() bool { return len(o.said)+len(o.short)+len(o.long) == 0 }

// sendRound reports whether there is more, and otherwise clears busy. A write that
// fails ends the session, after which rounds only let go of their parts.
func (o *sender) sendRound() (more bool) {
	o.choose()
	if o.session.ctx.Err() == nil && o.write() != nil {
		o.session.cancel()
	}
	var unfinished *call
	for _, c := range o.round {
		switch {
		case len(c.data) > 0 && !c.cancelled.Load() && o.session.ctx.Err() == nil:
			unfinished = c
		case c.last:
			c.end()
		default:
			c.sent <- struct{}{}
		}
	}
	clear(o.round)
	clear(o.vector)

	o.mu.Lock()
	defer o.mu.Unlock()
	if unfinished != nil {
		o.long = append(o.long, unfinished)
	}
	o.busy = !o.empty()
	return o.busy
}

// choose takes the round's parts from the queues.
func (o *sender) choose() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.vector = o.vector[:0]
	if len(o.said) > 0 {
		o.vector, o.said = append(o.vector, o.said), nil
	}
	n := 0
	for size := 0; n < len(o.short) && size < roundSize; n++ {
		size += o.short[n].size()
	}
	o.round = append(o.round[:0], o.short[:n]...)
	o.short = slices.Delete(o.short, 0, n)
	if len(o.long) == 0 {
		return
	}
	o.turns++
	best := 0
	for i, c := range o.long {
		if c.precedes(o.long[best], o.turns%oldestEvery == 0) {
			best = i
		}
	}
	o.round = append(o.round, o.long[best])
	o.long = slices.Delete(o.long, best, best+1)
}

func (c *call) precedes(other *call, byAge bool) bool {
	if a, b := c.left(), other.left(); a != b && !byAge {
		return a < b
	}
	return c.arrival < other.arrival
}

func (c *call) left() int64 {
	if c.cancelled.Load() {
		return 0
	}
	return int64(c.size()) + c.beyond
}

// write sends the round. Only its last part can want sendfile.
func (o *sender) write() error {
	o.heads = o.heads[:0]
	for _, c := range o.round {
		switch {
		case c.cancelled.Load():
		case c.wantsSendfile() && o.session.conn.raw != nil:
			if err := o.writeVector(); err != nil {
				return err
			}
			return o.sendfile(c)
		case c.run != nil:
			o.vector = append(o.vector, c.head, c.run.Bytes)
		case len(c.data) > 0:
			o.cut(c)
		default:
			o.vector = append(o.vector, c.head)
		}
	}
	return o.writeVector()
}

// cut takes a frame off the front of c's data.
func (o *sender) cut(c *call) {
	payload := c.data[:min(len(c.data), roundSize)]
	o.frame.Type, o.frame.Tag = frame.Data, c.Tag
	o.frame.Data.Describe(payload, c.Offset)
	start := len(o.heads)
	o.heads = frame.Append(append(o.heads, c.head...), &o.frame)
	o.vector = append(o.vector, o.heads[start:], payload)
	c.head, c.data, c.Offset = nil, c.data[len(payload):], c.Offset+int64(len(payload))
}

func (o *sender) writeVector() error {
	conn := o.session.conn
	if len(o.vector) == 0 {
		return nil
	} else if conn.raw == nil {
		return o.writeCopies()
	}
	o.buffers = o.vector
	_, err := conn.persist(func() (int64, error) { return o.buffers.WriteTo(conn.Conn) })
	return err
}

// writeCopies is for a connection such as TLS, which has no writev and would
// touch mapped bytes where a fault cannot be survived.
func (o *sender) writeCopies() (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if p := recover(); p != nil {
			if _, fault := p.(interface{ Addr() uintptr }); !fault {
				panic(p)
			}
			err = fmt.Errorf("a block's file was cut short: %v", p)
		}
	}()
	stage := buffer.Get(32 << 10)
	defer stage.Free()
	for o.buffers = o.vector; len(o.buffers) > 0 && err == nil; {
		n, _ := o.buffers.Read(stage.Bytes) // it fails only by coming to its end
		_, err = o.session.conn.Write(stage.Bytes[:n])
	}
	return err
}

func (o *sender) sendfile(c *call) error {
	conn := o.session.conn
	conn.header = append(conn.header[:0], c.head...)
	var sent int64
	_, err := conn.persist(func() (int64, error) {
		n, err := c.handle.lender.Send(o.session.ctx, socket{direct{conn}}, c.run, sent)
		sent += n
		return n, err
	})
	if errors.Is(err, errors.ErrUnsupported) {
		o.vector = append(o.vector[:0], conn.header, c.run.Bytes[sent:])
		err = o.writeVector()
	}
	return err
}
