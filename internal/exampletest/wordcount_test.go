// Package exampletest has the tests of the examples that need internal packages, so that an
// example's folder can be copied out whole.
package exampletest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/gotool"
)

func TestACopyWorksInAModuleOfItsOwn(t *testing.T) {
	const blockd = "github.com/blockd/blockd"
	root, err := gotool.Root()
	blocktest.Must(t, err)
	module, folder := t.TempDir(), t.TempDir()
	blocktest.Must(t, os.CopyFS(module, os.DirFS(filepath.Join(root, "examples", "wordcount"))))
	// With blockd's own requirements, the build has nothing to download.
	for _, name := range []string{"go.mod", "go.sum"} {
		content, err := os.ReadFile(filepath.Join(root, name))
		blocktest.Must(t, err)
		blocktest.Must(t, os.WriteFile(filepath.Join(module, name), content, 0o600))
	}
	_, err = gotool.Run(nil, "mod", "edit", "-C", module, "-module", "example.com/wordcount", "-require", blockd+"@v0.0.0", "-replace", blockd+"="+root)
	blocktest.Must(t, err)
	_, err = gotool.Run(nil, "vet", "-C", module, "-tags", "system", ".") // which compiles its tests too
	blocktest.Must(t, err)

	blocktest.Must(t, os.WriteFile(filepath.Join(folder, "text"), []byte("copy copy"), 0o600))
	out, err := gotool.Run(nil, "run", "-C", module, ".", "--memory", "16m", folder)
	if err != nil || out != "2 copy" {
		t.Errorf("it printed %q: %v", out, err)
	}
}
