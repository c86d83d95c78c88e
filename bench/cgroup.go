package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/prometheus/procfs"

	"github.com/blockd/blockd/bench/harness"
)

// A cgroup limits the jobs that run in it.
type cgroup struct {
	dir string
	v1  bool
}

// newCgroup makes a cgroup with a controller, which goes by its name in cgroup v1.
func newCgroup(env *harness.Env, controller string) (g cgroup, err error) {
	self, err := procfs.Self()
	if err != nil {
		return g, err
	}
	groups, err := self.Cgroups()
	if err != nil {
		return g, err
	}
	// In cgroup v2, ours has processes and so cannot have limited children.
	parent := "/sys/fs/cgroup"
	for _, group := range groups {
		if slices.Contains(group.Controllers, controller) {
			parent, g.v1 = filepath.Join(parent, controller, group.Path), true
		}
	}
	g.dir, err = os.MkdirTemp(parent, "blockd-bench-")
	if err != nil {
		return g, fmt.Errorf("making a cgroup, which takes root: %w", err)
	}
	env.Cleanup(func() error { return os.Remove(g.dir) })
	return g, nil
}

func (g cgroup) set(file, value string) error {
	return os.WriteFile(filepath.Join(g.dir, file), []byte(value), 0)
}

// join returns a command that runs its further arguments in the cgroup.
func (g cgroup) join() []string {
	return []string{"sh", "-c", `echo $$ > "$0" && exec "$@"`, filepath.Join(g.dir, "cgroup.procs")}
}
