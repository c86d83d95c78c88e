package blockd

import "github.com/blockd/blockd/internal/backend"

var _ backend.Releaser = (*source)(nil)

func (src *source) Release(off, n int64) {
	if src.pin.mem != nil || src.use() != nil {
		return
	}
	defer src.done()
	src.pin.record.Release(src.reader.gate.ctx, off, n)
}
