package watched

import (
	"context"
	"errors"
	"os"

	"github.com/blockd/blockd/internal/vfs"
)

// Share is [vfs.Sharer.Share], or fails with [errors.ErrUnsupported].
func (d *Dir) Share(ctx context.Context, name string) (*os.File, error) {
	sharer, ok := d.raw.(vfs.Sharer)
	if !ok {
		return nil, errors.ErrUnsupported
	}
	return fetch(ctx, d, d.reads, &d.hold, func() (*os.File, error) { return sharer.Share(name) }, func(late *os.File) { late.Close() })
}
