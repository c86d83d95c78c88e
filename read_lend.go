package blockd

import (
	"context"
	"errors"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lend"
)

// A source lends what its pin keeps in place, which the store's Close leaves mapped.
var _ lend.Lender = (*source)(nil)

func (src *source) Resident() ([]byte, bool) {
	if src.pin.mem == nil {
		return nil, false
	}
	return src.pin.mem.bytes(), true
}

func (src *source) Stored(ctx context.Context, run *lend.Run, off, n int64, verify bool) error {
	if src.pin.mem != nil {
		return errors.ErrUnsupported
	}
	if err := src.use(); err != nil {
		return err
	}
	defer src.done()
	err := src.pin.record.Stored(ctx, run, off, n, verify)
	if err == nil {
		src.fromDisk.Add(int64(run.Size))
	}
	return backend.Failed("read", src.id, src.dropIfDamaged(err))
}

func (src *source) Send(ctx context.Context, to lend.Socket, run *lend.Run, skip int64) (int64, error) {
	if err := src.use(); err != nil {
		return 0, err
	}
	defer src.done()
	sent, err := src.pin.record.Send(ctx, to, run, skip)
	return sent, src.dropIfDamaged(err)
}
