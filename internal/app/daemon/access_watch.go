package daemon

import (
	"context"
	"crypto/tls"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/internal/diagnosis"
	"github.com/blockd/blockd/internal/wake"
	"github.com/blockd/blockd/net/auth"
)

// reloadEvery is how often the files of Access are looked at.
const reloadEvery = 500 * time.Millisecond

// A watched value comes from files, and follows their changes.
type watched[T auth.Rules | tls.Config | []byte] struct {
	what    string
	paths   []string
	load    func() (*T, error)
	seen    []os.FileInfo
	current atomic.Pointer[T]
	stale   atomic.Bool // the files could not be loaded when they last changed
}

// refresh loads the value again if any of its files has changed. After an error, the
// last good value stays.
func (w *watched[T]) refresh() (changed bool, err error) {
	now := make([]os.FileInfo, len(w.paths))
	for i, path := range w.paths {
		now[i], _ = os.Stat(path) // load says what is wrong
	}
	if slices.EqualFunc(w.seen, now, unchanged) {
		return false, nil
	}
	w.seen = now
	value, err := w.load()
	w.stale.Store(err != nil)
	if err != nil {
		return true, err
	}
	w.current.Store(value)
	return true, nil
}

// unchanged compares two looks at a file. Either is nil if the file was missing.
func unchanged(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime()) && a.Mode() == b.Mode()
}

// reload is refresh with a log. If asked is set, it reads even files that look the
// same. A nil value has nothing to reload.
func (w *watched[T]) reload(asked bool, log *slog.Logger) {
	if w == nil {
		return
	}
	if asked {
		w.seen = nil
	}
	changed, err := w.refresh()
	switch {
	case err != nil:
		log.Error("cannot reload; keeping what was there", "what", w.what, "error", err)
	case changed:
		log.Info("reloaded", "what", w.what)
	}
}

// problems says so if the value is not what its files say. A nil value has none.
func (w *watched[T]) problems() []diagnosis.Problem {
	if w == nil || !w.stale.Load() {
		return nil
	}
	return []diagnosis.Problem{{
		Severity: diagnosis.Warning,
		What:     "Reloading " + w.what + " has failed, so the daemon keeps what it read before.",
		Remedy:   "The log names the mistake. The daemon notices by itself when the file is mended.",
	}}
}

// follow reloads what has changed, and everything at each signal, until ctx ends. It
// passes the signals on to a bell.
func (g guard) follow(ctx context.Context, signals <-chan os.Signal, passOn wake.Bell, log *slog.Logger) {
	var tick <-chan time.Time
	if g != (guard{}) {
		tick = time.Tick(reloadEvery)
	}
	for {
		var asked bool
		select {
		case <-ctx.Done():
			return
		case <-tick:
		case signal := <-signals:
			asked = true
			passOn.Ring()
			log.Info("reloading", "signal", signal.String(), "users", g.rules != nil, "certificates", g.tls != nil)
		}
		g.rules.reload(asked, log)
		g.tls.reload(asked, log)
		g.sparkSecret.reload(asked, log)
	}
}
