package client

import (
	"cmp"
	"context"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/net/internal/frame"
)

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

// report passes on err, and fills in the result of a put that succeeded if one is wanted.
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
func (c *Client) change(ctx context.Context, m *frame.Message, data []byte) (reply, error) {
	retry := retrier{client: c}
	for ; ; m.Once.Attempt++ {
		answer, err := c.tryChange(ctx, m, data)
		again, err := retry.wait(ctx, err)
		if again {
			continue
		}
		if err == nil {
			c.remember(m, answer)
		}
		return answer, nameCall(m.Type, m.ID, err)
	}
}

// tryChange makes one attempt. The first whose answer is lost leaves its daemon's epoch
// in m, so that a daemon that has restarted since knows that it cannot recognise a retry.
func (c *Client) tryChange(ctx context.Context, m *frame.Message, data []byte) (reply, error) {
	l, err := c.daemon.link(ctx)
	if err != nil {
		return reply{}, err
	}
	answer, err := l.write(ctx, m, data)
	if isTransport(err) {
		m.Once.Epoch = cmp.Or(m.Once.Epoch, l.epoch)
	}
	return answer, err
}

// write sends a change, with its data if it is a put, and waits for the answer.
func (l *link) write(ctx context.Context, m *frame.Message, data []byte) (reply, error) {
	var payload []byte
	if m.Flags&frame.Eager != 0 {
		payload = data
	}
	x, err := l.start(ctx, m, payload, nil)
	if err != nil {
		return reply{}, err
	}
	// A server that has no room for an eager put's data asks for it again.
	u := upload{x: x}
	if u.awaitCredit(ctx) == 0 {
		return x.finish(ctx, nil)
	}
	if sent := u.send(ctx, data); sent {
		u.commit()
	}
	return x.finish(ctx, nil)
}
