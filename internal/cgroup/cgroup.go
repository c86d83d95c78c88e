// Package cgroup says how much memory the process's control group allows.
package cgroup

import (
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

const unlimited = math.MaxInt64

// MemoryLimit returns the lowest limit of the process's cgroup and of its ancestors,
// or false if none is known.
//
// Besides the hard limit, memory.high of cgroup v2 counts. The kernel kills nobody for
// passing that, but stalls a process for as long as it stays above.
func MemoryLimit() (bytes int64, ok bool) {
	limit := memoryHigh(os.DirFS("/"))
	if hard, err := memlimit.FromCgroup(); err == nil {
		limit = min(limit, hard)
	}
	return int64(limit), limit < unlimited
}

// Available returns the memory that the process may have: the machine's, or less under a limit.
func Available() int64 {
	machine, _ := memlimit.FromSystem()
	if limit, ok := MemoryLimit(); ok {
		return min(int64(machine), limit)
	}
	return int64(machine)
}

// memoryHigh returns the lowest memory.high that applies. A file that is missing, or
// that holds "max" or anything else but a positive number, sets no limit.
func memoryHigh(root fs.FS) uint64 {
	lowest := uint64(unlimited)
	for _, dir := range directories(root) {
		text, _ := fs.ReadFile(root, path.Join(".", dir, "memory.high"))
		if high, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil && high > 0 {
			lowest = min(lowest, high)
		}
	}
	return lowest
}

// unescape undoes what the kernel does to the paths in mountinfo.
var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

// directories returns where the process's cgroup v2 and its ancestors are mounted.
func directories(root fs.FS) (dirs []string) {
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	_, own, _ := strings.Cut("\n"+string(groups), "\n0::")
	own, _, _ = strings.Cut(own, "\n")
	if !path.IsAbs(own) || slices.Contains(strings.Split(own, "/"), "..") { // outside its namespace
		return nil
	}
	mounts, _ := fs.ReadFile(root, "proc/self/mountinfo")
	for line := range strings.Lines(string(mounts)) {
		fields := strings.Fields(line)
		if len(fields) < 5 || !strings.Contains(line, " - cgroup2 ") {
			continue
		}
		// A mount may show only the part of the hierarchy below top.
		top, mountPoint := strings.TrimSuffix(unescape(fields[3]), "/"), unescape(fields[4])
		below, visible := strings.CutPrefix(own+"/", top+"/")
		if !visible {
			continue
		}
		for dir := path.Join(".", below); dir != "."; dir = path.Dir(dir) {
			dirs = append(dirs, path.Join(mountPoint, dir))
		}
		dirs = append(dirs, mountPoint)
	}
	return dirs
}
