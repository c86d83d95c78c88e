package mmapdisk

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime/debug"
	"syscall"

	"github.com/blockd/blockd/internal/watched"
)

// sendfileFrom is the size from which sendfile beats a copy.
const sendfileFrom = 64 << 10

type socket interface {
	net.Conn
	syscall.Conn
}

// WriteTo writes n bytes from offset off to w, verifying each chunk before any
// of it is written. A plain block of 64 KiB or more goes to a socket by
// sendfile. Other writers get a copy, because they might hand mapped bytes to a
// goroutine in which a fault is fatal.
func (r *Record) WriteTo(ctx context.Context, w io.Writer, off, n int64) (written int64, err error) {
	if err := r.checkRange(off, n); err != nil {
		return 0, err
	}
	if conn, ok := w.(socket); ok && r.plain && r.size >= sendfileFrom {
		written, err = r.send(ctx, conn, off, n, 0)
		if written > 0 || !cannotSend(err) {
			return written, err
		}
	}
	buf := getChunkBuffer()
	defer buf.release()
	for written < n {
		at := off + written
		part := buf[:min(n-written, ChunkSize-at%ChunkSize)]
		if err := r.readAt(ctx, part, at, off+n); err != nil {
			return written, err
		}
		if len(part) < ChunkSize && n > ChunkSize { // w may take long, and the read has moved on
			r.forgetLast()
		}
		k, err := w.Write(part)
		written += int64(k)
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// cannotSend reports whether a failure leaves copying from the mapping open.
func cannotSend(err error) bool {
	return errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) || outOfDescriptors(err)
}

// readyToSend fetches and verifies the bytes from off to end. It takes nothing to be in
// the page cache, because sendfile would read far ahead of a page that it finds missing.
func (r *Record) readyToSend(ctx context.Context, off, end, until int64) (err error) {
	if err := r.checkRange(off, end-off); err != nil {
		return err
	}
	defer r.catchFault(ctx, &err, debug.SetPanicOnFault(true))
	if r.mem != nil {
		if err := r.fetchChunks(ctx, off, end, until); err != nil {
			return err
		}
	}
	return r.verify(ctx, off, end-off)
}

// send uses the file only while the socket takes bytes, so a stalled peer holds
// no descriptor and no thread. The first verified bytes need no checking.
func (r *Record) send(ctx context.Context, conn socket, off, n, verified int64) (sent int64, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	waitErr := raw.Write(func(fd uintptr) (done bool) {
		for sent < n {
			if sent == verified {
				verified = windowEnd(off+sent, off+n) - off
				err = r.readyToSend(ctx, off+sent, off+verified, off+n)
				if err != nil {
					return true
				}
			}
			err = r.s.ledger.files.forReading(ctx, r.s, func(f *watched.File) error {
				k, err := f.Send(ctx, fd, r.data+off+sent, int(verified-sent))
				sent += int64(k)
				if k == 0 && err == nil {
					return io.EOF
				}
				return err
			})
			if errors.Is(err, syscall.EAGAIN) {
				return false
			}
			if err != nil && !errors.Is(err, syscall.EINTR) {
				return true
			}
		}
		err = nil
		return true
	})
	if waitErr != nil {
		return sent, waitErr
	}
	if errno, bare := err.(syscall.Errno); bare { //nolint:errorlint // a wrapped one already names its call
		return sent, os.NewSyscallError("sendfile", errno)
	}
	return sent, r.explain(ctx, err)
}
