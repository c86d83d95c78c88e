package mmapdisk

import (
	"context"

	"github.com/blockd/blockd/internal/wake"
	"github.com/blockd/blockd/internal/watched"
)

// A watchman sets aside the directories that hang, and takes them back when they answer.
// It makes no call on a file itself, so nothing can hold it up.
type watchman struct {
	ledger *ledger
	marker *marker

	stop context.CancelFunc
	done chan struct{}
}

// start runs from before Open's first call until after Close's last.
func (w *watchman) start() {
	ctx, stop := context.WithCancel(context.Background())
	w.stop, w.done = stop, make(chan struct{})
	go func() {
		defer close(w.done)
		for wake.Sleep(ctx, watched.Beat) {
			w.checkAll()
		}
	}()
}

func (w *watchman) close() {
	w.stop()
	<-w.done
}

func (w *watchman) checkAll() {
	l := w.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, dir := range l.dirs {
		pulse := dir.fs.Check()
		if l.opening {
			// The failed call makes Open leave the directory out, as it does for any failure.
			dir.fs.TurnAway(pulse == watched.Hung && l.given > 1)
			continue
		}
		switch pulse {
		case watched.Hung:
			w.noteHung(dir)
		case watched.Answering:
			w.noteAnswering(dir)
		}
		dir.fs.TurnAway(dir.health.overdue && dir.isAside())
	}
}

// noteHung sets a directory aside if there is another. The callers of the last one wait
// on, since it may only be slow and they have nowhere else to go.
func (w *watchman) noteHung(dir *dir) {
	l := w.ledger
	isNews := !dir.health.overdue
	dir.health.overdue = true
	switch {
	case dir.isAside():
	case l.hasOtherThan(dir):
		l.withdraw(dir, hung, watched.ErrHung)
	case isNews:
		l.log.Error("the only directory in use hangs", "dir", dir.path, "error", watched.ErrHung)
		dir.health.trouble = watched.ErrHung
	}
}

// noteAnswering takes a hung directory back. The disk goes on counting it as absent until
// the marks that it has missed are durable, which the tidier sees to.
func (w *watchman) noteAnswering(dir *dir) {
	l := w.ledger
	if !dir.health.overdue {
		return
	}
	dir.health.overdue = false
	if dir.standing >= failed {
		return
	}
	l.log.Warn("a directory answers again, and is back in use", "dir", dir.path)
	dir.health = health{}
	dir.fs.TurnAway(false)
	w.marker.flushes.note()
	l.setStanding(dir, inUse)
}
