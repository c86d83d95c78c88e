package diagnosis

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/blockd/blockd"
)

func severities(problems []Problem) string {
	var all []Severity
	for _, p := range problems {
		all = append(all, p.Severity)
	}
	return fmt.Sprint(all)
}

func TestTroublesComeAndGo(t *testing.T) {
	var w Watch
	s, now := blockd.Stats{DiskAllocated: 50, DiskFree: 50}, time.Now()
	for _, step := range []struct {
		change func()
		want   string
	}{
		{func() {}, "[]"},
		{func() { s.Refused++ }, "[warning]"}, // a block that was too large
		{func() { now = now.Add(lull) }, "[]"},
		{func() { s.DiskAllocated, s.DiskFree = 95, 5 }, "[warning]"},
		{func() { s.Evicted, s.Damaged, s.Refused = 1, 1, 2 }, "[critical warning notice]"},
		{func() { now = now.Add(lull) }, "[warning warning]"},
		{func() { s.EvictWhenFull, s.Damaged = true, 0 }, "[]"}, // a cache is meant to be full
	} {
		step.change()
		if got := w.Problems(s, now); severities(got) != step.want {
			t.Fatalf("%+v: %v, want %s", s, got, step.want)
		}
	}
}

func TestEvictionsAreLoggedOnceAMinuteAndAllCounted(t *testing.T) {
	var w Watch
	var text strings.Builder
	log, start := slog.New(slog.NewTextHandler(&text, nil)), time.Now()
	for second := range int64(300) {
		w.Observe(blockd.Stats{Evicted: min(second, 100)}, start.Add(time.Duration(second)*time.Second), log)
	}
	var counts []string
	for line := range strings.Lines(text.String()) {
		_, rest, _ := strings.Cut(line, " blocks=")
		counts = append(counts, strings.Fields(rest)[0])
	}
	if fmt.Sprint(counts) != "[1 60 39]" {
		t.Errorf("the log has:\n%s", &text)
	}
}

func TestACertificateBecomesAProblemBeforeItExpires(t *testing.T) {
	now := time.Now()
	for left, want := range map[time.Duration]string{15 * 24 * time.Hour: "[]", 13 * 24 * time.Hour: "[warning]", -time.Second: "[critical]"} {
		if got := OfCertificate(now.Add(left), now); severities(got) != want {
			t.Errorf("with %v left: %v", left, got)
		}
	}
}
