package server

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime/debug"
	"slices"

	"github.com/blockd/blockd/internal/lend"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/sockopt"
	"github.com/blockd/blockd/internal/wake"
	"github.com/blockd/blockd/net/internal/buffer"
	"github.com/blockd/blockd/net/internal/frame"
)

const (
	// shortPart is the most data that a part can have and still be sent whole. Longer
	// parts take turns.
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
	// file, if set, has its descriptor sent with head.
	file *os.File
	// beyond is the number of bytes that later parts will bring.
	beyond int64

	last bool
	sent wake.Bell // rings for each part but the last
}

func (p *part) reset() { p.head, p.data, p.run = nil, nil, nil }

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

	mu          lockorder.Mutex
	ownFrames   []byte // the session's, which belong to no call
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
	if c.part.size() > shortPart || c.part.wantsSendfile() {
		o.long = append(o.long, c)
	} else {
		o.short = append(o.short, c)
	}
}

// addFrames queues frames of the session's own. A flush has to follow.
func (o *sender) addFrames(frames []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.ownFrames = append(o.ownFrames, frames...)
}

// ping sends a Ping, unless other bytes are leaving anyway.
func (o *sender) ping() {
	o.mu.Lock()
	if !o.busy {
		o.ownFrames = frame.Append(o.ownFrames, &frame.Message{Type: frame.Ping})
	}
	o.mu.Unlock()
	o.flush()
}

// flush sees to it that all that is queued gets sent. The caller does the first
// round, which is usually the only one.
func (o *sender) flush() {
	if o.takeTurn() && o.sendRound() {
		o.session.workers.Go(o.sendRest)
	}
}

// flushAll is flush for a caller that has the time for all rounds.
func (o *sender) flushAll() {
	if o.takeTurn() {
		o.sendRest()
	}
}

// takeTurn sets busy, if there is something to send and nobody is sending.
func (o *sender) takeTurn() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.busy || o.empty() {
		return false
	}
	o.busy = true
	return true
}

func (o *sender) sendRest() {
	for more := true; more; {
		more = o.sendRound()
	}
}

func (o *sender) empty() bool { return len(o.ownFrames)+len(o.short)+len(o.long) == 0 }

// sendRound reports whether there is more, and otherwise clears busy. A write that
// fails ends the session, after which rounds only let go of their parts.
func (o *sender) sendRound() (more bool) {
	o.choose()
	if o.session.ctx.Err() == nil {
		if err := o.write(); err != nil {
			o.session.cancel()
		}
	}
	var unfinished *call
	for _, c := range o.round {
		switch {
		case len(c.part.data) > 0 && !c.cancelled.Load() && o.session.ctx.Err() == nil:
			unfinished = c
		case c.part.last:
			c.end()
		default:
			c.part.sent.Ring()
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
	if len(o.ownFrames) > 0 {
		o.vector, o.ownFrames = append(o.vector, o.ownFrames), nil
	}
	n := 0
	for size := 0; n < len(o.short) && size < roundSize; n++ {
		size += o.short[n].part.size()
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

// precedes reports whether c's long part should get the turn before other's.
func (c *call) precedes(other *call, byAge bool) bool {
	if a, b := c.left(), other.left(); a != b && !byAge {
		return a < b
	}
	return c.arrival < other.arrival
}

// left returns the number of bytes that c has yet to send.
func (c *call) left() int64 {
	if c.cancelled.Load() {
		return 0
	}
	return int64(c.part.size()) + c.part.beyond
}

// write sends the round. Only its last part can want sendfile.
func (o *sender) write() error {
	o.heads = o.heads[:0]
	for _, c := range o.round {
		switch {
		case c.cancelled.Load():
		case c.part.wantsSendfile() && o.session.conn.out.IsSocket():
			if err := o.writeVector(); err != nil {
				return err
			}
			return o.sendfile(c)
		case c.part.file != nil:
			if err := o.sendDescriptor(c); err != nil {
				return err
			}
		case c.part.run != nil:
			o.vector = append(o.vector, c.part.head, c.part.run.Bytes)
		case len(c.part.data) > 0:
			o.cut(c)
		default:
			o.vector = append(o.vector, c.part.head)
		}
	}
	return o.writeVector()
}

// cut takes a frame off the front of c's data.
func (o *sender) cut(c *call) {
	payload := c.part.data[:min(len(c.part.data), roundSize)]
	o.frame.Type, o.frame.Tag = frame.Data, c.request.Tag
	o.frame.Data.Describe(payload, c.request.Offset)
	start := len(o.heads)
	o.heads = frame.Append(append(o.heads, c.part.head...), &o.frame)
	o.vector = append(o.vector, o.heads[start:], payload)
	c.part.head, c.part.data = nil, c.part.data[len(payload):]
	c.request.Offset += int64(len(payload))
}

func (o *sender) writeVector() error {
	conn := o.session.conn
	if len(o.vector) == 0 {
		return nil
	}
	if !conn.out.IsSocket() {
		return o.writeCopies()
	}
	o.buffers = o.vector
	if raw := o.session.raw; raw != nil {
		n := raw.WriteNow(o.vector)
		conn.traffic.sent.Add(int64(n))
		if o.buffers = after(o.vector, n); len(o.buffers) == 0 {
			return nil
		}
	}
	return conn.out.WriteBuffers(&o.buffers)
}

// after returns what follows the first n bytes of vector, which it may alter.
func after(vector [][]byte, n int) [][]byte {
	for len(vector) > 0 && n >= len(vector[0]) {
		n, vector = n-len(vector[0]), vector[1:]
	}
	if n > 0 {
		vector[0] = vector[0][n:]
	}
	return vector
}

// sendDescriptor sends what has been gathered, and then c's head with its file.
func (o *sender) sendDescriptor(c *call) error {
	if err := o.writeVector(); err != nil {
		return err
	}
	clear(o.vector)
	o.vector = o.vector[:0]
	conn := o.session.conn
	return conn.out.WriteWithFile(conn.unix(), c.part.head, c.part.file)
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
	o.buffers = o.vector
	if o.vectorSize() > len(stage.Bytes) { // or each TLS record would be a packet, and wake the peer
		socket := o.session.conn.socket().Conn
		sockopt.Cork(socket)
		defer sockopt.Uncork(socket)
	}
	for len(o.buffers) > 0 && err == nil {
		n, _ := o.buffers.Read(stage.Bytes) // it fails only by coming to its end
		_, err = o.session.conn.Write(stage.Bytes[:n])
	}
	return err
}

func (o *sender) vectorSize() (n int) {
	for _, p := range o.vector {
		n += len(p)
	}
	return n
}

// sendfile sends c's head and run. If the kernel cannot, the rest of the run is written.
func (o *sender) sendfile(c *call) error {
	var sent int64
	supported := true
	_, err := o.session.conn.out.SendFile(c.part.head, func(to lend.Socket) (n int64, err error) {
		if supported {
			n, err = c.handle.lender.Send(o.session.ctx, to, c.part.run, sent)
			sent += n
			supported = !errors.Is(err, errors.ErrUnsupported)
		}
		if supported {
			return n, err
		}
		// The mapping may be cold by now, so the runtime has to know of this write.
		if _, err := to.SyscallConn(); err != nil { // which sends the head
			return n, err
		}
		written, err := o.session.conn.Conn.Write(c.part.run.Bytes[sent:])
		sent += int64(written)
		return n + int64(written), err
	})
	return err
}
