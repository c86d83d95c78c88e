package client_test

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/internal/servertest"
)

// writeCalls returns how many the process has made.
func writeCalls(t *testing.T) (n int) {
	counts, err := os.ReadFile("/proc/self/io")
	must(t, err)
	_, rest, _ := strings.Cut(string(counts), "syscw:")
	_, err = fmt.Sscan(rest, &n)
	must(t, err)
	return n
}

func TestConcurrentRequestsShareWrites(t *testing.T) {
	// With one processor, callers are sure to be waiting when a write is due.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	s := servertest.Start(t, servertest.Config{Uncounted: true})
	must(t, s.Store.Put(t.Context(), "a", make([]byte, 100)))
	c := dial(t, s.URL, client.Options{})
	const callers, each = 64, 100
	before := writeCalls(t)
	blocktest.InParallel(t, callers, func(int) (err error) {
		for i := 0; i < each && err == nil; i++ {
			err = c.View(t.Context(), "a", ignore)
		}
		return err
	})
	if n := writeCalls(t) - before; n == 0 || n > callers*each/2 {
		t.Errorf("%d requests and their replies took %d writes", callers*each, n)
	}
}
