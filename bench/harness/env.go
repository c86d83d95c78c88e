package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// An Env is the scope of a case or of one run: what is started or created in it
// ends with it.
type Env struct {
	Config
	// Ctx ends when the user interrupts.
	Ctx context.Context

	name     string // names profiles
	root     *Env
	daemon   string // in the root, the blockd command once it is built
	share    *share // in the root
	cleanups []func() error
}

func newEnv(ctx context.Context, c Config) *Env {
	e := &Env{Config: c, Ctx: ctx}
	e.root = e
	e.Cleanup(e.endShare)
	return e
}

func (e *Env) sub(name string) *Env {
	return &Env{Config: e.Config, Ctx: e.Ctx, name: name, root: e.root}
}

// Cleanup has f called when the scope ends, last added first. Its error fails the case.
func (e *Env) Cleanup(f func() error) { e.cleanups = append(e.cleanups, f) }

func (e *Env) close() (err error) {
	for _, f := range slices.Backward(e.cleanups) {
		err = errors.Join(err, f())
	}
	return err
}

// TempDir makes a directory below -dir.
func (e *Env) TempDir() (string, error) {
	dir, err := os.MkdirTemp(e.Dir, "blockd-bench-")
	if err != nil {
		return "", err
	}
	e.Cleanup(func() error { return os.RemoveAll(dir) })
	return filepath.Abs(dir)
}

// Scaled multiplies n by -scale, but returns no less than least.
func (e *Env) Scaled(n, least int) int { return max(least, int(float64(n)*e.Scale)) }

// Duration multiplies d by -scale.
func (e *Env) Duration(d time.Duration) time.Duration {
	return time.Duration(e.Scaled(int(d), int(10*time.Millisecond)))
}

// run runs c once. Neither the garbage nor the dirty pages of the contender
// before it are left for c to pay for.
func (e *Env) run(c Contender, round int) (Sample, error) {
	debug.FreeOSMemory()
	if err := errors.Join(e.Ctx.Err(), SyncFS(e.Dir)); err != nil {
		return nil, err
	}
	env := e.sub(fmt.Sprintf("%s-%s-%d", e.name, c.Name, round+1))
	sample, err := c.Run(env)
	if err = errors.Join(err, env.close()); err != nil {
		return nil, fmt.Errorf("%s: %w", c.Name, err)
	}
	return sample, nil
}

// SyncFS writes out the dirty pages of the file system that holds dir.
func SyncFS(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(f.Fd())))
}
