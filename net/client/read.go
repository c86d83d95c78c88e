package client

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/net/internal/frame"
)

// View calls fn with a copy of the block, which is valid only inside the call.
// A block larger than Options.MaxView fails with [blockd.ErrNoMemory].
//
// Over a Unix socket, a block that is read in place is not copied, and may have any size.
// If its file is cut short while fn reads it, View behaves as a store's does.
func (c *Client) View(ctx context.Context, id string, fn func([]byte) error, options ...blockd.ReadOption) error {
	r := c.newReading(id, options)
	to := landing{limit: c.options.MaxView, takesFile: true}
	err := r.open(ctx, &to, math.MaxInt64, 0)
	defer to.buf.Free()
	if err != nil {
		return err
	}
	if r.mapping != nil {
		return r.mapping.viewAll(id, fn)
	}
	if r.info.Size > c.options.MaxView {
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
	handle  *handle  // nil unless the server is asked to keep the block open
	mapping *mapping // set by open if the block is to be read in place
}

// A handle says where the server has the block open, which keeps its version readable
// past a put or a delete.
type handle struct {
	mu     lockorder.Mutex
	link   *link
	tag    uint64
	closed bool
}

func (c *Client) newReading(id string, options []blockd.ReadOption) reading {
	o := backend.Apply(options)
	return reading{client: c, info: blockd.Info{ID: id}, flags: frame.Verify.If(o.Verify) | frame.Stale.If(o.Stale)}
}

// open asks for length bytes from to.off, and fills to if they are within its limit.
// With [frame.Partial], a longer range fills it up to the limit. If to takes a file,
// open may set r.mapping instead.
func (r *reading) open(ctx context.Context, to *landing, length int64, flags frame.Flags) error {
	if err := backend.CheckID(ctx, r.info.ID); err != nil {
		return err
	}
	p := piece{to: *to, length: length, flags: flags | frame.Direct}
	err := r.finish(ctx, &p)
	if errors.Is(err, errElsewhere) {
		r.via, r.info.Version = r.client.holder(p.holder), 0
		p.flags, p.err = flags, nil
		err = r.finish(ctx, &p)
	}
	if errors.Is(err, errInFile) && p.to.takesFile {
		err = r.mapFile(ctx, &p)
	}
	*to = p.to
	return nameCall(frame.Get, r.info.ID, err)
}

// mapFile maps the file that p was answered with or, failing that, asks for a copy.
func (r *reading) mapFile(ctx context.Context, p *piece) error {
	r.mapping = mapBlock(p.to.file, p.to.fileOffset, r.info.Size, r.flags&frame.Verify != 0)
	p.to.takesFile, p.to.file = false, nil
	if r.mapping != nil {
		return nil
	}
	r.info.Version, p.err = 0, nil
	p.flags &^= frame.Direct
	return r.finish(ctx, p)
}

// read fills p from offset off. The range must lie within the block.
func (r *reading) read(ctx context.Context, p []byte, off int64) error {
	return r.finish(ctx, &piece{to: landing{bytes: p, off: off, limit: allocated}})
}

// A piece is a range on its way.
type piece struct {
	to      landing
	length  int64 // this and flags are what open asks for
	flags   frame.Flags
	suspect bool // data failed its checksum, perhaps because the disk is damaged

	x   *exchange // the attempt, unless it failed to start with err
	err error

	holder   string // the node that the daemon has sent the client to
	indirect bool   // that node has failed, so the daemon relays the data
}

// start makes an attempt at what is left of p.
func (r *reading) start(ctx context.Context, p *piece) {
	m := frame.Message{Type: frame.Get, ID: r.info.ID, Version: r.info.Version, Offset: p.to.off, Length: p.length, Limit: p.to.limit, Flags: p.flags}
	if p.to.limit == allocated {
		m.Offset, m.Limit = p.to.rest()
		m.Length, m.Flags = math.MaxInt64, frame.Partial
	}
	l, tag := r.handle.where()
	if l != nil {
		m.Type, m.Handle, m.Flags = frame.Read, tag, r.flags&frame.Verify
		p.err = r.client.admit(ctx)
	} else {
		m.Flags |= r.flags | frame.Keep.If(r.handle != nil)
		l, p.err = r.endpointFor(p).link(ctx)
	}
	m.Flags |= frame.Verify.If(p.suspect)
	if p.err != nil {
		return
	}
	m.Flags |= frame.InPlace.If(p.to.takesFile && p.to.limit != allocated && l.features&frame.PassesFiles != 0)
	p.x, p.err = l.start(ctx, &m, nil, &p.to)
}

func (r *reading) endpointFor(p *piece) *endpoint {
	if r.via == nil || p.indirect || r.via.avoided() {
		return r.client.daemon
	}
	return r.via
}

// finish makes attempts until p is complete. The first may have been started.
func (r *reading) finish(ctx context.Context, p *piece) error {
	retry := retrier{client: r.client, total: r.retries}
	for ; ; p.err = nil {
		if p.x == nil && p.err == nil {
			r.start(ctx, p)
		}
		before := p.to.filled
		if p.x != nil {
			r.collect(ctx, p)
		}
		if p.to.filled > before {
			retry.failures = 0
		}
		p.suspect = p.suspect || errors.Is(p.err, frame.ErrChecksum)
		if r.via != nil && !p.indirect && (errors.Is(p.err, blockd.ErrUnavailable) || errors.Is(p.err, blockd.ErrDenied)) {
			// The holder may be out of the client's reach, and not of the daemon's.
			p.indirect = true
			r.via.avoid()
			continue
		}
		again, err := retry.wait(ctx, p.err)
		if !again {
			return err
		}
	}
}

// collect waits for the end of p's attempt, and notes what the server said of the block.
func (r *reading) collect(ctx context.Context, p *piece) {
	l, tag := p.x.link, p.x.tag
	answer, err := p.x.finish(ctx, &p.to)
	p.x, p.err, p.holder = nil, err, answer.holder
	if r.info.Version == 0 {
		answer.info.ID = r.info.ID
		r.info = answer.info
	}
	if answer.flags&frame.Kept != 0 && r.handle != nil {
		r.handle.adopt(l, tag)
	}
}

// where returns nil unless the block is open on a connection that works.
func (h *handle) where() (*link, uint64) {
	if h == nil {
		return nil, 0
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.link == nil || !h.link.alive() {
		return nil, 0
	}
	return h.link, h.tag
}

// adopt takes a block that the server has kept open, or closes it if it is one too many.
func (h *handle) adopt(l *link, tag uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed || h.link != nil && h.link.alive() {
		l.cancel(tag, nil)
	} else {
		h.link, h.tag = l, tag
	}
}

func (h *handle) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	if h.link != nil {
		h.link.cancel(h.tag, nil)
		h.link = nil
	}
}
