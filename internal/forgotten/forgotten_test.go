package forgotten_test

import (
	"context"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/blockd/blockd/internal/forgotten"
	"github.com/blockd/blockd/internal/invariants"
)

// lines is a log's output.
type lines chan string

func (l lines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

func (l lines) Close() error {
	l <- "closed"
	return nil
}

func (l lines) reporter(open context.Context) forgotten.Reporter {
	return forgotten.Reporter{Log: slog.New(slog.NewTextHandler(l, nil)), Open: open}
}

// next collects garbage until there is a line.
func (l lines) next() string {
	for {
		runtime.GC()
		select {
		case line := <-l:
			return line
		case <-time.After(time.Millisecond):
		}
	}
}

func TestOnlyTheForgottenAreReported(t *testing.T) {
	log := make(lines, 1000)
	to := log.reporter(t.Context())
	var kept forgotten.Watch
	kept.Start(to, "never closed", slog.String("id", "kept"), log)
	defer kept.Stop()
	for range 100 { // Their tokens are used again, and at last collected from the pool.
		var w forgotten.Watch
		w.Start(to, "never closed", slog.String("id", "closed"), log)
		w.Stop()
		w.Stop()
	}
	for range 4 {
		new(forgotten.Watch).Start(to, "never closed", slog.String("id", "lost"), nil)
		line := log.next()
		if !strings.Contains(line, `msg="never closed" id=lost`) {
			t.Fatalf("logged %q", line)
		}
		if strings.Contains(line, t.Name()) != invariants.Enabled {
			t.Fatalf("only a checked build should say where it was opened: %q", line)
		}
	}
}

func TestAClosedStoreHasItsHandlesReleasedInSilence(t *testing.T) {
	log := make(lines, 10)
	open, stop := context.WithCancel(t.Context())
	stop()
	new(forgotten.Watch).Start(log.reporter(open), "never closed", slog.String("id", "late"), log)
	if line := log.next(); line != "closed" {
		t.Fatalf("logged %q", line)
	}
	new(forgotten.Watch).Start(log.reporter(t.Context()), "never closed", slog.String("id", "next"), nil)
	if line := log.next(); !strings.Contains(line, "id=next") {
		t.Fatalf("logged %q", line)
	}
}

func BenchmarkWatch(b *testing.B) {
	to := make(lines).reporter(b.Context())
	var w forgotten.Watch
	b.ReportAllocs()
	for b.Loop() {
		w.Start(to, "never closed", slog.String("id", "a"), nil)
		w.Stop()
	}
}

// BenchmarkCleanup is what a watch would cost without its pool.
func BenchmarkCleanup(b *testing.B) {
	handle := new(forgotten.Watch)
	b.ReportAllocs()
	for b.Loop() {
		runtime.AddCleanup(handle, func(string) {}, "a").Stop()
	}
}
