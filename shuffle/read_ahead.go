package shuffle

import (
	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// lead is how far the disk is kept ahead of a reader.
const lead = 8 << 20

// releaseEvery is how much a reader leaves mapped behind itself at most.
const releaseEvery = 2 << 20

// A leadingReader reads a block from front to back. It keeps the disk ahead of itself, and
// what it has read out of the process's resident size.
type leadingReader struct {
	*blockd.Block
	asked, released, end int64
}

// readAhead returns a reader of the bytes from start to end. Its release must be called.
func readAhead(block *blockd.Block, start, end int64) *leadingReader {
	return &leadingReader{Block: block, released: start, end: end}
}

// release lets go of the bytes up to an offset.
func (r *leadingReader) release(to int64) {
	(*backend.Block[blockd.Info])(r.Block).Release(r.released, to-r.released)
	r.released = to
}

func (r *leadingReader) ReadAt(p []byte, off int64) (int, error) {
	if r.asked < min(off+lead/2, r.end) {
		from := max(r.asked, off)
		r.asked = min(off+lead, r.end)
		(*backend.Block[blockd.Info])(r.Block).Prefetch(from, r.asked-from)
	}
	if off-r.released >= releaseEvery {
		r.release(off)
	}
	return r.Block.ReadAt(p, off)
}
