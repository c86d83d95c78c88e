package client

import (
	"context"
	"errors"
	"io"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/net/internal/buffer"
	"github.com/blockd/blockd/net/internal/frame"
	"github.com/blockd/blockd/net/internal/wire"
)

// Create begins a block, which streams to the daemon as it is written and is
// published by Commit. It is discarded if ctx ends first.
func (c *Client) Create(ctx context.Context, id string, options ...blockd.PutOption) (*blockd.Writer, error) {
	if err := backend.CheckID(ctx, id); err != nil {
		return nil, err
	}
	s := &sink{client: c, ctx: ctx, options: backend.Apply(options), buf: buffer.Get(int(c.window))}
	s.put = frame.NewPut(id, s.options)
	if err := s.check(); err != nil {
		return nil, err
	}
	if s.options.Size > c.window {
		if err := s.begin(); err != nil {
			return nil, s.fail(err)
		}
	}
	return (*blockd.Writer)(backend.NewWriter(s)), nil
}

// A sink is the [backend.Sink] behind a client's Writer. A block that never
// outgrows its buffer is sent at Commit, as by Put.
type sink struct {
	client  *Client
	ctx     context.Context
	options backend.PutOptions
	put     frame.Message
	buf     *buffer.Buffer
	held    int // bytes in buf
	err     error

	upload upload      // has an exchange once it has begun
	stop   func() bool // ends the watch on ctx
}

// fail ends the sink if err is not nil, and returns the error that it has ended with, if any.
func (s *sink) fail(err error) error {
	if err == nil || s.err != nil {
		return s.err
	}
	if errors.Is(err, wire.ErrAgain) {
		err = transportError{err}
	}
	s.err = nameCall(frame.Put, s.put.ID, err)
	if s.upload.x != nil {
		s.detach().cancel()
	}
	if s.put.Once != (frame.Once{}) {
		s.client.lanes.give(s.put.Once)
	}
	s.buf.Free()
	return s.err
}

// check ends the sink if its context has ended or its client is closed.
func (s *sink) check() error { return s.fail(s.client.admit(s.ctx)) }

// begin returns when the server has agreed to take the block.
func (s *sink) begin() error {
	s.put.Once = s.client.lanes.take()
	retry := retrier{client: s.client}
	for ; ; s.put.Once.Attempt++ {
		err := s.offer()
		again, err := retry.wait(s.ctx, err)
		if !again {
			return err
		}
	}
}

// offer is one attempt of begin.
func (s *sink) offer() error {
	x, err := s.client.daemon.start(s.ctx, &s.put, nil)
	if err != nil {
		return err
	}
	s.upload.x = x
	l, tag := x.link, x.tag // x is reused once it is finished
	s.stop = context.AfterFunc(s.ctx, func() { l.cancel(tag, s.ctx.Err()) })
	if s.upload.awaitCredit(s.ctx) == 0 {
		return s.refusal()
	}
	return nil
}

// detach takes the exchange from the sink. The caller must finish or cancel it.
func (s *sink) detach() (x *exchange) {
	s.stop()
	x, s.upload.x = s.upload.x, nil
	return x
}

// refusal returns why the exchange has ended before its commit.
func (s *sink) refusal() error {
	if _, err := s.detach().finish(s.ctx, nil); err != nil {
		return err
	}
	return errors.New("the server answered before the block was sent")
}

// flush sends what is held, and then more.
func (s *sink) flush(more []byte) error {
	if s.upload.x == nil {
		if err := s.begin(); err != nil {
			return err
		}
	}
	for _, data := range [...][]byte{s.buf.Bytes[:s.held], more} {
		if sent := s.upload.send(s.ctx, data); !sent {
			return s.refusal()
		}
	}
	s.held = 0
	return nil
}

// room returns the free end of the buffer, or nothing after an error.
func (s *sink) room() []byte {
	if err := s.check(); err != nil {
		return nil
	}
	if s.held == len(s.buf.Bytes) {
		if err := s.flush(nil); err != nil {
			_ = s.fail(err) // the caller finds it in s.err
			return nil
		}
	}
	return s.buf.Bytes[s.held:]
}

func (s *sink) Write(p []byte) (n int, err error) {
	if err := s.check(); err != nil {
		return 0, err
	}
	if len(p) > len(s.buf.Bytes) {
		if err := s.flush(p); err != nil {
			return 0, s.fail(err)
		}
		return len(p), nil
	}
	for n < len(p) && s.err == nil {
		k := copy(s.room(), p[n:])
		n += k
		s.held += k
	}
	return n, s.check()
}

func (s *sink) ReadFrom(r io.Reader) (n int64, err error) {
	for room := s.room(); room != nil; room = s.room() {
		k, err := r.Read(room)
		n += int64(k)
		s.held += k
		if err == io.EOF {
			break
		}
		if err != nil {
			return n, s.fail(err)
		}
	}
	return n, s.err
}

func (s *sink) Commit() error {
	if err := s.check(); err != nil {
		return err
	}
	defer s.Close()
	if s.upload.x == nil {
		return s.client.put(s.ctx, s.put.ID, s.buf.Bytes[:s.held], s.options)
	}
	if err := s.flush(nil); err != nil {
		return s.fail(err)
	}
	s.upload.commit()
	epoch := s.upload.x.link.epoch
	answer, err := s.detach().finish(s.ctx, nil)
	if isTransport(err) && s.client.options.Retries > 0 { // the data is gone, but the server may have all of it
		s.put.Flags |= frame.Ask
		s.put.Once.Attempt++
		s.put.Once.Epoch = epoch
		answer, err = s.client.change(s.ctx, &s.put, nil)
		return answer.report(s.options.Result, err)
	}
	if err == nil {
		s.client.remember(&s.put, answer)
	}
	return s.fail(answer.report(s.options.Result, err))
}

func (s *sink) Close() error {
	_ = s.fail(blockd.ErrClosed)
	return nil
}
