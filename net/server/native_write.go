package server

import (
	"fmt"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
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
	c.place, c.upload = &s.uploads, newNativeUpload(c)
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
			o.Result = &stored
		}
		switch {
		case c.request.Flags&frame.Ask != 0:
			err = fmt.Errorf("put %q: %w: the connection broke before the commit was confirmed", c.request.ID, blockd.ErrUnavailable)
		case c.eager != nil:
			touched, err = true, c.session.store.Put(c.ctx, c.request.ID, c.eager.Bytes, options)
		default:
			touched, err = c.receivePut(options)
		}
		return outcome{version: stored.Version, replaced: stored.Replaced}, touched, err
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
	return c.once(func() (outcome, bool, error) { return outcome{}, true, c.session.store.Delete(c.ctx, c.request.ID) })
}

func (c *call) deletePrefix() error {
	return c.once(func() (outcome, bool, error) {
		n, err := c.session.store.DeletePrefix(c.ctx, c.request.ID)
		return outcome{count: int64(n)}, true, err
	})
}

func (c *call) sync() error {
	c.reply(&frame.Message{Type: frame.Done})
	return c.session.store.Sync(c.ctx)
}
