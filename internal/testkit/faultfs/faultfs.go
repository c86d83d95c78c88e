// Package faultfs puts a test between a store and its files. The files are real,
// so they can be mapped and sent, but any call can be failed, delayed or left
// out, the filesystem can be made small, and the process or the power can be
// taken away at any call. No fsync reaches the device, which keeps tests quick.
// A simulation can do without the real files.
package faultfs

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/blockd/blockd/internal/vfs"
)

// An Op is a kind of call.
type Op string

// The calls, named after the methods of [vfs.Dir] and [vfs.File].
const (
	OpenDir  Op = "opendir"
	List     Op = "list"
	Create   Op = "create"
	Open     Op = "open"
	Size     Op = "size"
	Remove   Op = "remove"
	Rename   Op = "rename"
	SyncDir  Op = "syncdir"
	Space    Op = "space"
	Read     Op = "read"
	Write    Op = "write"
	Allocate Op = "allocate"
	Truncate Op = "truncate"
	Sync     Op = "sync"
	Map      Op = "map"
	Send     Op = "send"
)

// A Call is one use of a file or directory.
type Call struct {
	Op   Op
	Path string
}

// A Hook stands in for every call, concurrently. It returns what do returns, or
// else does not call it. Then an error fails the call as a kernel might, after
// part of a write or with the unsynced bytes forgotten, and nil only pretends.
type Hook func(call Call, do func() error) error

// Failing returns a hook that fails all calls of some kinds.
func Failing(err error, ops ...Op) Hook {
	return func(call Call, do func() error) error {
		for _, op := range ops {
			if call.Op == op {
				return err
			}
		}
		return do()
	}
}

// ErrHalted is what calls return after [FS.Halt]. A hook that returns it halts
// the process in the middle of that call.
var ErrHalted = errors.New("the process is dead")

// An FS is safe for concurrent use.
type FS struct {
	hook           atomic.Pointer[Hook]
	open, mostOpen atomic.Int64

	mu       sync.Mutex // held during each real call, so that the shadows agree with the files
	random   *rand.Rand
	halted   bool
	counts   map[Op]int
	capacity int64
	volatile bool
	inMemory bool
	dirs     map[string]*shadowDir
}

// New returns a filesystem on which calls can fail, but the power cannot.
func New() *FS {
	return &FS{random: rand.New(rand.NewPCG(0, 0)), counts: map[Op]int{}, dirs: map[string]*shadowDir{}}
}

// NewVolatile returns a filesystem that knows what has been synced, for
// [FS.CutPower]. It keeps a copy of every file in memory. Directories must be
// empty when it first opens them, and be changed through it alone.
func NewVolatile(seed uint64) *FS {
	f := New()
	f.random, f.volatile = rand.New(rand.NewPCG(seed, 0)), true
	return f
}

// SetHook replaces the hook. Nil lets every call through.
func (f *FS) SetHook(hook Hook) { f.hook.Store(&hook) }

// SetCapacity bounds the bytes in each directory. Zero means the real bound.
func (f *FS) SetCapacity(bytes int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.capacity = bytes
}

// Count returns how many calls of a kind have been made.
func (f *FS) Count(op Op) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.counts[op]
}

// OpenFiles returns how many files are open, and the most that ever were.
func (f *FS) OpenFiles() (now, most int) { return int(f.open.Load()), int(f.mostOpen.Load()) }

// Halt kills the process as far as its files can tell: no call has any effect
// from now on. Close the store, then call Restart or CutPower.
func (f *FS) Halt() { f.setHalted(true) }

// Restart lets a new process in, which finds all that the last one wrote.
func (f *FS) Restart() { f.setHalted(false) }

func (f *FS) setHalted(halted bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.halted = halted
}

// Halted reports whether the process is dead.
func (f *FS) Halted() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.halted
}

// CutPower leaves in the files what was synced and a random share of the rest,
// and restarts. No file may be open or mapped.
func (f *FS) CutPower() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.halted = false
	share := []float64{0, 0.1, 0.5, 0.9, 0.99}[f.random.IntN(5)]
	for _, path := range sortedKeys(f.dirs) {
		stale := f.dirs[path].cut(luck{f.random, share})
		if f.inMemory {
			continue
		}
		if err := f.dirs[path].restore(path, stale); err != nil {
			return err
		}
	}
	return nil
}

// call runs do through the hook. If the hook fails the call instead, partly, which
// may be nil, does what a failing call might have done. Both run under f.mu.
func (f *FS) call(op Op, path string, do func() error, partly func()) error {
	var done bool
	run := func() error {
		f.mu.Lock()
		defer f.mu.Unlock()
		if done = true; f.halted {
			return ErrHalted
		}
		f.counts[op]++
		return do()
	}
	hook := f.hook.Load()
	if hook == nil || *hook == nil {
		return run()
	}
	err := (*hook)(Call{op, path}, run)
	if done || err == nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	halts := errors.Is(err, ErrHalted)
	if partly != nil && !f.halted && (!halts || op != Sync) {
		partly()
	}
	f.halted = f.halted || halts
	return &fs.PathError{Op: string(op), Path: path, Err: err}
}

// free returns what is left of a directory's capacity. f.mu is held.
func (f *FS) free(dir string) int64 {
	free := f.capacity
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			free -= blocks(info.Size())
		}
	}
	return max(free, 0)
}

func blocks(size int64) int64 { return (size + 4095) &^ 4095 }

// admit fails if a file cannot grow to a size. f.mu is held.
func (f *FS) admit(path string, size int64) error {
	if f.capacity == 0 {
		return nil
	}
	if info, err := os.Stat(path); err == nil && size > blocks(info.Size()) && size-blocks(info.Size()) > f.free(filepath.Dir(path)) {
		return &fs.PathError{Op: "grow", Path: path, Err: syscall.ENOSPC}
	}
	return nil
}

// OpenDir is for [vfs.Env].
func (f *FS) OpenDir(path string, readOnly bool) (vfs.Dir, error) {
	d := &dir{fs: f, path: path}
	err := f.call(OpenDir, path, func() (err error) {
		if f.volatile && f.dirs[path] == nil {
			f.dirs[path] = newShadowDir()
		}
		d.shadow = f.dirs[path]
		if f.inMemory {
			d.Dir = memoryDir{path, d.shadow}
			return nil
		}
		d.Dir, err = vfs.OpenDir(path, readOnly)
		return err
	}, nil)
	if err != nil {
		return nil, err
	}
	return d, nil
}
