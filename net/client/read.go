package client

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/net/internal/frame"
)

// View calls fn with a copy of the block, which is valid only inside the call.
// A block larger than Options.MaxView fails with [blockd.ErrNoMemory].
func (c *Client) View(ctx context.Context, id string, fn func([]byte) error, options ...blockd.ReadOption) error {
	r := c.newReading(id, options)
	to := landing{limit: c.options.MaxView}
	err := r.open(ctx, &to, math.MaxInt64, 0)
	defer to.buf.Free()
	if err != nil {
		return err
	} else if r.info.Size > c.options.MaxView {
		return fmt.Errorf("view %q: %w: it has %d bytes and Options.MaxView is %d; raise that or use Get",
			id, blockd.ErrNoMemory, r.info.Size, c.options.MaxView)
	}
	return fn(to.bytes)
}

// A reading gets ranges of one version of a block, over as many connections as it
// takes. After open, its methods may be called concurrently.
type reading struct {
	client  *Client
	info    blockd.Info // its version is zero until the server has named one
	flags   frame.Flags // Verify and Stale
	via     *endpoint   // a holder to ask first; fixed by open
	retries *atomic.Int64
	kept    *kept // nil unless the server is asked to keep the block open
}

// kept says where the block is open, which keeps its version past a put or a delete.
type kept struct {
	mu     sync.Mutex
	link   *link
	tag    uint64
	closed bool
}

func (c *Client) newReading(id string, options []blockd.ReadOption) reading {
	o := backend.Apply(options)
	return reading{client: c, info: blockd.Info{ID: id}, flags: frame.Verify.If(o.Verify) | frame.Stale.If(o.Stale)}
}

// open asks for length bytes from to.off, and fills to if they are within its
// limit, or with [frame.Partial] as far as they are.
func (r *reading) open(ctx context.Context, to *landing, length int64, flags frame.Flags) error {
	if err := backend.CheckID(ctx, r.info.ID); err != nil {
		return err
	}
	p := piece{landing: *to, length: length, flags: flags | frame.Direct}
	err := r.finish(ctx, &p)
	if errors.Is(err, errElsewhere) {
		r.via, r.info.Version, p.flags, p.err = r.client.holder(p.holder), 0, flags, nil
		err = r.finish(ctx, &p)
	}
	*to = p.landing
	return nameCall(frame.Get, r.info.ID, err)
}

// read fills p from offset off. The range must lie within the block.
func (r *reading) read(ctx context.Context, p []byte, off int64) error {
	return r.finish(ctx, &piece{landing: landing{bytes: p, off: off, limit: allocated}})
}

// A piece is a range on its way.
type piece struct {
	landing
	length  int64 // with flags, what open asks for
	flags   frame.Flags
	suspect bool // data failed its checksum, perhaps because the disk is damaged

	x   *exchange // the attempt, unless it failed to start with err
	err error

	holder   string // that the daemon has named
	indirect bool   // that node has failed
}

// start makes an attempt at what is left of p.
func (r *reading) start(ctx context.Context, p *piece) {
	m := frame.Message{Type: frame.Get, ID: r.info.ID, Version: r.info.Version, Offset: p.off, Length: p.length, Limit: p.limit, Flags: p.flags}
	if p.limit == allocated {
		m.Offset, m.Limit = p.rest()
		m.Length, m.Flags = math.MaxInt64, frame.Partial
	}
	l, tag := r.kept.where()
	if l != nil {
		m.Type, m.Handle, m.Flags, p.err = frame.Read, tag, r.flags&frame.Verify, r.client.admit(ctx)
	} else {
		m.Flags |= r.flags | frame.Keep.If(r.kept != nil)
		l, p.err = r.source(p).link(ctx)
	}
	m.Flags |= frame.Verify.If(p.suspect)
	if p.err == nil {
		p.x, p.err = l.start(ctx, &m, nil, &p.landing)
	}
}

func (r *reading) source(p *piece) *endpoint {
	if r.via == nil || p.indirect || r.via.shunned.Load() > time.Now().UnixNano() {
		return r.client.daemon
	}
	return r.via
}

// finish makes attempts until p is complete. The first may have been started.
func (r *reading) finish(ctx context.Context, p *piece) error {
	for again := (retrier{Client: r.client, total: r.retries}); ; p.err = nil {
		if p.x == nil && p.err == nil {
			r.start(ctx, p)
		}
		if x, before := p.x, p.filled; x != nil {
			l, tag := x.link, x.tag
			var answer reply
			answer, p.err = x.finish(ctx, &p.landing)
			if p.x = nil; r.info.Version == 0 {
				answer.info.ID = r.info.ID
				r.info = answer.info
			}
			p.holder = answer.holder
			if answer.flags&frame.Kept != 0 && r.kept != nil {
				r.kept.adopt(l, tag)
			}
			if p.filled > before {
				again.failures = 0
			}
		}
		p.suspect = p.suspect || errors.Is(p.err, frame.ErrChecksum)
		if r.via != nil && !p.indirect && (errors.Is(p.err, blockd.ErrUnavailable) || errors.Is(p.err, blockd.ErrDenied)) {
			// The holder may be out of the client's reach, and not of the daemon's.
			p.indirect = true
			r.via.shunned.Store(time.Now().Add(time.Minute).UnixNano())
		} else if !again.after(ctx, &p.err) {
			return p.err
		}
	}
}

// where returns nil unless the block is open on a connection that works.
func (k *kept) where() (*link, uint64) {
	if k == nil {
		return nil, 0
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.link == nil || !k.link.alive() {
		return nil, 0
	}
	return k.link, k.tag
}

// adopt takes a block that the server has kept open, or closes it if it is one too many.
func (k *kept) adopt(l *link, tag uint64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed || k.link != nil && k.link.alive() {
		l.cancel(tag, nil)
	} else {
		k.link, k.tag = l, tag
	}
}

func (k *kept) close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed = true; k.link != nil {
		k.link.cancel(k.tag, nil)
		k.link = nil
	}
}
