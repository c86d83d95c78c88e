package crashsim

import (
	"context"
	"fmt"
	"hash/maphash"
	"io"
	"log/slog"
	"strings"
	"time"
)

// A moment orders events, many of which happen at one time. Zero is before them all.
type moment int64

func (s *simulation) now() moment {
	s.clock++
	return s.clock
}

// An entry is a line of the diary.
type entry struct {
	id   string // of the block concerned, if it is about one
	at   time.Time
	text string
}

const timeLayout = "15:04:05.000000"

// trace notes an event that the diary can do without.
func (s *simulation) trace(words ...string) {
	now := time.Now()
	maphash.WriteComparable(&s.digest, now.UnixNano())
	for _, word := range words {
		s.digest.WriteString(word)
	}
	if s.events != nil {
		// Package fmt may take a mutex, and thereby change who runs next.
		_, _ = io.WriteString(s.events, now.UTC().Format(timeLayout)+" "+strings.Join(words, " ")+"\n")
	}
}

func (s *simulation) note(id, text string) {
	s.trace(text)
	s.diary = append(s.diary, entry{id, time.Now(), text})
}

// A storeLog takes the store's log into the diary. It calls back, as a user's logger may.
type storeLog struct {
	slog.Handler
	*simulation
}

func (l storeLog) Enabled(context.Context, slog.Level) bool { return !l.disks.dead }

func (l storeLog) Write(line []byte) (int, error) {
	_, message, _ := strings.Cut(string(line), "msg=")
	l.note("", "log: "+strings.TrimSpace(message))
	if l.store != nil {
		l.checkMemory()
	}
	return len(line), nil
}

// fail ends the simulation, with what the diary has to say about an id or else about all.
func (s *simulation) fail(id, format string, args ...any) {
	if s.failure != "" {
		return
	}
	var lines []string
	for _, e := range s.diary {
		if e.id == "" || id == "" || strings.HasPrefix(id, e.id) {
			lines = append(lines, e.at.UTC().Format(timeLayout)+" "+e.text)
		}
	}
	problem := fmt.Sprintf(format, args...)
	s.trace("BROKEN:", problem)
	s.failure = fmt.Sprintf("%s\nwith %v, after\n%s", problem, s.settings, strings.Join(lines[max(0, len(lines)-30):], "\n"))
}
