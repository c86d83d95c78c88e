// Package daemontest builds the blockd command and runs it for tests: as a
// daemon on a free loopback port, which can be signalled and watched, or as one
// of the other commands. A process sees none of the caller's BLOCKD_ variables,
// starts in an empty directory, and does not outlive its test.
package daemontest

import (
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/blockd/blockd/internal/testkit/gotool"
)

var binary string

// Main builds the command, runs the tests and exits. Call it from TestMain.
func Main(m *testing.M) {
	code, err := buildAndRun(m)
	if err != nil {
		log.Fatalln("building blockd:", err)
	}
	os.Exit(code)
}

func buildAndRun(m *testing.M) (code int, err error) {
	root, err := gotool.Root()
	if err != nil {
		return 0, err
	}
	dir, err := os.MkdirTemp("", "blockd-test-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "blockd")
	if _, err := gotool.Run(nil, "build", "-C", root, "-buildvcs=false", "-o", binary, "./cmd/blockd"); err != nil {
		return 0, err
	}
	return m.Run(), nil
}

// Command returns blockd with args, ready to be started.
func Command(t testing.TB, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), binary, args...)
	cmd.Dir = t.TempDir()
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "BLOCKD_") })
	return cmd
}

// A Result is what a command left behind.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Run runs a command to its end.
func Run(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if cmd.ProcessState == nil { // it did not even start
		t.Fatal(err)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Serve returns the command that serves dir on a free port.
func Serve(t testing.TB, dir string, args ...string) *exec.Cmd {
	return Command(t, append([]string{"serve", "--listen", "127.0.0.1:0", "--dir", dir}, args...)...)
}

// After makes cmd's process run a line of shell, such as "ulimit -n 128", before
// it becomes blockd.
func After(script string, cmd *exec.Cmd) *exec.Cmd {
	cmd.Args = append([]string{"sh", "-c", script + ` && exec "$0" "$@"`}, cmd.Args...)
	cmd.Path = "/bin/sh"
	return cmd
}

// SocketPath returns a path for a Unix socket. One in t.TempDir could be too long.
func SocketPath(t testing.TB) string {
	dir, err := os.MkdirTemp("", "blockd") //nolint:usetesting // see above
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return filepath.Join(dir, "socket")
}
