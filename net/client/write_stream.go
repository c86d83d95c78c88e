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
	if s.check() != nil || s.options.Size > c.window && s.fail(s.begin()) != nil {
		return nil, s.err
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
	held    int
	err     error

	upload             // once it has begun
	stop   func() bool // watching ctx
}

// fail ends the sink if err is not nil.
func (s *sink) fail(err error) error {
	if err == nil || s.err != nil {
		return s.err
	}
	if errors.Is(err, wire.ErrAgain) {
		err = transportError{err}
	}
	if s.err = nameCall(frame.Put, s.put.ID, err); s.exchange != nil {
		s.detach().cancel()
	}
	if s.put.Once != (frame.Once{}) {
		s.client.lanes.give(s.put.Once)
	}
	s.buf.Free()
	return s.err
}

func (s *sink) check() error { return s.fail(s.client.admit(s.ctx)) }

// begin returns when the server has agreed to take the block.
func (s *sink) begin() (err error) {
	s.put.Once = s.client.lanes.take()
	for again := (retrier{Client: s.client}); ; s.put.Once.Attempt++ {
		if s.exchange, err = s.client.daemon.start(s.ctx, &s.put, nil); err == nil {
			l, tag := s.link, s.tag
			s.stop = context.AfterFunc(s.ctx, func() { l.cancel(tag, s.ctx.Err()) })
			if s.awaitCredit(s.ctx) > 0 {
				return nil
			}
			err = s.refusal()
		}
		if !again.after(s.ctx, &err) {
			return err
		}
	}
}

func (s *sink) detach() (x *exchange) {
	s.stop()
	x, s.exchange = s.exchange, nil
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
	if s.exchange == nil {
		if err := s.begin(); err != nil {
			return err
		}
	}
	if !s.send(s.ctx, s.buf.Bytes[:s.held]) || !s.send(s.ctx, more) {
		return s.refusal()
	}
	s.held = 0
	return nil
}

// room returns the free end of the buffer, or nothing after an error.
func (s *sink) room() []byte {
	if s.check() != nil || s.held == len(s.buf.Bytes) && s.fail(s.flush(nil)) != nil {
		return nil
	}
	return s.buf.Bytes[s.held:]
}

func (s *sink) Write(p []byte) (n int, err error) {
	if s.check() == nil && len(p) > len(s.buf.Bytes) && s.fail(s.flush(p)) == nil {
		return len(p), nil
	}
	for n < len(p) && s.err == nil {
		k := copy(s.room(), p[n:])
		n, s.held = n+k, s.held+k
	}
	return n, s.check()
}

func (s *sink) ReadFrom(r io.Reader) (n int64, err error) {
	for room := s.room(); room != nil; room = s.room() {
		k, err := r.Read(room)
		if n, s.held = n+int64(k), s.held+k; err == io.EOF {
			break
		} else if err != nil {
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
	if s.exchange == nil {
		return s.client.put(s.ctx, s.put.ID, s.buf.Bytes[:s.held], s.options)
	}
	if err := s.flush(nil); err != nil {
		return s.fail(err)
	}
	s.commit()
	epoch := s.link.epoch
	answer, err := s.detach().finish(s.ctx, nil)
	if isTransport(err) && s.client.options.Retries > 0 { // the data is gone, but the server may have all of it
		s.put.Flags |= frame.Ask
		s.put.Once.Attempt, s.put.Once.Epoch = s.put.Once.Attempt+1, epoch
		answer, err = s.client.change(s.ctx, &s.put, nil)
		return answer.report(s.options.Result, err)
	}
	return s.fail(answer.report(s.options.Result, err))
}

func (s *sink) Close() error {
	_ = s.fail(blockd.ErrClosed)
	return nil
}
