// This file is copied into the tree of the first release, and compiled there.
package mixed

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/blockapi"
	"github.com/blockd/blockd/internal/conformance"
	"github.com/blockd/blockd/internal/daemontest"
)

func TestAgainstALaterDaemon(t *testing.T) {
	conformance.Run(t, func(t *testing.T, o blockd.Options) blockapi.Store {
		return daemontest.Start(t, exec.CommandContext(t.Context(), os.Getenv("LATER_DAEMON"), "serve", "--listen", "127.0.0.1:0",
			"--dir", t.TempDir(), "--memory", fmt.Sprint(o.Memory), "--disk", fmt.Sprint(o.Disk))).Client()
	})
}
