package tree

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/blockapi"
)

// Get writes the blocks under prefix to files below dir, which it creates. No
// id and no link in dir can lead it outside, and a file appears under its name
// only when complete.
func Get(ctx context.Context, store blockapi.Store, prefix, dir string, watcher Watcher, options ...blockd.ReadOption) (Summary, error) {
	t := &transfer{watcher: watcher}
	if err := t.planGet(ctx, store, prefix); err != nil {
		return t.summary, err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return t.summary, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return t.summary, err
	}
	defer root.Close()

	return t.run(ctx, func(ctx context.Context, j job, advance func(int64)) (int64, error) {
		block, err := store.Get(ctx, j.id, options...)
		if err != nil {
			return 0, err
		}
		defer block.Close()
		if err := root.MkdirAll(path.Dir(j.name), 0o777); err != nil {
			return 0, localError{err}
		}
		return block.Size(), replace(ctx, root, j.name, block, advance)
	})
}

func (t *transfer) planGet(ctx context.Context, store blockapi.Store, prefix string) error {
	files := map[string]string{} // the id for each name
	for info, err := range store.List(ctx, prefix) {
		if err != nil {
			return err
		}
		name := strings.TrimPrefix(info.ID, prefix)
		if prefix != "" && !strings.HasSuffix(prefix, "/") {
			name = strings.TrimPrefix(name, "/") // "logs" for "logs/"
		}
		if err := checkName(name, files); err != nil {
			t.skip(info.ID, err)
			continue
		}
		files[name] = info.ID
		t.jobs = append(t.jobs, job{info.ID, name, info.Size})
	}
	return nil
}

// checkName says why name cannot be a file beside those already planned.
func checkName(name string, files map[string]string) error {
	if !fs.ValidPath(name) || name == "." {
		return fmt.Errorf("%q is not the path of a file below the directory", name)
	}
	for ; name != "."; name = path.Dir(name) {
		if id, taken := files[name]; taken {
			return fmt.Errorf("the path %q is taken by block %q", name, id)
		}
	}
	return nil
}

// GetFile writes block to the named file. A regular file, or the one that a
// link leads to, is replaced only when the new one is complete.
func GetFile(ctx context.Context, block *blockd.Block, name string) error {
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		f, err := os.OpenFile(name, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return errors.Join(Copy(ctx, f, block), f.Close())
	}
	if target, err := filepath.EvalSymlinks(name); err == nil {
		name = target
	}
	root, err := os.OpenRoot(filepath.Dir(name))
	if err != nil {
		return err
	}
	defer root.Close()
	if err := replace(ctx, root, filepath.Base(name), block, func(int64) {}); err != nil {
		return fmt.Errorf("write %s: %w", name, err)
	}
	return nil
}

// replace writes block beside name and then renames it. A file that was there
// passes on its permissions.
func replace(ctx context.Context, root *os.Root, name string, block *blockd.Block, advance func(int64)) (err error) {
	temporary := path.Join(path.Dir(name), ".blockd-"+rand.Text())
	f, err := root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return localError{errors.Unwrap(err)} // without a name that means nothing to the user
	}
	defer func() {
		if err != nil {
			f.Close()
			_ = root.Remove(temporary) // err says more than this could
		}
	}()
	if old, err := root.Lstat(name); err == nil && old.Mode().IsRegular() {
		if err := f.Chmod(old.Mode().Perm()); err != nil {
			return localError{err}
		}
	}
	if err := copyInSteps(ctx, f, block, advance); err != nil {
		return err
	}
	if err := f.Close(); err != nil {
		return err
	}
	if err := root.Rename(temporary, name); err != nil {
		return localError{errors.Unwrap(err)}
	}
	return nil
}

// Copy writes all of block to w, unless ctx ends first.
func Copy(ctx context.Context, w io.Writer, block *blockd.Block) error {
	return copyInSteps(ctx, w, block, func(int64) {})
}

func copyInSteps(ctx context.Context, w io.Writer, block *blockd.Block, advance func(int64)) error {
	const step = 4 << 20
	for off := int64(0); off < block.Size(); off += step {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		n, err := block.WriteRangeTo(w, off, step)
		advance(n)
		if err != nil {
			return err
		}
	}
	return nil
}
