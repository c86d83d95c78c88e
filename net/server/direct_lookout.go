package server

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"
)

// A lookout is the context of a request that is served directly. Like net/http's, it ends
// with the request, or when the peer hangs up. Noticing that takes a goroutine that reads
// the connection, so it starts one only once Done has been called: that is, for the few
// requests that wait for something. Until then, one request leaves it to the next.
type lookout struct {
	context.Context
	cancel context.CancelFunc
	conn   *conn

	mu      sync.Mutex
	wanted  bool          // Done has been called
	allowed bool          // all of the request has been read
	ended   chan struct{} // nil unless the goroutine has been started
}

func (l *lookout) Done() <-chan struct{} {
	l.raise(&l.wanted)
	return l.Context.Done()
}

// allow gives the lookout the reading of the connection, until endRequest.
func (l *lookout) allow() { l.raise(&l.allowed) }

func (l *lookout) raise(flag *bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	*flag = true
	if l.wanted && l.allowed && l.ended == nil {
		_ = l.conn.SetReadDeadline(time.Time{}) // if it fails, so does the read
		l.ended = make(chan struct{})
		go l.watch(l.ended)
	}
}

func (l *lookout) watch(ended chan<- struct{}) {
	defer close(ended)
	next := make([]byte, 1)
	n, err := l.conn.receive(next)
	l.conn.unread = append(l.conn.unread, next[:n]...)
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		l.cancel()
	}
}

// endRequest reports whether the context has ended with the request.
func (l *lookout) endRequest() (spent bool) {
	l.mu.Lock()
	spent, ended := l.wanted, l.ended
	l.allowed = false
	l.mu.Unlock()
	if ended != nil {
		_ = l.conn.SetReadDeadline(time.Unix(1, 0)) // if it fails, so has the read
		<-ended
	}
	if spent {
		l.cancel()
	}
	return spent
}
