package spark

import (
	"context"
	"crypto/cipher"
	"io"
	"syscall"
	"time"

	"github.com/blockd/blockd/internal/lend"
	"github.com/blockd/blockd/internal/scratch"
	"github.com/blockd/blockd/net/internal/outlet"
)

const (
	// sendfileFrom is the size from which sendfile beats a copy that shares its
	// write with other blocks.
	sendfileFrom = 32 << 10
	// heapBufferSize is the buffer that a connection has on the heap. It serves for
	// all but blocks, and for those too when the budget's buffers are taken.
	heapBufferSize = 4 << 10
	// maxDelay is how long a slow disk can make a reply wait for company.
	maxDelay = 10 * time.Millisecond
)

// A span is an open block: part of an executor's file, or of one of the plugin's outputs.
type span interface {
	Size() int64
	Read(ctx context.Context, p []byte, off int64) error
	// Send writes all from offset off on, and returns how much that was before any error.
	Send(ctx context.Context, to lend.Socket, off int64) (int64, error)
	Close()
}

// An output gathers a connection's replies, and encrypts and sends them.
type output struct {
	link   io.Writer    // the socket, or TLS over it
	direct *outlet.Conn // nil unless a file's bytes may go out as they are
	cipher cipher.Stream
	memory *memory

	buffer  scratch.Buffer
	pending []byte    // what is yet to be sent; the start of buffer
	since   time.Time // when the first request whose reply is pending began
	err     error     // after one, nothing more is sent
	header  [64]byte
	socket  watchedSocket
}

// A watchedSocket notes whether its descriptor was asked for, which only sendfile needs.
type watchedSocket struct {
	lend.Socket
	lent bool
}

func (s *watchedSocket) SyscallConn() (syscall.RawConn, error) {
	s.lent = true
	return s.Socket.SyscallConn()
}

// headerRoom returns room in which to build the next argument of put.
func (o *output) headerRoom() []byte { return o.header[:0] }

// room returns the free part of the buffer, which is not empty.
func (o *output) room() ([]byte, error) {
	if o.pending == nil {
		o.pending = o.buffer.Bytes()[:0]
	}
	if len(o.pending) == cap(o.pending) {
		if err := o.flush(); err != nil {
			return nil, err
		}
	}
	return o.pending[len(o.pending):cap(o.pending)], nil
}

func (o *output) put(p []byte) error {
	for len(p) > 0 {
		room, err := o.room()
		if err != nil {
			return err
		}
		n := copy(room, p)
		o.pending, p = o.pending[:len(o.pending)+n], p[n:]
	}
	return nil
}

func (o *output) Write(p []byte) (int, error) {
	if err := o.put(p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// block sends a block after the header that was put, and reports whether it
// went by sendfile.
func (o *output) block(ctx context.Context, span span) (bySendfile bool, err error) {
	if o.direct != nil && span.Size() >= sendfileFrom {
		o.socket.lent = false
		o.err = o.sendDirect(ctx, span)
		return o.socket.lent, o.err
	}
	if span.Size() > int64(cap(o.pending)-len(o.pending)) {
		if grown := o.buffer.Borrow(o.memory.lendBuffer); grown {
			o.pending = append(o.buffer.Bytes()[:0], o.pending...)
		}
	}
	for off := int64(0); off < span.Size(); {
		room, err := o.room()
		if err != nil {
			return false, err
		}
		room = room[:min(int64(len(room)), span.Size()-off)]
		if err := span.Read(ctx, room, off); err != nil {
			return false, err
		}
		o.pending = o.pending[:len(o.pending)+len(room)]
		off += int64(len(room))
	}
	return false, nil
}

// sendDirect puts what is pending in the same packet as the start of the block.
// While the socket is full it holds no thread and no place at the disk.
func (o *output) sendDirect(ctx context.Context, span span) error {
	if o.err != nil {
		return o.err
	}
	head := o.pending
	o.pending, o.since = o.pending[:0], time.Time{}
	var off int64
	_, err := o.direct.SendFile(head, func(to lend.Socket) (int64, error) {
		o.socket.Socket = to
		n, err := span.Send(ctx, &o.socket, off)
		off += n
		return n, err
	})
	return err
}

func (o *output) flush() error {
	if len(o.pending) > 0 && o.err == nil {
		if o.cipher != nil {
			o.cipher.XORKeyStream(o.pending, o.pending)
		}
		_, o.err = o.link.Write(o.pending)
	}
	o.pending, o.since = o.pending[:0], time.Time{}
	return o.err
}

// flushStale sends the replies that have waited for maxDelay. It is called as each
// request begins.
func (o *output) flushStale(now time.Time) (err error) {
	if len(o.pending) > 0 && !o.since.IsZero() && now.Sub(o.since) > maxDelay {
		err = o.flush()
	}
	if len(o.pending) == 0 || o.since.IsZero() {
		o.since = now
	}
	return err
}

// release gives back the borrowed buffer. Nothing may be pending.
func (o *output) release() {
	o.buffer.Free()
	o.pending = nil
}
