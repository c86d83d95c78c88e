package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/blockd/blockd/bench/harness"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/sparktest"
)

const (
	oneReplica, twoReplicas, plainSpark = "blockd", "blockd-2", "Spark"

	pluginDaemonMiB    = 256
	pluginDaemonMemory = "daemon-MiB" // the most anonymous memory that any daemon had
)

func init() {
	against := func(unit, of string, bound float64) harness.Target {
		return harness.Target{Unit: unit, Of: of, Against: plainSpark, Lower: true, Bound: bound}
	}
	within := func(of string) harness.Target {
		return harness.Target{Unit: pluginDaemonMemory, Of: of, As: harness.Absolute, Lower: true, Bound: pluginDaemonMiB + 64}
	}
	harness.Register(harness.Suite{
		Name: "spark-plugin", About: "Spark jobs that shuffle 2 GB, with one replica on a daemon and two on three nodes, beside plain Spark",
		Cases: []harness.Case{{
			Name: "200x200", Setup: setUpSparkJobs,
			Targets: []harness.Target{
				against("sort-s", oneReplica, 1.15), against("join-s", oneReplica, 1.15), against("loss-s", oneReplica, 1), within(oneReplica),
				against("sort-s", twoReplicas, 1.3), against("join-s", twoReplicas, 1.3), against("loss-s", twoReplicas, 1), within(twoReplicas),
			},
		}},
	})
}

func setUpSparkJobs(env *harness.Env) ([]harness.Contender, error) {
	dir, err := env.TempDir()
	if err != nil {
		return nil, err
	}
	jar, err := sparktest.Plugin(dir)
	withPlugin := func(name string, nodes int) harness.Contender {
		return harness.Contender{Name: name, Run: func(env *harness.Env) (harness.Sample, error) {
			urls, pids, err := startForSpark(env, nodes)
			if err != nil {
				return nil, err
			}
			peak := watchMemory(pids)
			sample, err := runSparkJobs(env, sparktest.PluginSettings(jar, urls...))
			if most := peak(); err == nil {
				sample[pluginDaemonMemory] = float64(most) / mib
			}
			return sample, err
		}}
	}
	return []harness.Contender{
		withPlugin(oneReplica, 1), withPlugin(twoReplicas, 3),
		{Name: plainSpark, Run: func(env *harness.Env) (harness.Sample, error) { return runSparkJobs(env, nil) }},
	}, err
}

func startForSpark(env *harness.Env, nodes int) (urls []string, pids []int, err error) {
	daemon, err := env.Daemon()
	if err != nil {
		return nil, nil, err
	}
	flags := []string{"serve", "--memory", fmt.Sprint(pluginDaemonMiB, "m"), "--spark-listen", "127.0.0.1:0"}
	if nodes > 1 {
		etcd, err := startEtcd(env)
		if err != nil {
			return nil, nil, err
		}
		flags = append(flags, "--etcd", etcd.Endpoints()[0])
	}
	for range nodes {
		dir, dirErr := env.TempDir()
		addr, addrErr := harness.FreeAddr()
		if err := errors.Join(dirErr, addrErr); err != nil {
			return nil, nil, err
		}
		cmd := exec.Command(daemon, slices.Concat(flags, []string{"--dir", dir, "--listen", addr})...)
		if _, err := env.StartServer(addr, cmd); err != nil {
			return nil, nil, err
		}
		urls, pids = append(urls, "http://"+addr), append(pids, cmd.Process.Pid)
	}
	return urls, pids, nil
}

// watchMemory samples the processes until peak is called.
func watchMemory(pids []int) (peak func() int64) {
	result := make(chan int64)
	go func() {
		for most := int64(0); ; {
			select {
			case result <- most:
				return
			case <-time.After(100 * time.Millisecond):
			}
			for _, pid := range pids {
				most = max(most, blocktest.AnonymousMemory(pid))
			}
		}
	}()
	return func() int64 { return <-result }
}

// runSparkJobs has two executors of one core each. Without the plugin they read each other's
// files directly, as they are on one host. Adaptive execution would merge the pieces.
func runSparkJobs(env *harness.Env, settings []string) (sample harness.Sample, err error) {
	installed, homeErr := sparktest.Home()
	home, dirErr := env.TempDir() // the workers write in it
	libraries, globErr := filepath.Glob(installed + "/python/lib/*.zip")
	if err := errors.Join(homeErr, dirErr, globErr); err != nil {
		return nil, err
	}
	for _, name := range []string{"bin", "jars", "python"} {
		if err := os.Symlink(filepath.Join(installed, name), filepath.Join(home, name)); err != nil {
			return nil, err
		}
	}
	cmd := exec.CommandContext(env.Ctx, "python3", slices.Concat([]string{
		"spark_plugin.py", strconv.Itoa(env.Scaled(10_000_000, 100_000)), strconv.Itoa(env.Scaled(200, 100)),
		"spark.master=local-cluster[2,1,1024]", "spark.executor.memory=1g", "spark.driver.host=127.0.0.1", "spark.driver.bindAddress=127.0.0.1",
		"spark.ui.enabled=false", "spark.ui.liveUpdate.period=100ms", "spark.master.rest.enabled=false", "spark.sql.warehouse.dir=" + home,
		"spark.sql.adaptive.enabled=false", "spark.sql.autoBroadcastJoinThreshold=-1",
	}, settings)...)
	cmd.Env = append(os.Environ(), "SPARK_HOME="+home, "SPARK_LOCAL_DIRS="+home, "TMPDIR="+home, "SPARK_LOCAL_IP=127.0.0.1", "SPARK_LOCAL_HOSTNAME=127.0.0.1",
		"PYTHONPATH="+strings.Join(append(libraries, filepath.Dir(installed)), ":"), "PYTHONDONTWRITEBYTECODE=1")
	var figures, log bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = &figures, &log, &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("the jobs: %w\n%s", err, log.Bytes()[max(0, log.Len()-4000):])
	}
	err = json.Unmarshal(figures.Bytes(), &sample)
	return sample, err
}
