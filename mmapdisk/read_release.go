package mmapdisk

import (
	"context"
	"runtime/debug"

	"github.com/blockd/blockd/internal/vfs"
)

// Release takes n bytes from offset off out of the process's resident size, with the neighbours
// that a fault may have mapped along with them. They stay in the page cache, and can be read again.
func (r *Record) Release(ctx context.Context, off, n int64) {
	if r.mem == nil || n == 0 || r.checkRange(off, n) != nil {
		return
	}
	var damage error // is left for a read to report
	defer r.catchFault(ctx, &damage, debug.SetPanicOnFault(true))
	st := r.chunksOf(ctx, off, off+n)
	vfs.Release(stretch{st.from &^ (vfs.Stride - 1), alignUp(st.to, vfs.Stride)}.pages(r.mem))
}
