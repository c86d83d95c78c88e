package daemontest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
)

// LimitMemory fails the test if the daemon's anonymous memory ever passes limit bytes.
func (d *Daemon) LimitMemory(limit int64) { blocktest.LimitMemory(d.t, d.PID(), limit) }

// MemoryCgroup makes a cgroup of limit bytes and no swap for the length of the
// test, and returns the line of shell by which a process joins it. It needs root.
func MemoryCgroup(t testing.TB, limit int64) (join string) {
	t.Helper()
	parent, v1 := cgroupParent(t)
	dir, err := os.MkdirTemp(parent, "blockd-test-") //nolint:usetesting // it is a cgroup
	blocktest.Must(t, err)
	t.Cleanup(func() { blocktest.Must(t, os.Remove(dir)) })

	memory, swap := "memory.max", "memory.swap.max"
	if v1 {
		memory, swap = "memory.limit_in_bytes", "memory.swappiness"
	}
	blocktest.Must(t, os.WriteFile(filepath.Join(dir, memory), fmt.Append(nil, limit), 0))
	if _, err := os.Stat(filepath.Join(dir, swap)); err == nil {
		blocktest.Must(t, os.WriteFile(filepath.Join(dir, swap), []byte("0"), 0))
	}
	return fmt.Sprintf("echo $$ > '%s/cgroup.procs'", dir)
}

// cgroupParent returns the memory cgroup of this process. In cgroup v2, one that
// has processes cannot have limited children, so it is the nearest above that can.
func cgroupParent(t testing.TB) (dir string, v1 bool) {
	t.Helper()
	const mount = "/sys/fs/cgroup"
	groups, err := os.ReadFile("/proc/self/cgroup")
	blocktest.Must(t, err)
	var unified string
	for line := range strings.Lines(string(groups)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		switch {
		case slices.Contains(strings.Split(fields[1], ","), "memory"):
			return filepath.Join(mount, "memory", fields[2]), true
		case fields[1] == "":
			unified = fields[2]
		}
	}
	for dir = filepath.Join(mount, unified); strings.HasPrefix(dir, mount); dir = filepath.Dir(dir) {
		controllers, err := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
		if err == nil && slices.Contains(strings.Fields(string(controllers)), "memory") {
			return dir, false
		}
	}
	t.Fatal("no cgroup here lets its children limit memory")
	return "", false
}
