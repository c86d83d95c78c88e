package server

import (
	"encoding/json"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/internal/buffer"
	"github.com/blockd/blockd/net/internal/frame"
)

func (c *call) beginStat() (finished bool, err error) {
	if !c.session.local {
		return false, nil
	}
	return true, c.stat()
}

func (c *call) stat() error {
	info, err := c.session.store.Stat(c.ctx, c.request.ID, c.readOptions()...)
	c.reply(&frame.Message{Type: frame.Info, Info: info})
	return err
}

func (c *call) list() error {
	// A page is on the heap, so it is counted as far more than its size.
	if err := c.reserveCopy(copySize); err != nil {
		return err
	}
	page := buffer.Get(frame.MaxFields)
	defer page.Free()
	done := frame.Message{Type: frame.Done, Body: page.Bytes[:0]}
	for info, err := range listVisible(c.ctx, c.session.store, c.rights, c.request.ID, c.request.Text) {
		if err != nil {
			return err
		}
		var fits bool
		done.Body, fits = frame.AppendEntry(done.Body, info)
		if !fits {
			done.Flags = frame.More
			break
		}
	}
	c.reply(&done)
	return nil
}

func (c *call) stats() error { return c.document(c.session.handler.figures) }

func (c *call) extension() error { return c.document(c.callExtension) }

// document answers as if with a block of JSON, which has no bound on its size.
func (c *call) document(produce func() (json.RawMessage, error)) error {
	body, err := produce()
	if err != nil {
		return err
	}
	size := int64(len(body))
	if err := c.reserveCopy(min(size, copySize)); err != nil {
		return err
	}
	c.reply(&frame.Message{Type: frame.Info, Info: blockd.Info{Size: size}, Length: size})
	c.part.data = body
	return nil
}
