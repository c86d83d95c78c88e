package daemontest

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/gotool"
)

const firstRelease = "2fba37d"

// FirstRelease returns a directory with the tree of the first release, and its command,
// built. It needs git, and a clone that has that commit.
func FirstRelease(t testing.TB) (tree, program string) {
	root, err := gotool.Root()
	blocktest.Must(t, err)
	tree, archive := t.TempDir(), filepath.Join(t.TempDir(), "tree.tar")
	for _, args := range [][]string{{"git", "-C", root, "archive", "-o", archive, firstRelease}, {"tar", "-C", tree, "-xf", archive}} {
		if out, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("this test needs a clone with the commit %s: %v: %s", firstRelease, err, out)
		}
	}
	program = filepath.Join(tree, "blockd")
	_, err = gotool.Run(nil, "build", "-C", tree, "-buildvcs=false", "-o", program, "./cmd/blockd")
	blocktest.Must(t, err)
	return tree, program
}
