package client

import (
	"context"

	"github.com/blockd/blockd/internal/verdict"
	"github.com/blockd/blockd/net/internal/frame"
)

// Sync returns when all that the daemon has acknowledged, but for MemoryOnly
// blocks, would survive a power cut.
//
// If one of this client's writes since its last Sync has been lost, as when the daemon
// was killed before it had saved it, Sync saves the rest and fails, once.
func (c *Client) Sync(ctx context.Context) error {
	err := c.writes.Sync(ctx, c, func(window verdict.Span) (doubt verdict.Span, err error) {
		answer, err := c.ask(ctx, &frame.Message{Type: frame.Sync, HasSpan: true, Span: window})
		return answer.receipt.Span, err
	})
	return nameCall(frame.Sync, "", err)
}

// remember keeps an acknowledged write for the next Sync. A node's Syncs of another only save.
func (c *Client) remember(write *frame.Message, answer reply) {
	switch {
	case c.peer != nil:
	case write.Type == frame.Put:
		c.writes.Put(write.ID, write.PutOptions(), answer.receipt)
	case write.Type == frame.Delete:
		c.writes.Delete(write.ID, answer.receipt)
	default:
		c.writes.DeletePrefix(write.ID, answer.receipt)
	}
}
