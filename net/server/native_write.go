package server

import (
	"context"
	"fmt"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/verdict"
	"github.com/blockd/blockd/net/internal/buffer"
	"github.com/blockd/blockd/net/internal/frame"
	"github.com/blockd/blockd/net/internal/wire"
)

// beginPut takes the data of a small put along, or else prepares to ask for it.
func (c *call) beginPut() (finished bool, err error) {
	if c.request.Flags&frame.Ask != 0 {
		return false, nil
	}
	if c.request.Flags&frame.Eager != 0 {
		if taken, err := c.takeEagerData(); taken {
			return false, err
		}
	}
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.uploads.take() {
		return true, fmt.Errorf("put %q: too many uploads are in progress: %w", c.request.ID, wire.ErrAgain)
	}
	// An upload ends only if the session goes on reading, so it must not hold one
	// of the places that the session waits for.
	s.giveBack(c.place)
	c.place, c.upload, c.alone = &s.uploads, newNativeUpload(c), false
	return false, nil
}

// takeEagerData reads the data that came with a put, unless too much such data is
// waiting for the store already.
func (c *call) takeEagerData() (taken bool, err error) {
	if !c.session.native.eager.take(c.request.Data.Size, eagerBytes) {
		return false, nil
	}
	c.eager = buffer.Get(c.request.Data.Size)
	return true, damagedInTransit(c.session.in.Payload(c.eager.Bytes, c.request.Data.Offset))
}

func damagedInTransit(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("nothing was stored: %w: %w", err, wire.ErrAgain)
}

func (c *call) freeEager() {
	if c.eager != nil {
		c.session.native.eager.give(len(c.eager.Bytes))
		c.eager.Free()
		c.eager = nil
	}
}

func (c *call) put() error {
	defer c.freeEager()
	return c.once(func() (result outcome, touched bool, err error) {
		var stored backend.PutResult
		options := func(o *backend.PutOptions) {
			*o = c.request.PutOptions()
			o.Caller, o.Result = c.session.writer(), &stored
		}
		switch {
		case c.request.Flags&frame.Ask != 0:
			err = fmt.Errorf("put %q: %w: the connection broke before the commit was confirmed", c.request.ID, blockd.ErrUnavailable)
		case c.eager != nil:
			touched, err = true, c.session.store.Put(c.ctx, c.request.ID, c.eager.Bytes, options)
		default:
			touched, err = c.receivePut(options)
		}
		return outcome{version: stored.Version, replaced: stored.Replaced, receipt: stored.Receipt}, touched, err
	})
}

func (c *call) receivePut(options blockd.PutOption) (committing bool, err error) {
	w, err := c.session.store.Create(c.ctx, c.request.ID, options)
	if err != nil {
		return false, err
	}
	defer w.Close()
	if _, err := w.ReadFrom(c.upload); err != nil {
		return false, err
	}
	if _, err := c.permit(writing, "put", c.request.ID); err != nil { // the rules may have changed since
		return false, err
	}
	return true, w.Commit()
}

func (c *call) delete() error {
	return c.remove(func(ctx context.Context, id string) (int, error) { return 0, c.session.store.Delete(ctx, id) })
}

func (c *call) deletePrefix() error { return c.remove(c.session.store.DeletePrefix) }

func (c *call) remove(remove func(context.Context, string) (int, error)) error {
	return c.once(func() (outcome, bool, error) {
		made := verdict.Call{Caller: c.session.writer()}
		n, err := remove(verdict.For(c.ctx, &made), c.request.ID)
		return outcome{count: int64(n), receipt: made.Receipt}, true, err
	})
}

// writer says whom the session's writes are made for. Those of another node need no
// receipts, because a cluster learns of its losses from the catalogue.
func (s *session) writer() verdict.Caller {
	if s.caller.node {
		return verdict.Program
	}
	return verdict.Native
}

// sync judges the window that the client sends. For a client that sends none, the
// connection's writes stand in.
func (c *call) sync() error {
	if !c.request.HasSpan {
		c.reply(&frame.Message{Type: frame.Done})
		return c.session.window.Sync(c.syncConnection)
	}
	doubt, err := c.judge(c.request.Span)
	c.reply(&frame.Message{Type: frame.Done, HasSpan: true, Span: doubt})
	return err
}

// syncConnection takes a doubt for a loss, as its client cannot look into it.
func (c *call) syncConnection(writes verdict.Span) error {
	doubt, err := c.judge(writes)
	if err == nil && doubt.Overlaps(writes) {
		return fmt.Errorf("sync: %w", verdict.ErrLost)
	}
	return err
}

func (c *call) judge(writes verdict.Span) (doubt verdict.Span, err error) {
	made := verdict.Call{Caller: verdict.Native, Writes: writes}
	err = c.session.store.Sync(verdict.For(c.ctx, &made))
	return made.Doubt, err
}
