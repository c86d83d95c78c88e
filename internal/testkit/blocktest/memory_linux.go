package blocktest

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"
)

var rssAnon = regexp.MustCompile(`RssAnon:\s+(\d+) kB`)

// AnonymousMemory returns that of a process in bytes, or zero if it has ended.
func AnonymousMemory(pid int) int64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	match := rssAnon.FindSubmatch(status)
	if match == nil {
		return 0
	}
	kib, _ := strconv.ParseInt(string(match[1]), 10, 64)
	return kib << 10
}

// LimitMemory samples the anonymous memory of a process until the test ends, and
// fails the test if that ever passes limit bytes.
func LimitMemory(t testing.TB, pid int, limit int64) {
	peak := make(chan int64, 1)
	go func() {
		var most int64
		for tick := time.Tick(2 * time.Millisecond); t.Context().Err() == nil; <-tick {
			most = max(most, AnonymousMemory(pid))
		}
		peak <- most
	}()
	t.Cleanup(func() {
		most := <-peak
		t.Logf("anonymous memory peaked at %.1f MiB of %d", float64(most)/(1<<20), limit>>20)
		if most == 0 || most > limit {
			t.Error("that is over the limit, or was not measured")
		}
	})
}
