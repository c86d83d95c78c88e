package shuffle

import (
	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// The least and the most that the disk is kept ahead of a reader.
const (
	minLead = 256 << 10
	maxLead = 8 << 20
)

// A leadingReader reads a block from front to back, and keeps the disk ahead of itself.
type leadingReader struct {
	*blockd.Block
	lead       int64
	asked, end int64
}

// readAhead returns a reader that will go no further than end.
func readAhead(block *blockd.Block, end, lead int64) *leadingReader {
	return &leadingReader{Block: block, lead: min(max(lead, minLead), maxLead), end: end}
}

func (r *leadingReader) ReadAt(p []byte, off int64) (int, error) {
	if r.asked < min(off+r.lead/2, r.end) {
		from := max(r.asked, off)
		r.asked = min(off+r.lead, r.end)
		(*backend.Block[blockd.Info])(r.Block).Prefetch(from, r.asked-from)
	}
	return r.Block.ReadAt(p, off)
}
