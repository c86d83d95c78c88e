package etcdtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// build returns the path of the server in Go's build cache, where it stays for later runs.
var build = sync.OnceValues(func() (string, error) {
	root, err := goCommand("list", "-m", "-f", "{{.Dir}}", "github.com/blockd/blockd")
	if err != nil {
		return "", err
	}
	module, err := os.Open(filepath.Join(root, "systest"))
	if err != nil {
		return "", err
	}
	defer module.Close()
	// Packages are tested in parallel. With the lock only one of them compiles the
	// server, and none runs it while another is writing it.
	if err := syscall.Flock(int(module.Fd()), syscall.LOCK_EX); err != nil {
		return "", fmt.Errorf("lock %s: %w", module.Name(), err)
	}
	return goCommand("tool", "-C", module.Name(), "-n", "etcd")
})

func goCommand(args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command("go", args...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0") // so that tests with and without -race share one build
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
