package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/bench/harness"
)

// throttledRate is how many bytes a second each disk of this suite takes.
const throttledRate = 100_000_000

func init() {
	harness.Register(harness.Suite{
		Name: "disks", About: "spill to two disks and to one, each throttled to 100 MB/s; needs root",
		Cases: []harness.Case{{Name: "64KiB", Targets: []harness.Target{{Bound: 1.8}}, Setup: throttledSpills}},
	})
}

func throttledSpills(env *harness.Env) (contenders, error) {
	group, err := newCgroup(env, "blkio")
	if err != nil {
		return nil, err
	}
	var roots []string
	for range 2 {
		root, err := throttledDisk(env, group)
		if err != nil {
			return nil, err
		}
		roots = append(roots, root)
	}
	on := func(roots ...string) func(*harness.Env) (harness.Sample, error) {
		return func(env *harness.Env) (harness.Sample, error) { return spillTo.Run(env, roots, group.join()...) }
	}
	return contenders{{Name: "two", Run: on(roots...)}, {Name: "one", Run: on(roots[0])}}, nil
}

// throttledDisk mounts a loop device. Its image lies in memory, so that the two share no real disk.
func throttledDisk(env *harness.Env, group cgroup) (root string, err error) {
	root, err = env.TempDir()
	if err != nil {
		return "", err
	}
	image, err := os.CreateTemp("/dev/shm", "blockd-bench-")
	if err != nil {
		return "", err
	}
	defer os.Remove(image.Name())
	if err := errors.Join(image.Truncate(int64(8*budget(env)+256*mib)), image.Close()); err != nil {
		return "", err
	}
	for _, command := range [][]string{{"mkfs.ext4", "-q", image.Name()}, {"mount", "-o", "loop", image.Name(), root}} {
		if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%s: %w: %s", command[0], err, out)
		}
	}
	env.Cleanup(func() error { return unix.Unmount(root, unix.MNT_DETACH) })

	var stat unix.Stat_t
	if err := unix.Stat(root, &stat); err != nil {
		return "", err
	}
	device := fmt.Sprintf("%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev))
	if group.v1 {
		return root, group.set("blkio.throttle.write_bps_device", fmt.Sprint(device, " ", throttledRate))
	}
	return root, group.set("io.max", fmt.Sprint(device, " wbps=", throttledRate))
}

var spillTo = harness.NewJob("spill-to", func(env *harness.Env, roots []string) (harness.Sample, error) {
	var dirs []string
	for _, root := range roots {
		dir := filepath.Join(root, "store")
		env.Cleanup(func() error { return os.RemoveAll(dir) })
		dirs = append(dirs, dir)
	}
	s, err := blockd.Open(dirs[0], blockd.Options{Memory: int64(budget(env)), ExtraDirs: dirs[1:]})
	if err != nil {
		return nil, err
	}
	env.Cleanup(s.Close)
	noise()
	loop := harness.Loop{Workers: 2, Ops: 4 * budget(env) / (64 * kib), Size: 64 * kib}
	ids := blockIDs(loop.Ops)
	return env.Measure(func() (harness.Work, error) {
		work, err := loop.Run(func(_, i int) error { return s.Put(env.Ctx, ids[i], payload(i, loop.Size)) })
		return work, errors.Join(err, s.Sync(env.Ctx))
	})
})
