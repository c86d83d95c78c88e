package blockd

import (
	"cmp"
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
		f.pin.record = src.pin.record.Clone()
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
		return r.allocator.spiller.saveOne(ctx, mem, f.pinLockedRecord)
	}
	l, current, err := r.table.lockOwner(ctx, mem)
	if !current {
		return cmp.Or(err, errors.ErrUnsupported)
	}
	defer l.unlock()
	return f.pinLockedRecord(l)
}

func (f *sharedFile) pinLockedRecord(l lock) error {
	e, _ := l.entry()
	if !e.saved() {
		return errors.ErrUnsupported
	}
	f.pin.entry, f.pin.record = e, f.reader.disk.Pin(e.loc())
	return nil
}

// saveOne writes a pinned resident, unless it is saved by then, and calls next before a put that
// waits for the id can replace it. It declines if that has happened, or if writes are failing.
func (sp *spiller) saveOne(ctx context.Context, mem *resident, next func(lock) error) error {
	if _, mayWrite := sp.outlook(); !mayWrite {
		return errors.ErrUnsupported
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
		return cmp.Or(err, errors.ErrUnsupported)
	}
	b.blocks = append(b.blocks, lockedResident{l, mem})
	if err := sp.save(ctx, b); err != nil {
		return err
	}
	return next(l)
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
