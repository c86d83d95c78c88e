package harness

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// ClientCPU is the unit for the callers' share in [Env.MeasureServer].
const ClientCPU = "client-cpu-s/GiB"

// A Server is a program that listens on loopback.
type Server struct {
	Addr string // host and port

	pid      int
	profiled bool // serves /debug/pprof/ to anyone
}

// FreeAddr returns a loopback address that nothing listens on.
func FreeAddr() (string, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}

// StartServer starts cmd, which must stay in the foreground, and waits until it
// accepts on addr. It and its children are ended with the scope.
func (e *Env) StartServer(addr string, cmd *exec.Cmd) (*Server, error) {
	var log bytes.Buffer // read only after Wait
	cmd.Stdout, cmd.Stderr = &log, &log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = cmd.Wait() // ProcessState has the outcome
	}()
	e.Cleanup(func() error {
		select {
		case <-exited:
			return fmt.Errorf("%s ended early, with %v: %s", cmd.Path, cmd.ProcessState, &log)
		default:
			err := syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
			<-exited
			return err
		}
	})
	for deadline := time.After(time.Minute); ; {
		if conn, err := net.Dial("tcp", addr); err == nil {
			return &Server{Addr: addr, pid: cmd.Process.Pid}, conn.Close()
		}
		select {
		case <-time.After(10 * time.Millisecond):
			continue
		case <-exited:
		case <-deadline:
		case <-e.Ctx.Done():
		}
		return nil, fmt.Errorf("%s does not listen on %s", cmd.Path, addr)
	}
}

// Serve starts a job that listens on addr, and runs until the scope ends.
func (j Job[Arg]) Serve(e *Env, addr string, arg Arg) (*Server, error) {
	raw, argErr := json.Marshal(arg)
	order, orderErr := json.Marshal(jobOrder{j.name, e.name, e.Config, raw})
	self, err := os.Executable()
	if err = errors.Join(err, argErr, orderErr); err != nil {
		return nil, err
	}
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), jobVariable+"="+string(order))
	return e.StartServer(addr, cmd)
}

// Daemon returns the path of the blockd command, built from this checkout.
func (e *Env) Daemon() (string, error) {
	if root := e.root; root.daemon == "" {
		dir, err := root.TempDir()
		if err != nil {
			return "", err
		}
		path := filepath.Join(dir, "blockd")
		build := exec.CommandContext(e.Ctx, "go", "build", "-C", "..", "-buildvcs=false", "-o", path, "./cmd/blockd")
		if out, err := build.CombinedOutput(); err != nil {
			return "", fmt.Errorf("building blockd, which works from bench/ only: %w: %s", err, out)
		}
		root.daemon = path
	}
	return e.root.daemon, nil
}

// StartBlockd runs "blockd serve" with args on an empty directory.
func (e *Env) StartBlockd(args ...string) (*Server, error) {
	path, err := e.Daemon()
	if err != nil {
		return nil, err
	}
	dir, err := e.TempDir()
	if err != nil {
		return nil, err
	}
	addr, err := FreeAddr()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(path, append([]string{"serve", "--listen", addr, "--dir", dir}, args...)...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "BLOCKD_") })
	s, err := e.StartServer(addr, cmd)
	if err != nil {
		return nil, err
	}
	s.profiled = !slices.Contains(args, "--tls-cert") && !slices.Contains(args, "--users")
	return s, nil
}

// Freeze stops the server where it is, as if its machine were gone.
func (s *Server) Freeze() error { return syscall.Kill(-s.pid, syscall.SIGSTOP) }

// CPUTime returns the CPU time of the server's processes, in steps of 10 ms.
func (s *Server) CPUTime() (total time.Duration, err error) {
	procs, err := procfs.AllProcs()
	for _, p := range procs {
		if stat, err := p.Stat(); err == nil && stat.PGRP == s.pid { // others may be gone
			total += time.Duration(stat.CPUTime() * float64(time.Second))
		}
	}
	return total, err
}

// MeasureServer is Measure for work that servers do. CPU is theirs, and
// ClientCPU that of the callers. Of a blockd without TLS or users, it also
// profiles the first second.
func (e *Env) MeasureServer(f func() (Work, error), servers ...*Server) (Sample, error) {
	var profiles errgroup.Group
	var cpu time.Duration
	for i, s := range servers {
		if s.profiled && e.Profiles != "" {
			profiles.Go(func() error { return e.fetchProfile(s, fmt.Sprint("-server", i+1)) })
		}
		before, err := s.CPUTime()
		if err != nil {
			return nil, err
		}
		cpu -= before
	}
	var work Work
	sample, err := e.Measure(func() (_ Work, err error) {
		work, err = f()
		return work, err
	})
	for _, s := range servers {
		after, cpuErr := s.CPUTime()
		cpu, err = cpu+after, errors.Join(err, cpuErr)
	}
	if err = errors.Join(err, profiles.Wait()); err != nil {
		return nil, err
	}
	sample[ClientCPU], sample[CPU] = sample[CPU], perGiB(cpu, work)
	return sample, nil
}

func (e *Env) fetchProfile(s *Server, suffix string) error {
	resp, err := http.Get("http://" + s.Addr + "/debug/pprof/profile?seconds=1")
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("profiling the daemon: %s", resp.Status)
	}
	file, err := e.createProfile(suffix)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, resp.Body)
	return errors.Join(err, file.Close())
}

// Congestion names the machine's default TCP congestion control.
func Congestion() string {
	name, err := os.ReadFile("/proc/sys/net/ipv4/tcp_congestion_control")
	if err != nil {
		return "unknown"
	}
	return string(bytes.TrimSpace(name))
}

// SetCongestion picks the congestion control of the server's future connections.
// It borrows the listening socket, for servers that have no such setting.
func (s *Server) SetCongestion(name string) error {
	process, err := unix.PidfdOpen(s.pid, 0)
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	defer unix.Close(process)
	for theirs := range 64 {
		fd, err := unix.PidfdGetfd(process, theirs, 0)
		if err != nil {
			continue
		}
		defer unix.Close(fd)
		if listens, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listens == 1 {
			return unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, name)
		}
	}
	return fmt.Errorf("cannot reach the socket that listens on %s", s.Addr)
}
