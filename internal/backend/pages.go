package backend

import (
	"context"
	"log/slog"
)

// Pages is how package rangecache reads parts of a store's blocks, and borrows its memory.
type Pages interface {
	// ReadAt is Get, ReadAt and Close in one call. The range must lie within size bytes,
	// and a block of any other size counts as missing.
	ReadAt(ctx context.Context, id string, size int64, p []byte, off int64) error
	// Memory returns the store's budget.
	Memory() int64
	// Borrow lends n bytes with undefined contents until free is called. They count as a
	// Writer's do: they may evict blocks, and never wait for a task. It returns nil if
	// there is no room, or if all transfers together would hold more than limit bytes.
	Borrow(ctx context.Context, n, limit int64) (bytes []byte, free func())
	// Log returns the store's logger.
	Log() *slog.Logger
}
