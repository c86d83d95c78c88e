package client

import (
	"context"
	"errors"
	"io"
	"math"
	"sync/atomic"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/net/internal/buffer"
	"github.com/blockd/blockd/net/internal/frame"
)

const (
	// windowSize is how much comes with Get, and how far small reads look ahead.
	windowSize = 256 << 10
	// WriteTo keeps this many pieces of this size under way.
	pipeDepth = 3
	pieceSize = 1 << 20
)

// Get opens a block, which can be read until it is closed or ctx ends.
func (c *Client) Get(ctx context.Context, id string, options ...blockd.ReadOption) (*blockd.Block, error) {
	s := c.newSource(ctx, id, options)
	s.window.limit, s.window.takesFile = c.window, true
	if err := s.open(math.MaxInt64, frame.Partial); err != nil {
		return nil, err
	}
	if m := s.reading.mapping; m != nil {
		return (*blockd.Block)(backend.NewBlock(&mappedSource{client: c, ctx: ctx, mapping: m}, s.reading.info)), nil
	}
	return s.block(), nil
}

// A source is the [backend.Source] behind a client's Block.
type source struct {
	reading reading
	ctx     context.Context
	handle  handle
	stop    func() bool // ends the watch on ctx, if there is one
	closed  atomic.Bool

	mu     lockorder.Mutex
	window landing
}

func (c *Client) newSource(ctx context.Context, id string, options []blockd.ReadOption) *source {
	s := &source{reading: c.newReading(id, options), ctx: ctx}
	s.reading.handle = &s.handle
	s.handle.mu.SetRank(lockorder.ClientHandle)
	s.mu.SetRank(lockorder.ClientWindow)
	return s
}

// open fills the window, whose offset and limit the caller has set.
func (s *source) open(length int64, flags frame.Flags) error {
	if err := s.reading.open(s.ctx, &s.window, length, flags); err != nil {
		s.Close()
		return err
	}
	if s.reading.mapping == nil && int64(s.window.filled) < s.reading.info.Size {
		s.stop = context.AfterFunc(s.ctx, s.handle.close)
	}
	return nil
}

func (s *source) block() *blockd.Block { return (*blockd.Block)(backend.NewBlock(s, s.reading.info)) }

func (s *source) usable() error {
	if s.closed.Load() {
		return blockd.ErrClosed
	}
	return s.reading.client.admit(s.ctx)
}

// windowed returns what the window holds of n bytes from off. It needs s.mu.
func (s *source) windowed(off, n int64) []byte {
	w := &s.window
	if off < w.off || off >= w.off+int64(w.filled) {
		return nil
	}
	return w.bytes[off-w.off : min(off-w.off+n, int64(w.filled))]
}

func (s *source) ReadRange(p []byte, off int64) error {
	n, err := s.readWindow(p, off)
	if err != nil || n == len(p) {
		return err
	}
	return s.reading.read(s.ctx, p[n:], off+int64(n))
}

// readWindow fills the start of p from the window. If the rest is short, it moves the
// window there and fills that too.
func (s *source) readWindow(p []byte, off int64) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.usable(); err != nil {
		return 0, err
	}
	n = copy(p, s.windowed(off, int64(len(p))))
	p, off = p[n:], off+int64(n)
	w, size := &s.window, s.reading.client.window
	if off != w.off+int64(w.filled) { // only reads in order look far ahead
		size = min(size, frame.ChunkSize)
	}
	if len(p) == 0 || int64(len(p)) >= size {
		return n, nil
	}
	w.buf.Free()
	buf := buffer.Get(int(min(size, s.reading.info.Size-off)))
	*w = landing{buf: buf, bytes: buf.Bytes, off: off}
	if err := s.reading.read(s.ctx, w.bytes, off); err != nil {
		return n, err
	}
	w.filled = len(w.bytes)
	return n + copy(p, w.bytes), nil
}

func (s *source) WriteRange(w io.Writer, off, n int64) (written int64, err error) {
	written, err = s.writeWindow(w, off, n)
	if err != nil {
		return written, err
	}
	var pipe [pipeDepth]piece
	defer func() {
		for i := range pipe {
			if p := &pipe[i]; p.x != nil {
				p.x.cancel()
			}
			pipe[i].to.buf.Free()
		}
	}()
	asked := written
	ask := func(p *piece) {
		size := min(n-asked, pieceSize-(off+asked)%frame.ChunkSize)
		if size <= 0 {
			return
		}
		p.to.buf.Free()
		buf := buffer.Get(int(size))
		*p = piece{to: landing{buf: buf, bytes: buf.Bytes, off: off + asked, limit: allocated}}
		s.reading.start(s.ctx, p)
		asked += size
	}
	for i := range pipe {
		ask(&pipe[i])
	}
	for i := 0; written < n; i++ {
		p := &pipe[i%pipeDepth]
		readErr := s.reading.finish(s.ctx, p)
		if err := errors.Join(readErr, s.usable()); err != nil {
			return written, err
		}
		k, err := w.Write(p.to.bytes)
		written += int64(k)
		if err != nil {
			return written, err
		}
		ask(p)
	}
	return written, nil
}

// writeWindow takes the window away while w has it, so that a slow w holds no lock.
func (s *source) writeWindow(w io.Writer, off, n int64) (int64, error) {
	s.mu.Lock()
	window, part := s.window, s.windowed(off, n)
	if err := s.usable(); err != nil || len(part) == 0 {
		s.mu.Unlock()
		return 0, err
	}
	if int64(window.filled) == s.reading.info.Size { // it is all that there is of this version
		window = landing{buf: buffer.Get(len(part))}
		part = window.buf.Bytes[:copy(window.buf.Bytes, part)]
	} else {
		s.window = landing{}
	}
	s.mu.Unlock()
	defer window.buf.Free()
	k, err := w.Write(part)
	return int64(k), err
}

func (s *source) Close() error {
	if s.closed.Swap(true) {
		return nil
	}
	s.handle.close()
	if s.stop != nil {
		s.stop()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.window.buf.Free()
	s.window = landing{}
	return nil
}
