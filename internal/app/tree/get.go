package tree

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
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
			name = strings.TrimPrefix(name, "/") // the prefix "logs" stands for "logs/"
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
