// Package replay builds test programs that do exactly the same on every run with one
// seed, whatever else the machine is doing.
//
// Package synctest fixes the clock, but leaves much else to chance. So the program is
// built with a few lines of Go's runtime changed, through the -overlay flag, and runs on
// one processor. Within a bubble, the seed then decides:
//
//   - which goroutine runs next, and whether it gives way before it takes a mutex;
//   - the case that a select takes, and the order of timers that are due at once;
//   - the order of maps, the seeds of package maphash, and the numbers of math/rand.
//
// The code under test needs no care, unless it asks the kernel or goes by addresses. A
// goroutine that waits for a mutex counts as blocked, so time can pass while one is held.
//
// A program runs one bubble. It seeds crypto/rand itself, with package cryptotest. No
// garbage is collected, except by a call of runtime.GC right after synctest.Wait.
package replay

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/blockd/blockd/internal/testkit/gotool"
)

// An Edit replaces a text wherever it occurs in a file. It must occur.
type Edit struct{ File, Old, New string }

// atStart is an edit that puts a statement first in a function.
func atStart(file, signature, statement string) Edit {
	return Edit{file, signature + " {\n", signature + " {\n" + statement + "\n"}
}

// runtimeEdits apply below GOROOT/src. What they call is in testdata.
var runtimeEdits = []Edit{
	// The bubble has a run queue of its own, and nothing is preempted for taking long.
	atStart("runtime/proc.go", "func runqput(pp *p, gp *g, next bool)", "if bubblePut(gp) { return }"),
	atStart("runtime/proc.go", "func globrunqput(gp *g)", "if bubblePut(gp) { return }"),
	atStart("runtime/proc.go", "func runqget(pp *p) (gp *g, inheritTime bool)", "if bubbleReady > 0 { return bubbleGet(), false }"),
	atStart("runtime/proc.go", "func retake(now int64) uint32", "if true { return 0 }"),

	// Mutexes take no notice of real time.
	atStart("sync/mutex.go", "func (m *Mutex) Lock()", "runtime_bubbleYield()"),
	atStart("runtime/sema.go", "func internal_sync_nanotime() int64", "if true { return 1 }"),
	atStart("runtime/runtime2.go", "func (w waitReason) isIdleInSynctest() bool", "if w.isMutexWait() { return true }"),

	// All chance comes from the seed.
	{"runtime/rand.go", "globalRand.state.Init(*seed)", "globalRand.state.Init([32]byte{})"},
	atStart("runtime/rand.go", "func rand() uint64", "if getg().bubble != nil { return bubbleRand() }"),
	{"runtime/select.go", "cheaprandn(", "randn("},
	{"runtime/time.go", "t.rand = cheaprand()", "t.rand = uint32(bubbleRand())"},

	// The order of a map does not depend on addresses.
	{"internal/runtime/maps/map.go", ".Hasher(", ".HashWithoutAddress("},
	{"internal/runtime/maps/table.go", ".Hasher(", ".HashWithoutAddress("},
	{"internal/runtime/maps/runtime.go", ".Hasher(", ".HashWithoutAddress("},
	{"internal/runtime/maps/runtime_fast32.go", ".Hasher(", ".HashWithoutAddress("},
	{"internal/runtime/maps/runtime_fast64.go", ".Hasher(", ".HashWithoutAddress("},

	// This is only for speed: a process that lives so briefly spends much on page faults.
	{"runtime/mem.go", "sysMapOS(v, n, vmaName)", "sysMapOS(v, n, vmaName); sysHugePageOS(v, n)"},
}

// runtimeFiles are added below GOROOT/src, from testdata.
var runtimeFiles = map[string]string{
	"runtime/replay.go":      "runtime.go",
	"sync/replay.go":         "sync.go",
	"internal/abi/replay.go": "abi.go",
}

// A Recipe says how to build a program. Its paths are relative to the module's root.
type Recipe struct {
	// Package is the one whose tests make up the program.
	Package string
	// Files maps those that only this build has to where their contents are.
	Files map[string]string
	Edits []Edit
}

// A Program is the path of an executable.
type Program string

// Build puts the program, and the files that it is built from, in an empty directory.
func (r Recipe) Build(dir string) (Program, error) {
	root, err := gotool.Root()
	if err != nil {
		return "", err
	}
	goroot, err := linkGoroot(dir)
	if err != nil {
		return "", err
	}
	o := overlay{dir: dir, Replace: map[string]string{}}
	if err := o.add(filepath.Join(goroot, "src"), runtimeEdits, runtimeFiles, filepath.Join(root, "internal/testkit/replay/testdata")); err != nil {
		return "", fmt.Errorf("package replay does not fit this version of Go: %w", err)
	}
	if err := o.add(root, r.Edits, r.Files, root); err != nil {
		return "", err
	}
	list, err := o.save()
	if err != nil {
		return "", err
	}
	program := filepath.Join(dir, "program")
	_, err = gotool.Run([]string{"GOROOT=" + goroot, "CGO_ENABLED=0"},
		"test", "-C", root, "-c", "-vet=off", "-trimpath", "-ldflags=-w", "-overlay", list, "-o", program, r.Package)
	return Program(program), err
}

// linkGoroot returns another path to GOROOT. A toolchain that the go command has
// downloaded lies in the module cache, on which it allows no overlay.
func linkGoroot(dir string) (string, error) {
	goroot, err := gotool.Run(nil, "env", "GOROOT")
	if err != nil {
		return "", err
	}
	link := filepath.Join(dir, "goroot")
	return link, os.Symlink(goroot, link)
}

// Command prepares a run. If ctx ends first, the program prints its goroutines and exits.
func (p Program) Command(ctx context.Context, seed uint64, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, string(p), args...)
	cmd.Env = []string{"GOMAXPROCS=1", "GOGC=off", fmt.Sprint("REPLAY_SEED=", seed)}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGQUIT) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// An overlay is what the go command's flag of that name reads.
type overlay struct {
	dir     string
	Replace map[string]string
}

// add changes the tree below base. The contents of new files are below source.
func (o *overlay) add(base string, edits []Edit, files map[string]string, source string) error {
	for name, content := range files {
		o.Replace[filepath.Join(base, name)] = filepath.Join(source, content)
	}
	for _, edit := range edits {
		if err := o.edit(filepath.Join(base, edit.File), edit); err != nil {
			return err
		}
	}
	return nil
}

func (o *overlay) edit(path string, edit Edit) error {
	text, err := os.ReadFile(cmp.Or(o.Replace[path], path))
	if err != nil {
		return err
	}
	if !strings.Contains(string(text), edit.Old) {
		return fmt.Errorf("%s does not have the text %q", edit.File, edit.Old)
	}
	o.Replace[path] = filepath.Join(o.dir, strings.ReplaceAll(edit.File, "/", "-"))
	return os.WriteFile(o.Replace[path], []byte(strings.ReplaceAll(string(text), edit.Old, edit.New)), 0o600)
}

func (o *overlay) save() (path string, err error) {
	text, err := json.Marshal(o)
	if err != nil {
		return "", err
	}
	path = filepath.Join(o.dir, "overlay.json")
	return path, os.WriteFile(path, text, 0o600)
}
