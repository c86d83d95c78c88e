package blockd_test

import (
	"bytes"
	"io"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

// logLines is the output of a log.
type logLines chan string

func (l logLines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

// afterCollecting collects garbage until there is a line, which must have these words.
func (l logLines) afterCollecting(t *testing.T, words ...string) {
	t.Helper()
	blocktest.Eventually(t, "something is logged", func() bool {
		runtime.GC()
		return len(l) > 0
	})
	line := <-l
	for _, word := range words {
		if !strings.Contains(line, word) {
			t.Fatalf("%q is missing from %q", word, line)
		}
	}
}

func TestForgottenHandlesAreLogged(t *testing.T) {
	log := make(logLines, 100)
	r := newRig(t, blockd.Options{Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelWarn}))})

	// None of these is forgotten.
	r.put("a", 100<<10)
	r.wantAll()
	r.must(r.upload("committed", nil))
	task := r.NewTask("closes its blocks")
	_, err := task.Get(t.Context(), "committed")
	r.must(err)
	_ = task.Close()

	before := r.Stats().MemoryUsed
	w, err := r.Create(t.Context(), "unfinished")
	r.must(err)
	r.write(w, 100<<10)
	log.afterCollecting(t, "a Writer", "id=unfinished")
	if held := r.Stats().MemoryUsed - before; held != 0 {
		t.Fatalf("the writer still holds %d bytes", held)
	}

	block, err := r.Get(t.Context(), "a")
	r.must(err)
	b, err := block.Slice(0, block.Size())
	r.must(err)
	log.afterCollecting(t, "a Block", "id=a")
	want := r.held["a"].bytes()
	for range 30 {
		r.put("a", 100<<10)
	}
	if !bytes.Equal(b, want) {
		t.Fatal("the slice of a forgotten block has changed")
	}
}

// collectingReader runs the collector while its caller has no other use for the writer.
type collectingReader struct{ io.Reader }

func (r collectingReader) Read(p []byte) (int, error) {
	runtime.GC()
	time.Sleep(time.Millisecond)
	return r.Reader.Read(p)
}

func TestAWriterIsNotDiscardedDuringItsLastCall(t *testing.T) {
	r := newRig(t, blockd.Options{})
	w, err := r.Create(t.Context(), "a")
	r.must(err)
	_, err = w.ReadFrom(collectingReader{blocktest.Stream(1, 100<<10)})
	r.must(err)
}
