package server

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/net/internal/buffer"
	"github.com/blockd/blockd/net/internal/frame"
	"github.com/blockd/blockd/net/internal/wire"
)

// beginPut takes the data of a small put along, or else prepares to ask for it.
func (c *call) beginPut() (finished bool, err error) {
	if c.Flags&frame.Ask != 0 {
		return false, nil
	}
	if size := c.Data.Size; c.Flags&frame.Eager != 0 && c.native.eager.take(size, eagerBytes) {
		c.eager = buffer.Get(size)
		return false, damagedInTransit(c.in.Payload(c.eager.Bytes, c.Data.Offset))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.uploads.take() {
		return true, fmt.Errorf("put %q: too many uploads are in progress: %w", c.ID, wire.ErrAgain)
	}
	// It must not keep the session from reading, which is how it will end.
	c.giveBack(c.place)
	c.place, c.upload = &c.uploads, &inflow{call: c, changed: make(chan struct{}, 1)}
	return false, nil
}

func damagedInTransit(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("nothing was stored: %w: %w", err, wire.ErrAgain)
}

func (c *call) freeEager() {
	if c.eager != nil {
		c.native.eager.give(len(c.eager.Bytes))
		c.eager.Free()
		c.eager = nil
	}
}

func (c *call) put() error {
	defer c.freeEager()
	return c.once(func() (result outcome, touched bool, err error) {
		var stored backend.PutResult
		options := func(o *backend.PutOptions) {
			*o = c.PutOptions()
			o.Result = &stored
		}
		switch {
		case c.Flags&frame.Ask != 0:
			err = fmt.Errorf("put %q: %w: the connection broke before the commit was confirmed", c.ID, blockd.ErrUnavailable)
		case c.eager != nil:
			touched, err = true, c.store.Put(c.ctx, c.ID, c.eager.Bytes, options)
		default:
			touched, err = c.receivePut(options)
		}
		return outcome{version: stored.Version, replaced: stored.Replaced}, touched, err
	})
}

func (c *call) receivePut(options blockd.PutOption) (committing bool, err error) {
	w, err := c.store.Create(c.ctx, c.ID, options)
	if err != nil {
		return false, err
	}
	defer w.Close()
	if _, err := w.ReadFrom(c.upload); err != nil {
		return false, err
	}
	if _, err := c.permit(&c.caller, writing, "put", c.ID); err != nil { // the rules may have changed since
		return false, err
	}
	return true, w.Commit()
}

func (c *call) delete() error {
	return c.once(func() (outcome, bool, error) { return outcome{}, true, c.store.Delete(c.ctx, c.ID) })
}

func (c *call) deletePrefix() error {
	return c.once(func() (outcome, bool, error) {
		n, err := c.store.DeletePrefix(c.ctx, c.ID)
		return outcome{count: int64(n)}, true, err
	})
}

// An inflow is the data of a put, as the store reads it. Each Read asks the client
// for as many bytes as the store has room for, and the session's goroutine puts
// them there. So that goroutine never waits for the store, and nothing is buffered.
type inflow struct {
	call    *call // for Read only
	changed chan struct{}

	mu       sync.Mutex // held while bytes land in room
	room     []byte
	received int64
	err      error // io.EOF after Commit
}

func (f *inflow) Read(p []byte) (n int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err != nil || len(p) == 0 {
		return 0, f.err
	}
	f.room = p
	f.call.reply(&frame.Message{Type: frame.Want, Length: int64(len(p))})
	f.mu.Unlock()
	err = f.call.send()
	f.mu.Lock()
	for err == nil && f.err == nil && len(f.room) > 0 {
		f.mu.Unlock()
		select {
		case <-f.changed:
		case <-f.call.ctx.Done():
			err = f.call.ctx.Err()
		}
		f.mu.Lock()
	}
	n, f.room, f.err = len(p)-len(f.room), nil, cmp.Or(err, f.err)
	return n, f.err
}

// feed passes Data or Commit to its upload. Without one, the put has been
// refused or cancelled, and the message was already on its way.
func (s *session) feed(m *frame.Message) error {
	var f *inflow
	s.mu.Lock()
	if c := s.running[m.Tag]; c != nil {
		f = c.upload
	}
	s.mu.Unlock()
	if f == nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	switch size := m.Data.Size; {
	case f.err != nil:
	case m.Type == frame.Commit && m.Length == f.received:
		f.err = io.EOF
	case m.Type == frame.Commit:
		f.err = fmt.Errorf("%w: %d bytes came, and the commit is for %d", blockd.ErrInvalidOption, f.received, m.Length)
	case size > len(f.room) || m.Data.Offset != f.received:
		f.err = fmt.Errorf("%w: %d bytes came for offset %d, and %d were wanted at %d",
			blockd.ErrInvalidOption, size, m.Data.Offset, len(f.room), f.received)
	default:
		err := s.in.Payload(f.room[:size], f.received)
		if f.err = damagedInTransit(err); err == nil {
			f.room, f.received = f.room[size:], f.received+int64(size)
		} else if !errors.Is(err, frame.ErrChecksum) {
			return err
		}
	}
	if f.err != nil || len(f.room) == 0 {
		signal(f.changed)
	}
	return nil
}
