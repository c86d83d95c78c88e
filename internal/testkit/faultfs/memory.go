package faultfs

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/blockd/blockd/internal/vfs"
)

// NewInMemory is [NewVolatile] without the real files, so it makes no system call. Its
// mappings are plain memory, and it cannot send.
func NewInMemory(seed uint64) *FS {
	f := NewVolatile(seed)
	f.inMemory = true
	return f
}

// Files lists the paths in a directory of a volatile filesystem.
func (f *FS) Files(dir string) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.files(dir)
}

func (f *FS) files(dir string) (paths []string) {
	if d := f.dirs[dir]; d != nil {
		for _, name := range sortedKeys(d.current) {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

// Used returns the bytes that a file or a directory of a volatile filesystem takes, in
// whole blocks.
func (f *FS) Used(path string) (bytes int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if d := f.dirs[path]; d != nil {
		for _, file := range d.current {
			bytes += blocks(int64(len(file.current)))
		}
	} else if d := f.dirs[filepath.Dir(path)]; d != nil && d.current[filepath.Base(path)] != nil {
		bytes = blocks(int64(len(d.current[filepath.Base(path)].current)))
	}
	return bytes
}

// RemoveAll removes a file or a directory that is in memory, for good, as another program
// might. Whoever has a file open can still use it. It returns the paths that a directory held.
func (f *FS) RemoveAll(path string) (held []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if d := f.dirs[path]; d != nil {
		held = f.files(path)
		clear(d.current)
		d.removed = true
		delete(f.dirs, path)
	} else if d := f.dirs[filepath.Dir(path)]; d != nil {
		name := filepath.Base(path)
		delete(d.current, name)
		delete(d.durable, name)
		d.moves = slices.DeleteFunc(d.moves, func(m move) bool { return m.to == name })
	}
	return held
}

// A memoryDir stands in for a real directory by reading its shadow. It only says whether
// a change is possible: [dir] makes that in the shadow, as it does for a real one.
type memoryDir struct {
	path   string
	shadow *shadowDir
}

func (d memoryDir) missing(op Op, name string) error {
	return &fs.PathError{Op: string(op), Path: filepath.Join(d.path, name), Err: syscall.ENOENT}
}

func (d memoryDir) need(op Op, name string) error {
	if d.shadow.current[name] == nil {
		return d.missing(op, name)
	}
	return nil
}

func (d memoryDir) List() ([]string, error) {
	if d.shadow.removed {
		return nil, d.missing(List, "")
	}
	return sortedKeys(d.shadow.current), nil
}

func (d memoryDir) Create(name string) (vfs.File, error) {
	if d.shadow.removed {
		return nil, d.missing(Create, name)
	}
	return memoryFile{d.shadow.open(name, false)}, nil
}

func (d memoryDir) Open(name string) (vfs.File, error) {
	return memoryFile{d.shadow.current[name]}, d.need(Open, name)
}

func (d memoryDir) Size(name string) (int64, error) {
	if err := d.need(Size, name); err != nil {
		return 0, err
	}
	return int64(len(d.shadow.current[name].current)), nil
}

func (d memoryDir) Remove(name string) error            { return d.need(Remove, name) }
func (d memoryDir) Rename(from, _ string) error         { return d.need(Rename, from) }
func (memoryDir) Sync() error                           { return nil }
func (memoryDir) Space() (total, free int64, err error) { return 1 << 36, 1 << 36, nil }
func (memoryDir) Footprint(size int64) int64            { return blocks(size) + 256 }
func (memoryDir) Close() error                          { return nil }

// A memoryFile is to a file what a [memoryDir] is to a directory.
type memoryFile struct{ shadow *shadowFile }

func (f memoryFile) ReadAt(p []byte, off int64) (int, error) {
	content := f.shadow.current
	n := copy(p, content[min(int(off), len(content)):])
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (f memoryFile) Map(size int64) (vfs.Mapping, error) { return f.shadow.view(int(size)), nil }

func (memoryFile) Send(uintptr, int64, int) (int, error) { return 0, errors.ErrUnsupported }
func (memoryFile) WriteAt(int64, ...[]byte) error        { return nil }
func (memoryFile) Allocate(_, _ int64) error             { return nil }
func (memoryFile) Truncate(int64) error                  { return nil }
func (memoryFile) Sync() error                           { return nil }
func (memoryFile) SendBack(int64, int64)                 {}
func (memoryFile) Uncache()                              {}
func (memoryFile) Preload(int64)                         {}
func (memoryFile) Close() error                          { return nil }
