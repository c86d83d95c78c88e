package client

import (
	"context"
	"crypto/tls"
	"runtime"

	"github.com/blockd/blockd/internal/sockopt"
	"github.com/blockd/blockd/net/internal/frame"
)

// maxQueued bounds the payloads that wait to be written, and so how long a
// small request can wait behind uploads.
const maxQueued = 1 << 20

// enqueue hands a frame to the writer, unless the link has failed. It needs l.mu.
func (l *link) enqueue(m *frame.Message, payload []byte) {
	if l.err != nil {
		return
	}
	if len(l.out) == 0 {
		l.bell.Ring()
	}
	l.out = append(frame.Append(l.out, m), payload...)
}

// post sends a message that has no answer and no payload.
func (l *link) post(m *frame.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.enqueue(m, nil)
}

// sendAlone is enqueue for a lone caller, who writes for itself if the writer is idle. That
// never waits: the writer gets what the socket has no room for. It drops l.mu meanwhile.
func (l *link) sendAlone(m *frame.Message, payload []byte) {
	if l.writing || l.behind || len(l.out) > 0 {
		l.enqueue(m, payload)
		return
	}
	l.out = append(frame.Append(l.out, m), payload...)
	var behind bool
	l.writeQueued(func(frames []byte) error {
		l.socket.setHasty(true)
		_, err := l.conn.Write(frames)
		behind = l.socket.setHasty(false)
		return err
	})
	if l.behind = behind; behind || len(l.out) > 0 {
		l.bell.Ring()
	}
}

// keepWriting is the link's writer.
func (l *link) keepWriting() {
	for {
		select {
		case <-l.bell:
		case <-l.broken:
			return
		}
		l.mu.Lock()
		if len(l.pending) > 1 && l.queued == 0 { // let the other callers join this write
			l.mu.Unlock()
			runtime.Gosched()
			l.mu.Lock()
		}
		if !l.writing { // else a caller is, and rings when it is done
			l.behind = false
			l.writeQueued(l.writePatiently)
		}
		l.mu.Unlock()
	}
}

func (l *link) writePatiently(frames []byte) error {
	if len(frames) == 0 {
		return l.socket.catchUp()
	}
	if _, secure := l.conn.(*tls.Conn); secure && len(frames) > frame.ChunkSize { // or each record would be a packet
		sockopt.Cork(l.socket.Conn)
		defer sockopt.Uncork(l.socket.Conn)
	}
	_, err := l.conn.Write(frames)
	return err
}

// writeQueued passes all that is queued to write. It needs l.mu, and drops it meanwhile.
func (l *link) writeQueued(write func(frames []byte) error) {
	frames, queued := l.out, l.queued
	l.out, l.queued, l.writing = l.spare[:0], 0, true
	l.mu.Unlock()
	err := write(frames)
	if queued > 0 {
		l.room.Release(queued)
	}
	l.mu.Lock()
	l.spare, l.writing = frames, false
	if err != nil {
		l.breakOff(transportError{err})
	}
}

// reserve waits for the right to enqueue a payload of n bytes, which must then be
// added to l.queued.
func (l *link) reserve(ctx context.Context, n int) error {
	if n == 0 || l.room.TryAcquire(int64(n)) {
		return nil
	}
	if _, ok := ctx.Deadline(); ok {
		return l.room.Acquire(ctx, int64(n))
	}
	for {
		crawls := l.crawls.Load()
		patience, cancel := context.WithTimeout(ctx, l.client.options.StallTimeout)
		err := l.room.Acquire(patience, int64(n))
		cancel()
		if err == nil || ctx.Err() != nil {
			return err
		}
		if l.crawls.Load() == crawls {
			return l.client.stalled()
		}
	}
}

// charge follows reserve. On a link that has failed, nobody else would give the
// room back. It needs l.mu.
func (l *link) charge(n int) {
	if l.err != nil {
		l.room.Release(int64(n))
	} else {
		l.queued += int64(n)
	}
}
