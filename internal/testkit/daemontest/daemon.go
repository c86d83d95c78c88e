package daemontest

import (
	"bytes"
	"crypto/tls"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/net/client"
)

// A Daemon is a running "blockd serve".
type Daemon struct {
	URL string
	// Options are for the clients made from now on.
	Options client.Options

	t      testing.TB
	cmd    *exec.Cmd
	log    logBuffer
	exited chan struct{}
}

var listening = regexp.MustCompile(`msg=listening url=(\S+) `)

// Start starts a daemon and returns when it is ready.
func Start(t testing.TB, cmd *exec.Cmd) *Daemon {
	t.Helper()
	d := &Daemon{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stderr = &d.log
	blocktest.Must(t, cmd.Start())
	go func() {
		defer close(d.exited)
		_ = cmd.Wait() // ProcessState has the outcome
	}()
	t.Cleanup(func() {
		<-d.exited // the test's context has killed it
		if t.Failed() {
			t.Logf("the daemon's log:\n%s", d.Log())
		}
	})
	blocktest.Eventually(t, "the daemon listens", func() bool {
		d.wantRunning()
		if match := listening.FindStringSubmatch(d.Log()); match != nil {
			d.URL = match[1]
		}
		return d.URL != ""
	})
	return d
}

func (d *Daemon) wantRunning() {
	d.t.Helper()
	select {
	case <-d.exited:
		d.t.Fatalf("the daemon has ended: %v", d.cmd.ProcessState)
	default:
	}
}

// PID returns the daemon's process id.
func (d *Daemon) PID() int { return d.cmd.Process.Pid }

// Log returns what the daemon has written to standard error.
func (d *Daemon) Log() string { return d.log.String() }

// Client returns a client of the daemon, which is closed when the test ends.
func (d *Daemon) Client() *client.Client {
	d.t.Helper()
	c, err := client.Dial(d.t.Context(), d.URL, d.Options)
	blocktest.Must(d.t, err)
	d.t.Cleanup(func() { c.Close() })
	return c
}

// HTTP returns a client that trusts whatever certificate the daemon has.
func (d *Daemon) HTTP() *http.Client {
	return &http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
}

// Signal sends a signal, and does not wait.
func (d *Daemon) Signal(signal os.Signal) { blocktest.Must(d.t, d.cmd.Process.Signal(signal)) }

// Wait returns the exit status of a daemon that is about to end by itself.
func (d *Daemon) Wait() int {
	d.t.Helper()
	select {
	case <-d.exited:
	case <-time.After(2 * time.Minute):
		d.t.Fatal("the daemon has not ended")
	}
	return d.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM, and fails the test unless the daemon then exits with 0.
func (d *Daemon) Stop() {
	d.t.Helper()
	d.end(syscall.SIGTERM)
	if !d.cmd.ProcessState.Success() {
		d.t.Fatalf("after SIGTERM: %v", d.cmd.ProcessState)
	}
}

// Kill sends SIGKILL, and fails the test if the daemon had already ended.
func (d *Daemon) Kill() {
	d.t.Helper()
	d.end(syscall.SIGKILL)
}

func (d *Daemon) end(signal os.Signal) {
	d.t.Helper()
	d.wantRunning()
	d.Signal(signal)
	d.Wait()
}

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
