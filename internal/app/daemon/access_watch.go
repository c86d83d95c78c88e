package daemon

import (
	"context"
	"crypto/tls"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/net/auth"
)

// reloadEvery is how often the files of Access are looked at.
const reloadEvery = 500 * time.Millisecond

// A watched value comes from files, and follows their changes.
type watched[T auth.Rules | tls.Config] struct {
	what    string
	paths   []string
	load    func() (*T, error)
	seen    []os.FileInfo
	current atomic.Pointer[T]
}

func (w *watched[T]) refresh() (changed bool, err error) {
	now := make([]os.FileInfo, len(w.paths))
	for i, path := range w.paths {
		now[i], _ = os.Stat(path) // load says what is wrong
	}
	if slices.EqualFunc(w.seen, now, func(a, b os.FileInfo) bool {
		return a == nil && b == nil || os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime()) && a.Mode() == b.Mode()
	}) {
		return false, nil
	}
	w.seen = now
	value, err := w.load()
	if err == nil {
		w.current.Store(value)
	}
	return true, err
}

func (w *watched[T]) follow(ctx context.Context, log *slog.Logger) {
	for tick := time.Tick(reloadEvery); w != nil; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if changed, err := w.refresh(); err != nil {
			log.Error("cannot reload; keeping what was there", "what", w.what, "error", err)
		} else if changed {
			log.Info("reloaded", "what", w.what)
		}
	}
}
