package client

import (
	"cmp"
	"context"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/net/internal/frame"
)

// uploadFrame is the most data in one frame of an upload.
const uploadFrame = maxQueued / 4

// Put stores data under id, replacing any block there. It does not keep data.
func (c *Client) Put(ctx context.Context, id string, data []byte, options ...blockd.PutOption) error {
	if err := backend.CheckID(ctx, id); err != nil {
		return err
	}
	return c.put(ctx, id, data, backend.Apply(options))
}

func (c *Client) put(ctx context.Context, id string, data []byte, o backend.PutOptions) error {
	if !o.HasSize {
		o.HasSize, o.Size = true, int64(len(data))
	}
	m := frame.NewPut(id, o)
	if len(data) <= frame.ChunkSize {
		m.Flags |= frame.Eager
		m.Data.Describe(data, 0)
	}
	m.Once = c.lanes.take()
	defer c.lanes.give(m.Once)
	answer, err := c.change(ctx, &m, data)
	return answer.report(o.Result, err)
}

func (r reply) report(to *backend.PutResult, err error) error {
	if err == nil && to != nil {
		*to = backend.PutResult{Version: r.version, Replaced: r.flags&frame.Replaced != 0}
	}
	return err
}

// Delete removes a block, or fails with [blockd.ErrNotFound].
func (c *Client) Delete(ctx context.Context, id string) error {
	_, err := c.remove(ctx, frame.Delete, id)
	return err
}

// DeletePrefix removes the blocks whose ids start with prefix, which must not
// be empty, and returns their number.
func (c *Client) DeletePrefix(ctx context.Context, prefix string) (int, error) {
	return c.remove(ctx, frame.DeletePrefix, prefix)
}

func (c *Client) remove(ctx context.Context, how frame.Type, name string) (int, error) {
	if err := backend.CheckID(ctx, name); err != nil {
		return 0, err
	}
	m := frame.Message{Type: how, ID: name, Once: c.lanes.take()}
	defer c.lanes.give(m.Once)
	answer, err := c.change(ctx, &m, nil)
	return int(answer.count), err
}

// change makes attempts at the write that m.Once names. data is that of a put.
func (c *Client) change(ctx context.Context, m *frame.Message, data []byte) (answer reply, err error) {
	for again := (retrier{Client: c}); ; m.Once.Attempt++ {
		var l *link
		if l, err = c.daemon.link(ctx); err == nil {
			if answer, err = l.attempt(ctx, m, data); isTransport(err) {
				m.Once.Epoch = cmp.Or(m.Once.Epoch, l.epoch)
			}
		}
		if !again.after(ctx, &err) {
			return answer, nameCall(m.Type, m.ID, err)
		}
	}
}

func (l *link) attempt(ctx context.Context, m *frame.Message, data []byte) (reply, error) {
	var payload []byte
	if m.Flags&frame.Eager != 0 {
		payload = data
	}
	x, err := l.start(ctx, m, payload, nil)
	if err != nil {
		return reply{}, err
	}
	// A server that has no room for an eager put's data asks for it again.
	if u := (upload{exchange: x}); u.awaitCredit(ctx) > 0 && u.send(ctx, data) {
		u.commit()
	}
	return x.finish(ctx, nil)
}

// An upload sends the data of a put, as fast as the server has room for it.
type upload struct {
	*exchange
	sent int64
}

// awaitCredit returns zero if the exchange has ended.
func (u *upload) awaitCredit(ctx context.Context) int64 {
	u.await(ctx, func() bool { return u.credit > 0 })
	defer u.link.mu.Unlock()
	if u.ended {
		return 0
	}
	return u.credit
}

// send reports false if the exchange has ended.
func (u *upload) send(ctx context.Context, data []byte) bool {
	for l := u.link; len(data) > 0; {
		n := int(min(u.awaitCredit(ctx), int64(len(data)), uploadFrame))
		if n == 0 {
			return false
		}
		m := frame.Message{Type: frame.Data, Tag: u.tag}
		m.Data.Describe(data[:n], u.sent)
		err := l.reserve(ctx, n)
		l.mu.Lock()
		if err != nil {
			l.abandon(u.exchange, err)
			l.mu.Unlock()
			return false
		}
		l.charge(n)
		l.enqueue(&m, data[:n])
		u.credit, u.idle = u.credit-int64(n), 0
		l.mu.Unlock()
		data, u.sent = data[n:], u.sent+int64(n)
	}
	return true
}

func (u *upload) commit() {
	u.link.post(&frame.Message{Type: frame.Commit, Tag: u.tag, Length: u.sent})
}
