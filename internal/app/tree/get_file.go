package tree

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"

	"github.com/blockd/blockd"
)

// GetFile writes block to the named file. A regular file, or the one that a
// link leads to, is replaced only when the new one is complete.
func GetFile(ctx context.Context, block *blockd.Block, name string, advance func(int64)) error {
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		f, err := os.OpenFile(name, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		err = Copy(ctx, f, block, advance)
		return errors.Join(err, f.Close())
	}
	if target, err := filepath.EvalSymlinks(name); err == nil {
		name = target
	}
	root, err := os.OpenRoot(filepath.Dir(name))
	if err != nil {
		return err
	}
	defer root.Close()
	if err := replace(ctx, root, filepath.Base(name), block, advance); err != nil {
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
		return localError{errors.Unwrap(err)} // the temporary name would mean nothing to the user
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
	if err := Copy(ctx, f, block, advance); err != nil {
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

// Copy writes all of block to w, unless ctx ends first. It tells advance of each step's bytes.
func Copy(ctx context.Context, w io.Writer, block *blockd.Block, advance func(int64)) error {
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
