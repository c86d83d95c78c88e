// Package forgotten reports handles that the collector takes before they are closed.
//
// [runtime.AddCleanup] takes a lock that the whole process shares, and so does stopping a
// cleanup. That is too dear for a handle that lives for one request. So the cleanup is
// attached, once, to a small token, and a handle borrows a token from a pool while it is
// open. A handle that is forgotten takes its token with it.
package forgotten

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/blockd/blockd/internal/invariants"
)

// A Reporter logs the forgotten handles of one store.
type Reporter struct {
	Log *slog.Logger
	// Open ends when the store closes. Its logger may be gone then, so nothing more is logged.
	Open context.Context
}

// A Watch is a field of the handle that it watches. The zero value watches nothing.
type Watch struct{ token atomic.Pointer[token] }

// A token is reachable only from the pool, or from one Watch.
type token struct{ note *note }

// A note says what to do if its token is collected. In the pool it is blank.
type note struct {
	reporter Reporter
	message  string
	subject  slog.Attr
	inner    io.Closer
	opened   []uintptr // only in checked builds
}

var tokens = sync.Pool{New: func() any {
	t := &token{new(note)}
	runtime.AddCleanup(t, (*note).collected, t.note)
	return t
}}

// Start has a warning logged if w is collected before Stop. The message must be a constant.
// Checked builds add the caller's stack.
//
// Inner, unless nil, is closed then too. It must not refer to the handle, which would never
// be collected, and the handle's methods need a [runtime.KeepAlive] after they have used it.
func (w *Watch) Start(to Reporter, message string, subject slog.Attr, inner io.Closer) {
	if inner == nil && to.Log.Handler() == slog.DiscardHandler {
		return
	}
	t := tokens.Get().(*token)
	*t.note = note{reporter: to, message: message, subject: subject, inner: inner}
	if invariants.Enabled {
		stack := make([]uintptr, 16)
		t.note.opened = stack[:runtime.Callers(2, stack)]
	}
	w.token.Store(t)
}

// Stop ends the watch. It may be called more than once, and concurrently.
func (w *Watch) Stop() {
	if t := w.token.Swap(nil); t != nil {
		*t.note = note{}
		tokens.Put(t)
	}
}

func (n *note) collected() {
	if n.message != "" {
		go n.report() // Closing may wait for a disk, and other cleanups should not.
	}
}

func (n *note) report() {
	attrs := []slog.Attr{n.subject}
	if n.opened != nil {
		attrs = append(attrs, slog.String("opened", describe(n.opened)))
	}
	if n.inner != nil {
		_ = n.inner.Close() // Nobody is left to act on a failure.
	}
	if open := n.reporter.Open; open.Err() == nil {
		n.reporter.Log.LogAttrs(open, slog.LevelWarn, n.message, attrs...)
	}
}

func describe(stack []uintptr) string {
	var lines []string
	for frames, more := runtime.CallersFrames(stack), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		lines = append(lines, fmt.Sprintf("%s (%s:%d)", frame.Function, frame.File, frame.Line))
	}
	return strings.Join(lines, "\n")
}
