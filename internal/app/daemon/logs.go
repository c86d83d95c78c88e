package daemon

import (
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// LogSettings say what is logged, and may change while the daemon runs.
type LogSettings struct {
	Level slog.Level
	// AccessLog is a file, "-" for the daemon's own log, or empty for none.
	AccessLog   string
	SlowRequest time.Duration
}

// Logs are the daemon's own log and its access log.
type Logs struct {
	Main *slog.Logger

	stderr             io.Writer
	access             *slog.Logger
	accessFile         switchingWriter
	level, accessLevel slog.LevelVar
	slowRequest        atomic.Int64
}

const silent = slog.Level(math.MaxInt32)

// NewLogs returns logs that have no access log yet.
func NewLogs(stderr io.Writer, json bool, level slog.Level) *Logs {
	l := &Logs{stderr: stderr}
	l.level.Set(level)
	l.accessLevel.Set(silent)
	logger := func(w io.Writer, level slog.Leveler) *slog.Logger {
		if json {
			return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{Level: level}))
		}
		return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level}))
	}
	l.Main, l.access = logger(stderr, &l.level), logger(&l.accessFile, &l.accessLevel)
	return l
}

func (l *Logs) slowFrom() time.Duration { return time.Duration(l.slowRequest.Load()) }

// apply opens the access log anew even if its name is the same, so that it can be rotated. If
// that fails, the old one stays.
func (l *Logs) apply(s LogSettings) error {
	l.level.Set(s.Level)
	l.slowRequest.Store(int64(s.SlowRequest))
	switch s.AccessLog {
	case "":
		l.accessLevel.Set(silent)
		l.accessFile.set(io.Discard, nil)
		return nil
	case "-":
		l.accessFile.set(l.stderr, nil)
	default:
		f, err := os.OpenFile(s.AccessLog, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		if err != nil {
			return fmt.Errorf("--access-log: %w", err)
		}
		l.accessFile.set(f, f)
	}
	l.accessLevel.Set(slog.LevelInfo)
	return nil
}

type switchingWriter struct {
	mu     sync.Mutex
	to     io.Writer
	closer io.Closer // nil if to is not ours
}

func (w *switchingWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.to.Write(p)
}

func (w *switchingWriter) set(to io.Writer, closer io.Closer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closer != nil {
		w.closer.Close()
	}
	w.to, w.closer = to, closer
}
