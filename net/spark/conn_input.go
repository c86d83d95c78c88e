package spark

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/blockd/blockd/net/spark/internal/handshake"
	"github.com/blockd/blockd/net/spark/internal/protocol"
)

var errIdle = errors.New("the connection is idle")

// Read is what c.in calls when it has run dry. We may be about to wait, so this
// is the moment to send the replies that have gathered.
func (c *conn) Read(p []byte) (int, error) {
	if err := c.out.flush(); err != nil {
		return 0, err
	}
	c.out.release()
	deadline, timedOut := time.Now().Add(c.service.limits.idle), errIdle
	switch {
	case !c.trusted:
		deadline, timedOut = c.opened.Add(c.service.limits.handshake), os.ErrDeadlineExceeded
	case !c.begun.IsZero():
		deadline, timedOut = c.begun.Add(c.service.limits.stall), os.ErrDeadlineExceeded
	case len(c.streams) > 0:
		deadline, timedOut = time.Now().Add(c.service.limits.stall), os.ErrDeadlineExceeded
	}
	if err := c.link.SetReadDeadline(deadline); err != nil {
		return 0, err
	}
	n, err := c.link.Read(p)
	if c.decipher != nil {
		c.decipher.XORKeyStream(p[:n], p[:n])
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = timedOut
	}
	return n, err
}

// A payload is the bytes of a frame, which all that is decoded from it points
// into. A stream keeps the payload that opened it.
type payload struct {
	bytes  []byte
	onHeap int // its part of heapAllowance
	lease  *lease
}

func (c *conn) newPayload(t protocol.Type, n int) (payload, error) {
	switch {
	case t != protocol.RPC && n <= len(c.small): // so open streams can always be finished
		return payload{bytes: c.small[:n]}, nil
	case c.onHeap+n <= heapAllowance:
		c.onHeap += n
		return payload{bytes: make([]byte, n), onHeap: n}, nil
	}
	ctx, cancel := context.WithTimeout(c.ctx, c.service.limits.stall)
	defer cancel()
	l, err := c.service.memory.requests.alloc(ctx, n)
	if err != nil {
		return payload{}, err
	}
	return payload{bytes: l.Bytes(), lease: l}, nil
}

func (c *conn) free(p *payload) {
	if p.lease != nil {
		p.lease.Free()
	}
	c.onHeap -= p.onHeap
	*p = payload{}
}

// readFrame returns the next frame's payload, to be freed even after an error.
func (c *conn) readFrame() (p payload, err error) {
	c.begun = time.Time{}
	head, err := c.in.Peek(protocol.LengthSize)
	if err != nil {
		return p, err
	}
	limit := protocol.MaxFrame
	if !c.trusted {
		limit = handshake.MaxFrame
	}
	size, err := protocol.FrameSize(head, limit)
	if err != nil && head[0] == 22 && head[1] == 3 { // a TLS record of a handshake
		return p, errors.New("the client has spark.ssl.rpc.enabled, and the service has no certificate")
	}
	if err != nil {
		return p, err
	}
	_, _ = c.in.Discard(protocol.LengthSize) // they were peeked

	c.begun = time.Now()
	c.active.Store(c.begun.UnixNano())
	if err := c.out.flushStale(c.begun); err != nil {
		return p, err
	}
	head, err = c.in.Peek(1)
	if err != nil {
		return p, err
	}
	p, err = c.newPayload(protocol.Type(head[0]), size)
	if err != nil {
		return p, err
	}
	_, err = io.ReadFull(c.in, p.bytes)
	return p, err
}

// skip passes over the data of an upload that was refused.
func (c *conn) skip(n int64) error {
	if n < 0 || n > protocol.MaxFrame || n > 0 && !c.trusted {
		return fmt.Errorf("an upload of %d bytes was refused", n)
	}
	_, err := c.in.Discard(int(n))
	return err
}
