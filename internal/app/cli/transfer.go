package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/app/tree"
	"github.com/blockd/blockd/internal/backend"
)

// Standard is the file name for standard input or output.
const Standard = "-"

// copied is the JSON result of moving one block.
type copied struct {
	ID      string `json:"id"`
	Size    int64  `json:"size"`
	Version uint64 `json:"version,string"`
}

// Put stores a file, or standard input, as a block.
func (c Console) Put(ctx context.Context, store Store, id, name string, options ...blockd.PutOption) (err error) {
	f := c.In
	if name != Standard {
		if f, err = os.Open(name); err != nil {
			return err
		}
		defer f.Close()
	}
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() {
		return fmt.Errorf("%s is a directory: use put -r", f.Name())
	}
	var result backend.PutResult
	options = append(options, func(o *backend.PutOptions) { o.Result = &result })
	p := c.progressOfOne(info.Size())
	n, err := tree.PutFile(ctx, store, id, f, p.Advanced, options...)
	p.clear()
	if err != nil {
		return err
	}
	return c.print(copied{id, n, result.Version}, "")
}

// Get writes a block to a file or to standard output.
func (c Console) Get(ctx context.Context, store Store, id, name string, options ...blockd.ReadOption) error {
	block, err := store.Get(ctx, id, options...)
	if err != nil {
		return err
	}
	defer block.Close()
	if name == Standard && isTerminal(c.Out) { // a bar would be drawn into the data
		return tree.Copy(ctx, c.Out, block, func(int64) {})
	}
	p := c.progressOfOne(block.Size())
	defer p.clear()
	if name == Standard {
		return tree.Copy(ctx, c.Out, block, p.Advanced)
	}
	if err := tree.GetFile(ctx, block, name, p.Advanced); err != nil {
		return err
	}
	return c.print(copied{id, block.Size(), block.Info().Version}, "")
}

// PutTree stores the files below dir, but for those in the store's own directories.
func (c Console) PutTree(ctx context.Context, store Store, prefix, dir string, own []string, options ...blockd.PutOption) error {
	p := &progress{console: c}
	return p.finish(tree.Put(ctx, store, prefix, dir, own, p, options...))
}

// GetTree writes the blocks under prefix to files below dir.
func (c Console) GetTree(ctx context.Context, store Store, prefix, dir string, options ...blockd.ReadOption) error {
	p := &progress{console: c}
	return p.finish(tree.Get(ctx, store, prefix, dir, p, options...))
}
