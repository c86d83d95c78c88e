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

// LimitMemory samples the anonymous memory of a process until the test ends, and
// fails the test if that ever passes limit bytes.
func LimitMemory(t testing.TB, pid int, limit int64) {
	peak := make(chan int64, 1)
	go func() {
		var most int64
		for tick := time.Tick(2 * time.Millisecond); t.Context().Err() == nil; <-tick {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // the file goes when the process ends
			if match := rssAnon.FindSubmatch(status); match != nil {
				kib, _ := strconv.ParseInt(string(match[1]), 10, 64)
				most = max(most, kib<<10)
			}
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
