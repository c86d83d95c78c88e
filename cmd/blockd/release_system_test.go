//go:build system

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/blockapi"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/conformance"
	"github.com/blockd/blockd/internal/testkit/daemontest"
)

func TestTheFirstReleaseWorksWithThisOneBothWaysRound(t *testing.T) {
	tree, first := daemontest.FirstRelease(t)
	asFirst := func(cmd *exec.Cmd) *exec.Cmd {
		cmd.Path = first
		return cmd
	}

	t.Run("its daemon", func(t *testing.T) {
		conformance.Run(t, func(t *testing.T, o blockd.Options) blockapi.Store {
			serve := daemontest.Serve(t, t.TempDir(), "--memory", fmt.Sprint(o.Memory), "--disk", fmt.Sprint(o.Disk))
			return daemontest.Start(t, asFirst(serve)).Client()
		})
	})

	t.Run("its client", func(t *testing.T) {
		source, err := os.ReadFile("testdata/first_client_test.go")
		must(t, err)
		writeFile(t, filepath.Join(tree, "internal", "mixed", "mixed_test.go"), string(source))
		later := daemontest.Command(t)
		cmd := exec.CommandContext(t.Context(), "go", "test", "-C", tree, "-count=1", "-v", "./internal/mixed")
		cmd.Env = slices.Concat(later.Env, []string{"LATER_DAEMON=" + later.Path})
		if r := daemontest.Run(t, cmd); r.Code != 0 || !strings.Contains(r.Stdout, "--- PASS: TestAgainstALaterDaemon/") {
			t.Error(r.Stdout, r.Stderr)
		}
	})

	t.Run("commands", func(t *testing.T) {
		data := string(blocktest.Data(1, 3<<20))
		for _, serve := range []*exec.Cmd{daemontest.Serve(t, t.TempDir()), asFirst(daemontest.Serve(t, t.TempDir()))} {
			url := daemontest.Start(t, serve).URL
			as(t, "--server", url).ok(data, "put", "a", "--durable")
			for want, args := range map[string][]string{data: {"get", "a"}, "a\n": {"ls"}, "locks": {"status"}} {
				r := daemontest.Run(t, asFirst(daemontest.Command(t, append(args, "--server", url)...)))
				if r.Code != 0 || !strings.Contains(r.Stdout, want) {
					t.Errorf("%q: exit %d: %s", args, r.Code, r.Stderr)
				}
			}
			as(t, "--server", url).ok("", "status")
		}
	})
}
