package client

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"math"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/net/internal/frame"
)

// ask makes a request that changes nothing and has one frame for its answer.
func (c *Client) ask(ctx context.Context, m *frame.Message) (reply, error) {
	retry := retrier{client: c}
	for {
		answer, err := c.daemon.roundTrip(ctx, m)
		again, err := retry.wait(ctx, err)
		if !again {
			return answer, nameCall(m.Type, m.ID, err)
		}
	}
}

// Stat describes a block without reading it.
func (c *Client) Stat(ctx context.Context, id string, options ...blockd.ReadOption) (blockd.Info, error) {
	if err := backend.CheckID(ctx, id); err != nil {
		return blockd.Info{}, err
	}
	answer, err := c.ask(ctx, &frame.Message{Type: frame.Stat, ID: id, Flags: frame.Stale.If(backend.Apply(options).Stale)})
	if err != nil {
		return blockd.Info{}, err
	}
	answer.info.ID = id
	return answer.info, nil
}

// List yields the blocks whose ids start with prefix, in id order, fetching
// them a page at a time. An error ends the sequence.
func (c *Client) List(ctx context.Context, prefix string, options ...blockd.ReadOption) iter.Seq2[blockd.Info, error] {
	// No id is this long, so clipping the prefix or the id to start after changes nothing.
	clip := func(s string) string { return s[:min(len(s), 2*blockd.MaxIDLength)] }
	return func(yield func(blockd.Info, error) bool) {
		m := frame.Message{Type: frame.List, ID: clip(prefix), Text: clip(backend.Apply(options).After)}
		for more := true; more; {
			page, err := c.ask(ctx, &m)
			if err != nil {
				yield(blockd.Info{}, err)
				return
			}
			for info, err := range frame.Entries(page.body) {
				if err != nil {
					yield(info, nameCall(m.Type, prefix, err))
					return
				}
				if !yield(info, nil) {
					return
				}
				m.Text = info.ID
			}
			more = page.flags&frame.More != 0
		}
	}
}

// Stats returns the figures of the daemon's store.
func (c *Client) Stats(ctx context.Context) (stats blockd.Stats, err error) {
	body, err := c.document(ctx, &frame.Message{Type: frame.Stats})
	if err != nil {
		return stats, err
	}
	err = json.Unmarshal(body, &stats)
	return stats, nameCall(frame.Stats, "", err)
}

// Call makes a request of a service that shares the daemon's port, such as GET
// /v1/spark/apps, and returns the JSON of the reply. The path is not escaped.
func (c *Client) Call(ctx context.Context, method, path string) (json.RawMessage, error) {
	if len(method)+len(path) > frame.MaxPage {
		return nil, fmt.Errorf("call: %w: the path has %d bytes", blockd.ErrInvalidOption, len(path))
	}
	return c.document(ctx, &frame.Message{Type: frame.Call, ID: path, Text: method})
}

// document is ask for an answer of any length.
func (c *Client) document(ctx context.Context, m *frame.Message) (json.RawMessage, error) {
	retry := retrier{client: c}
	for {
		to := landing{limit: math.MaxInt32}
		x, err := c.daemon.start(ctx, m, &to)
		if err == nil {
			_, err = x.finish(ctx, &to)
		}
		again, err := retry.wait(ctx, err)
		if !again {
			return to.bytes, nameCall(m.Type, m.ID, err) // the buffer goes to the caller for good
		}
	}
}
