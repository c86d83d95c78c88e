//go:build !race

package arena

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// inCore asks the kernel how much of the arena it is backing.
func inCore(t *testing.T, a *Arena) (n int64) {
	t.Helper()
	for _, r := range a.regions {
		pages := make([]byte, len(r.mem)/os.Getpagesize())
		_, _, errno := unix.Syscall(unix.SYS_MINCORE, r.base, uintptr(len(r.mem)), uintptr(unsafe.Pointer(&pages[0])))
		if errno != 0 {
			t.Fatal(errno)
		}
		n += int64(bytes.Count(pages, []byte{1}) * os.Getpagesize())
	}
	return n
}

// anonymousRSS returns the process's resident memory that no file or shmem backs.
func anonymousRSS(t *testing.T) int {
	t.Helper()
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		t.Fatal(err)
	}
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	n, err := strconv.Atoi(strings.Fields(rest)[0])
	if err != nil {
		t.Fatal(err)
	}
	return n * kib
}

func TestKernelBacksNoMoreThanIsCounted(t *testing.T) {
	for _, opts := range []Options{{Limit: 5 * mib}, {Limit: 41*mib + 12345, HugePages: true}} {
		a := open(t, opts)
		churn(t, a, opts.Limit, 10000, func(step int) {
			if step%10 != 0 {
				return
			}
			if got, s := inCore(t, a), a.Stats(); got > s.Resident {
				t.Fatalf("step %d: the kernel backs %d bytes, with %+v", step, got, s)
			}
		})
		if got := inCore(t, a); got != 0 {
			t.Errorf("an empty, trimmed arena has %d bytes resident", got)
		}
	}
}

func TestMemoryGoesBackToTheKernel(t *testing.T) {
	const limit = 128 * mib
	for name, giveBack := range map[string]func(*Arena){
		"Trim":     (*Arena).Trim,
		"SetLimit": func(a *Arena) { a.SetLimit(mib) },
		"Close":    func(a *Arena) { a.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			a := open(t, Options{Limit: limit, HugePages: true})
			for _, s := range fillUp(t, a, 64*kib)[1:] {
				a.Free(s)
			}
			before := anonymousRSS(t)
			giveBack(a)
			if fell := before - anonymousRSS(t); fell < limit*9/10 {
				t.Errorf("resident memory fell by %d bytes of %d", fell, limit)
			}
		})
	}
}

func TestSplitHugePageCannotGrowBack(t *testing.T) {
	a := open(t, Options{Limit: 32 * mib, HugePages: true})
	stamp(alloc(t, a, 64*kib), 1)
	a.Trim()
	// This does at once what khugepaged would do in time. It is meant to fail.
	_ = unix.Madvise(a.regions[0].pages(0, chunkPages), unix.MADV_COLLAPSE)
	if got := inCore(t, a); got != 64*kib {
		t.Errorf("%d bytes are resident, want %d", got, 64*kib)
	}
}
