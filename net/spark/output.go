package spark

import (
	"context"
	"crypto/cipher"
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/blockd/blockd/internal/sockopt"
	"github.com/blockd/blockd/net/spark/internal/localdirs"
)

const (
	// sendfileFrom is the size from which sendfile beats a copy that shares its
	// write with other blocks.
	sendfileFrom = 32 << 10
	// ownSize is the buffer that a connection has on the heap. It serves for
	// all but blocks, and for those too when the budget's buffers are taken.
	ownSize = 4 << 10
	// maxDelay is how long a slow disk can make a reply wait for company.
	maxDelay = 10 * time.Millisecond
)

// An output gathers a connection's replies, and encrypts and sends them.
type output struct {
	link   net.Conn
	raw    syscall.RawConn // nil unless a file's bytes may go out as they are
	cipher cipher.Stream
	memory *memory
	stall  time.Duration

	pending  []byte // what is yet to be sent; the start of own or of borrowed
	since    time.Time
	borrowed *lease
	err      error // after one, nothing more is sent
	own      [ownSize]byte
	header   [64]byte
}

// scratch returns room in which to build the next argument of put.
func (o *output) scratch() []byte { return o.header[:0] }

// room returns the free part of the buffer, which is not empty.
func (o *output) room() ([]byte, error) {
	if o.pending == nil {
		o.pending = o.own[:0]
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
func (o *output) block(ctx context.Context, span localdirs.Span) (direct bool, err error) {
	if o.raw != nil && span.Size >= sendfileFrom {
		o.err = o.sendfile(ctx, span)
		return true, o.err
	}
	if o.borrowed == nil && span.Size > int64(cap(o.pending)-len(o.pending)) {
		if o.borrowed = o.memory.borrow(); o.borrowed != nil {
			o.pending = append(o.borrowed.Bytes()[:0], o.pending...)
		}
	}
	for off := int64(0); off < span.Size; {
		room, err := o.room()
		if err != nil {
			return false, err
		}
		room = room[:min(int64(len(room)), span.Size-off)]
		if err := span.Read(ctx, room, off); err != nil {
			return false, err
		}
		o.pending, off = o.pending[:len(o.pending)+len(room)], off+int64(len(room))
	}
	return false, nil
}

// sendfile puts what is pending in the same packet as the start of the block.
// While the socket is full it holds no thread and no place at the disk.
func (o *output) sendfile(ctx context.Context, span localdirs.Span) (err error) {
	if o.err != nil {
		return o.err
	}
	head, off := o.pending, int64(0)
	o.pending, o.since = o.pending[:0], time.Time{}
	if err := o.extendDeadline(); err != nil {
		return err
	}
	waitErr := o.raw.Write(func(socket uintptr) (done bool) {
		for off < span.Size {
			if len(head) > 0 {
				var n int
				n, err = syscall.SendmsgN(int(socket), head, nil, nil, sockopt.MsgMore)
				head, err = head[max(n, 0):], os.NewSyscallError("sendmsg", err)
			} else {
				var n int64
				n, err = span.Send(ctx, socket, off)
				off += n
			}
			if errors.Is(err, syscall.EAGAIN) {
				err = o.extendDeadline() // we are called again only if bytes were taken
				return err != nil
			} else if err != nil && !errors.Is(err, syscall.EINTR) {
				return true
			}
		}
		err = nil
		return true
	})
	return errors.Join(waitErr, err)
}

func (o *output) extendDeadline() error { return o.link.SetWriteDeadline(time.Now().Add(o.stall)) }

func (o *output) flush() error {
	if len(o.pending) > 0 && o.err == nil {
		if o.cipher != nil {
			o.cipher.XORKeyStream(o.pending, o.pending)
		}
		if o.err = o.extendDeadline(); o.err == nil {
			_, o.err = o.link.Write(o.pending)
		}
	}
	o.pending, o.since = o.pending[:0], time.Time{}
	return o.err
}

// flushStale is called as each request begins.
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
	if o.borrowed != nil {
		o.memory.giveBack(o.borrowed)
		o.borrowed, o.pending = nil, nil
	}
}
