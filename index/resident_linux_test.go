//go:build !race && !checked

package index

import (
	"fmt"
	"os"
	"runtime/debug"
	"testing"
)

// anonymousMemory returns the process's resident bytes that no file backs.
func anonymousMemory(t *testing.T) int64 {
	debug.FreeOSMemory()
	text, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		t.Fatal(err)
	}
	var mapped, resident, shared int64
	if _, err := fmt.Sscan(string(text), &mapped, &resident, &shared); err != nil {
		t.Fatal(err)
	}
	return (resident - shared) * int64(os.Getpagesize())
}

func TestKernelGetsBackWhatDeletesFree(t *testing.T) {
	before, ix := anonymousMemory(t), open(t)
	kept := thinOut(t, ix, 80_000, 1000, 800, 600, 400)
	checkSize(t, ix, kept)
	grew := anonymousMemory(t) - before
	t.Logf("%d blocks: the process grew by %d bytes; %+v", ix.Len(), grew, ix.mem.Stats())
	if most := kept.allowance() + 8<<20; grew > most {
		t.Errorf("the process grew by %d bytes, want at most %d", grew, most)
	}
}
