package etcdtest

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/blockd/blockd/internal/testkit/gotool"
)

// build returns the path of the server in Go's build cache, where it stays for later runs.
var build = sync.OnceValues(func() (string, error) {
	root, err := gotool.Root()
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
	// Without cgo, tests with and without -race share one build.
	return gotool.Run([]string{"CGO_ENABLED=0"}, "tool", "-C", module.Name(), "-n", "etcd")
})
