// Package gotool runs the go command for tests, which build their own programs.
package gotool

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// Run returns what the go command prints, without the space around it. The variables
// in env are added to its environment.
func Run(env []string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command("go", args...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

// Root returns the directory of the root module, from any of the repository's modules.
func Root() (string, error) {
	return Run(nil, "list", "-m", "-f", "{{.Dir}}", "github.com/blockd/blockd")
}
