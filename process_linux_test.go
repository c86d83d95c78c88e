//go:build system

package blockd_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

// alone reports whether the test has a process to itself. If not, it runs the
// test in one, under the wrapper if there is any.
func alone(t *testing.T, wrapper ...string) bool {
	const variable = "BLOCKD_TEST_ALONE"
	if os.Getenv(variable) != "" {
		return true
	}
	args := slices.Concat(wrapper, []string{os.Args[0], "-test.v", "-test.run=^" + t.Name() + "$"})
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Env = append(os.Environ(), variable+"=1")
	out, err := cmd.CombinedOutput()
	t.Logf("%s", out)
	blocktest.Must(t, err)
	return false
}

func TestResidentBlocksNeedNoSystemCall(t *testing.T) {
	trace := filepath.Join(t.TempDir(), "trace")
	if !alone(t, "strace", "-ff", "-o", trace) {
		threads, _ := filepath.Glob(trace + ".*")
		var marked int
		for _, thread := range threads {
			calls, err := os.ReadFile(thread)
			blocktest.Must(t, err)
			if parts := strings.Split(string(calls), "getppid("); len(parts) == 3 {
				marked++
				for _, call := range regexp.MustCompile(`(?m)^\w+`).FindAllString(parts[1], -1) {
					// These are the Go scheduler's, when it preempts the thread.
					if !slices.Contains([]string{"futex", "rt_sigreturn", "sched_yield"}, call) {
						t.Errorf("a put or a read called %s", call)
					}
				}
			}
		}
		if marked != 1 {
			t.Errorf("found the marks in %d threads", marked)
		}
		return
	}

	s, data := blocktest.Open(t, t.TempDir(), blockd.Options{Memory: 64 << 20}), make([]byte, 4096)
	ids := make([]string, 200)
	for i := range ids {
		ids[i] = fmt.Sprint(1000 + i)
	}
	blocktest.Must(t, s.Put(t.Context(), "warm", data))
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	syscall.Getppid()
	for _, id := range ids {
		if err := errors.Join(s.Put(t.Context(), id, data), s.View(t.Context(), id, func([]byte) error { return nil })); err != nil {
			t.Fatal(err)
		}
	}
	syscall.Getppid()
}

func TestMillionsOfTinyBlocksStayWithinThePromise(t *testing.T) {
	if !alone(t) {
		return
	}
	const memory, count, idLength = 64 << 20, 2_000_000, 100
	s, data := blocktest.Open(t, t.TempDir(), blockd.Options{Memory: memory}), make([]byte, 16)
	for i := range int64(count) {
		if err := s.Put(t.Context(), fmt.Sprintf("%0*d", idLength, i*7919%count), data); err != nil {
			t.Fatal(err)
		}
		if (i+1)%50_000 != 0 {
			continue
		}
		status, err := os.ReadFile("/proc/self/status")
		blocktest.Must(t, err)
		var kiB int64
		_, line, _ := strings.Cut(string(status), "RssAnon:")
		_, err = fmt.Sscan(line, &kiB)
		blocktest.Must(t, err)
		if allowed := memory + 64<<20 + i*(64+idLength); kiB<<10 > allowed {
			t.Fatalf("with %d blocks the process has %d bytes, and %d are promised", i, kiB<<10, allowed)
		} else if i+1 == count {
			t.Logf("%d MiB of %d allowed", kiB>>10, allowed>>20)
		}
	}
}
