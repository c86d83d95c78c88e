package mmapdisk

import (
	"context"
	"errors"
	"os"
)

// WouldShare reports whether a block that is written now will be [Record.Shareable].
func (d *Disk) WouldShare(idLength int, size int64) bool {
	return d.appender.codec == None && d.ledger.keys == nil && !d.ledger.shared(idLength, size)
}

// Clone returns another pin on a record that is pinned, even if it has been deleted since.
// That one has to be opened and closed too.
func (r *Record) Clone() Record {
	r.s.pins.Add(1)
	return Record{s: r.s, syncer: r.syncer, ordinal: r.ordinal}
}

// Shareable reports whether the block is stored as it is, in a file that can never hold another.
func (r *Record) Shareable() bool { return r.plain && r.s.marks == 1 }

// OpenFile opens the file of a shareable record for reading alone, and says where the block
// begins. The checksums of its chunks follow it. Neither ever changes, so the file can be
// given to another process, and outlive the record and the Disk.
func (r *Record) OpenFile(ctx context.Context) (file *os.File, offset int64, err error) {
	if !r.Shareable() {
		return nil, 0, errors.ErrUnsupported
	}
	dir := r.s.dir
	if err := dir.readSlots.Take(ctx); err != nil {
		return nil, 0, err
	}
	defer dir.readSlots.Give()
	file, err = dir.fs.Share(ctx, r.s.name)
	return file, r.data, r.explain(ctx, err)
}
