package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/bench/harness"
	"github.com/blockd/blockd/internal/testkit/sparktest"
)

// Each run starts one service afresh and takes all four figures from it, so
// that the memory is what it needed for the same work as the other.
const (
	sparkSmallRate = "8KiB-blocks/s"
	sparkLargeRate = "1MiB-MB/s"
	sparkMemory    = "peak-RSS-MiB"
	sparkStartUp   = "start-ms"

	sparkClients = 4
)

func init() {
	harness.Register(harness.Suite{
		Name: "spark", About: "serve shuffle files to 4 connections, beside Spark's own service",
		Cases: []harness.Case{{
			Name: "fetch",
			Targets: []harness.Target{
				{Unit: sparkSmallRate, Bound: 1.5},
				{Unit: sparkLargeRate, Bound: 1},
				{Unit: sparkMemory, Lower: true, Bound: 0.25},
				{Unit: sparkStartUp, Lower: true, Bound: 0.05},
			},
			Setup: setUpSpark,
		}},
	})
}

// A sparkShuffle is the files of one shuffle. A request names one reducer's
// blocks of PerRequest maps, as Spark's do.
type sparkShuffle struct{ ID, Size, Maps, Reducers, PerRequest int }

// A sparkOrder tells a job which service to start.
type sparkOrder struct {
	Blockd, SparkHome string // one of them is set
	Executor          sparktest.Executor
	Small, Large      sparkShuffle
}

var sparkJob = harness.NewJob("spark", runSparkService)

func setUpSpark(env *harness.Env) ([]harness.Contender, error) {
	home, homeErr := sparktest.Home()
	daemon, daemonErr := env.Daemon()
	dir, dirErr := env.TempDir()
	if err := errors.Join(homeErr, daemonErr, dirErr); err != nil {
		return nil, err
	}
	order := sparkOrder{
		Executor: sparktest.Executor{App: "bench", ID: "1", Dirs: []string{dir}},
		Small:    sparkShuffle{0, 8 * kib, env.Scaled(1024, 64), 32, 64},
		Large:    sparkShuffle{1, mib, env.Scaled(64, 8), 4, 8},
	}
	for _, s := range []sparkShuffle{order.Small, order.Large} {
		blocks := make([][]byte, s.Reducers)
		for m := range s.Maps {
			for r := range blocks {
				blocks[r] = payload(m*s.Reducers+r, s.Size)
			}
			if err := order.Executor.WriteMap(s.ID, int64(m), blocks...); err != nil {
				return nil, err
			}
		}
	}
	contender := func(name, blockd, sparkHome string) harness.Contender {
		order := order
		order.Blockd, order.SparkHome = blockd, sparkHome
		return harness.Contender{Name: name, Run: func(env *harness.Env) (harness.Sample, error) {
			return sparkJob.Run(env, order, "unshare", "--map-root-user", "--net")
		}}
	}
	return []harness.Contender{contender("blockd", daemon, ""), contender("Spark", "", home)}, nil
}

// raiseLoopback readies a new network namespace. Spark's service listens on
// every address, so it may start nowhere else. Both services get Reno, which
// blockd would otherwise pick for itself alone.
func raiseLoopback() error {
	if all, err := net.Interfaces(); err != nil || len(all) == 0 || all[0].Flags&net.FlagUp != 0 {
		return errors.Join(err, errors.New("the network namespace is not a new one"))
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	lo, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	lo.SetUint16(unix.IFF_UP)
	return errors.Join(unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, lo),
		os.WriteFile("/proc/sys/net/ipv4/tcp_congestion_control", []byte("reno"), 0))
}

// command keeps registrations in dir. The JVM has the heap that Spark's scripts
// give it, but starts without their launcher. EPOLL is its faster transport.
func (o sparkOrder) command(dir string) *exec.Cmd {
	if o.Blockd != "" {
		return exec.Command(o.Blockd, "serve", "--dir", dir, "--memory", "1g", "--spark-listen", sparkAddr, "--spark-dirs", o.Executor.Dirs[0])
	}
	cmd := exec.Command("java", "-Xmx1g", "-cp", filepath.Join(o.SparkHome, "jars", "*"),
		"--add-opens=java.base/java.nio=ALL-UNNAMED", "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
		"-Dio.netty.tryReflectionSetAccessible=true", "-Djava.io.tmpdir="+dir, "-Dspark.local.dir="+dir,
		"-Dspark.shuffle.io.mode=EPOLL", "org.apache.spark.deploy.ExternalShuffleService")
	cmd.Env = append(os.Environ(), "SPARK_LOCAL_IP=127.0.0.1", "SPARK_LOCAL_HOSTNAME=127.0.0.1")
	return cmd
}

const sparkAddr = "127.0.0.1:7337"

func runSparkService(env *harness.Env, o sparkOrder) (harness.Sample, error) {
	dir, err := env.TempDir()
	if err = errors.Join(err, raiseLoopback()); err != nil {
		return nil, err
	}
	cmd, began := o.command(dir), time.Now()
	server, err := env.StartServer(sparkAddr, cmd)
	if err != nil {
		return nil, err
	}
	clients := make([]*sparktest.Client, sparkClients)
	for i := range clients {
		if clients[i], err = sparktest.Dial(sparkAddr); err != nil {
			return nil, err
		}
		defer clients[i].Close()
	}
	if _, err := clients[0].Call(o.Executor.Register()); err != nil {
		return nil, err
	}
	sample := harness.Sample{sparkStartUp: time.Since(began).Seconds() * 1000}

	for _, phase := range []struct {
		sparkShuffle
		warmUp     time.Duration // for the JVM's compiler
		unit, from string
	}{{o.Small, 8 * time.Second, sparkSmallRate, harness.Rate}, {o.Large, time.Second, sparkLargeRate, harness.Throughput}} {
		if _, err := phase.fetch(o.Executor, clients, env.Duration(phase.warmUp)); err != nil {
			return nil, err
		}
		timed, err := env.MeasureServer(func() (harness.Work, error) {
			return phase.fetch(o.Executor, clients, env.Duration(2*time.Second))
		}, server)
		if err != nil {
			return nil, err
		}
		sample[phase.unit], sample[harness.SizeName(phase.Size)+"-"+harness.CPU] = timed[phase.from], timed[harness.CPU]
	}

	process, err := procfs.NewProc(cmd.Process.Pid)
	if err != nil {
		return nil, err
	}
	status, err := process.NewStatus()
	sample[sparkMemory] = float64(status.VmHWM) / (1 << 20)
	return sample, err
}

// fetch checks the size and the last bytes of every block.
func (s sparkShuffle) fetch(e sparktest.Executor, clients []*sparktest.Client, limit time.Duration) (harness.Work, error) {
	groups := s.Maps / s.PerRequest
	requests := make([][]byte, groups*s.Reducers)
	for i := range requests {
		requests[i] = e.FetchReducer(s.ID, int64(i%groups*s.PerRequest), s.PerRequest, i/groups)
	}
	var wrong atomic.Int64
	loop := harness.Loop{Workers: len(clients), Limit: limit, Size: s.PerRequest * s.Size}
	work, err := loop.Run(func(worker, i int) error {
		i = scatter(i, len(requests))
		return clients[worker].Fetch(requests[i], sparktest.ChunkRequest, func(chunk int, data []byte) {
			want := payload((i%groups*s.PerRequest+chunk)*s.Reducers+i/groups, s.Size)
			if len(data) != s.Size || [8]byte(data[s.Size-8:]) != [8]byte(want[s.Size-8:]) {
				wrong.Add(1)
			}
		})
	})
	if n := wrong.Load(); err == nil && n > 0 {
		err = fmt.Errorf("%d blocks were wrong", n)
	}
	work.Ops *= int64(s.PerRequest)
	return work, err
}
