package tree

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/blockapi"
)

// Put stores the regular files below dir. It follows no link below dir. It leaves out
// the store's own directories and, with IfAbsent, a file whose id is taken.
func Put(ctx context.Context, store blockapi.Store, prefix, dir string, own []string, watcher Watcher, options ...blockd.PutOption) (Summary, error) {
	if prefix != "" {
		if err := blockd.CheckID(prefix); err != nil {
			return Summary{}, err
		}
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return Summary{}, err
	}
	defer root.Close()

	t := &transfer{watcher: watcher}
	err = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			t.skip(name, err)
		case !entry.IsDir():
			if err := t.planPut(prefix+name, name, entry); err != nil {
				t.skip(name, err)
			}
		case isAmong(entry, own):
			t.skip(name, errOwnDir)
			return fs.SkipDir
		}
		return context.Cause(ctx)
	})
	if err != nil {
		return t.summary, err
	}
	return t.run(ctx, func(ctx context.Context, j job, advance func(int64)) (int64, error) {
		// Without O_NONBLOCK, this would hang if a named pipe had taken the file's place.
		f, err := root.OpenFile(j.name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return 0, localError{err}
		}
		defer f.Close()
		return PutFile(ctx, store, j.id, f, advance, options...)
	})
}

var errOwnDir = errors.New("it is the store's own directory")

func isAmong(entry fs.DirEntry, dirs []string) bool {
	info, err := entry.Info()
	return err == nil && slices.ContainsFunc(dirs, func(dir string) bool {
		other, err := os.Stat(dir)
		return err == nil && os.SameFile(info, other)
	})
}

func (t *transfer) planPut(id, name string, entry fs.DirEntry) error {
	if !entry.Type().IsRegular() {
		return notRegular(entry.Type())
	}
	if err := blockd.CheckID(id); err != nil {
		return err
	}
	info, err := entry.Info()
	if err != nil {
		return err
	}
	t.jobs = append(t.jobs, job{id, name, info.Size()})
	return nil
}
