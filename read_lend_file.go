package blockd

import (
	"context"
	"errors"
	"os"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lend"
)

// Share is [lend.Lender.Share].
func (src *source) Share(ctx context.Context, verify bool) (lend.File, error) {
	if err := src.use(); err != nil {
		return nil, err
	}
	defer src.done()
	f := &sharedFile{reader: src.reader, id: src.id, pin: pin{entry: src.pin.entry}}
	if src.pin.mem == nil {
		f.pin.record = src.pin.record.Again()
	} else if err := f.pinRecordOf(ctx, src.pin.mem); err != nil {
		return nil, err
	}
	err := f.pin.open(ctx, verify || src.reader.verifyAlways)
	if err == nil && !f.pin.record.Shareable() {
		err = errors.ErrUnsupported
	}
	if err != nil {
		defer f.Close()
		return nil, f.explain(err)
	}
	return f, nil
}

// A sharedFile is a pin on a record that has its file to itself.
type sharedFile struct {
	reader *reader
	id     string
	pin    pin
}

// pinRecordOf pins the record of a version that is pinned in memory. It writes the version
// first if need be, but only if that will give it a file to share.
func (f *sharedFile) pinRecordOf(ctx context.Context, mem *resident) error {
	r, e := f.reader, f.pin.entry
	if e.level() == MemoryOnly || !r.disk.WouldShare(len(f.id), e.Size) {
		return errors.ErrUnsupported
	}
	if err := r.gate.enter(ctx); err != nil {
		return err
	}
	defer r.gate.leave()
	if !e.saved() {
		if err := r.allocator.spiller.saveOne(ctx, mem); err != nil {
			return err
		}
	}
	l, current, err := r.table.lockOwner(ctx, mem)
	if err != nil {
		return err
	}
	if !current {
		return errors.ErrUnsupported
	}
	defer l.unlock()
	if e, _ = l.entry(); !e.saved() {
		return errors.ErrUnsupported
	}
	f.pin.entry, f.pin.record = e, r.disk.Pin(e.loc())
	return nil
}

// saveOne writes a pinned resident, unless it is saved or replaced by then, or writes are failing.
func (sp *spiller) saveOne(ctx context.Context, mem *resident) error {
	if _, mayWrite := sp.outlook(); !mayWrite {
		return nil
	}
	if err := sp.slots.Take(ctx); err != nil {
		return err
	}
	b := sp.takeBatch()
	sp.begin()
	defer sp.finish(b)
	defer b.unlock()
	l, current, err := sp.table.lockOwner(ctx, mem)
	if !current {
		return err
	}
	b.blocks = append(b.blocks, lockedResident{l, mem})
	return sp.save(ctx, b)
}

func (f *sharedFile) Verify(ctx context.Context, off, n int64) error {
	return f.explain(f.pin.record.Verify(ctx, off, n))
}

func (f *sharedFile) Open(ctx context.Context) (file *os.File, offset int64, err error) {
	file, offset, err = f.pin.record.OpenFile(ctx)
	return file, offset, f.explain(err)
}

func (f *sharedFile) Close() { f.pin.record.Close() }

func (f *sharedFile) explain(err error) error {
	return backend.Failed("get", f.id, f.reader.dropIfDamaged(f.id, f.pin.entry, err))
}
