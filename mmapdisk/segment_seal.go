package mmapdisk

import (
	"context"
	"errors"
	"time"

	"github.com/blockd/blockd/internal/vfs"
)

// maxUnsealed bounds the full segments that wait for their sync, and with them
// what Open has to verify after a crash. Writers wait when there are more.
const maxUnsealed = 256 << 20

// awaitSeals waits until no more than limit bytes are left to seal.
func (d *Disk) awaitSeals(ctx context.Context, limit int64) error {
	for {
		d.mu.Lock()
		unsealed, progress := d.total.unsealed, d.sealedOne
		d.mu.Unlock()
		if d.closed.Load() {
			return ErrClosed
		} else if unsealed <= limit {
			return nil
		}
		select {
		case <-progress:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// sealAll seals the full segments that nobody else is sealing.
func (d *Disk) sealAll() {
	for {
		d.mu.Lock()
		if len(d.toSeal) == 0 {
			d.mu.Unlock()
			return
		}
		s := d.toSeal[0]
		if d.toSeal = d.toSeal[1:]; len(d.toSeal) > 0 {
			d.seal.ring()
		}
		worthwhile := s.live > 0 && !s.suspect && !s.dir.gone.Load()
		d.mu.Unlock()

		// A segment without its table loses nothing. It is only slower to open.
		if worthwhile {
			if err := d.sealOne(context.Background(), s); err != nil {
				d.log.Warn("cannot seal a segment", "file", s.path(), "error", err)
			}
		}
		d.mu.Lock()
		if s.count > 0 {
			s.resizeWords(s.count)
		}
		d.move(s, sealed)
		close(d.sealedOne)
		d.sealedOne = make(chan struct{})
		d.mu.Unlock()
	}
}

// sealOne syncs a segment and only then gives it a table, so a table vouches
// for the records before it. The unused end of the file goes back.
func (d *Disk) sealOne(ctx context.Context, s *segment) error {
	// The table may leave out only records whose marks are durable. A power cut can
	// revive any other, and a later one bring back a table that lacks it.
	d.mu.Lock()
	dead := make([]bool, s.count)
	for ordinal := range dead {
		dead[ordinal] = s.word(uint32(ordinal)).has(flagDead)
	}
	d.mu.Unlock()
	if err := errors.Join(d.Flush(ctx), d.persist(ctx, s)); err != nil {
		return err
	}
	end, err := d.writeTable(ctx, s, dead)
	if err == nil {
		err = d.files.with(ctx, s, func(f vfs.File) error { return f.Truncate(end) })
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	d.changed(s, changedTable)
	if err == nil {
		s.size.Store(end)
	} else if errors.Is(err, ErrCorrupt) {
		d.distrust(s, err)
	}
	return d.blame(s.dir, err)
}

// writeTable copies the headers of all but the dead records to the end of the segment,
// and returns where the footer ends.
func (d *Disk) writeTable(ctx context.Context, s *segment, dead []bool) (int64, error) {
	s.pins.Add(1)
	defer s.unpin()
	buf := getChunkBuffer()
	defer buf.release()
	table, off := buf[:0], s.end
	f := footer{table: s.end, count: uint32(s.count)}
	write := func() error {
		err := d.files.with(ctx, s, func(f vfs.File) error { return f.WriteAt(off, table) })
		d.written.Add(int64(len(table)))
		table, off = table[:0], off+int64(len(table))
		return err
	}

	r := Record{s: s, mem: d.files.bytesIfMany(ctx, s, s.count)}
	for r.ordinal = range f.count {
		if dead[r.ordinal] {
			continue
		}
		if len(table)+maxHeader+footerSize > cap(table) {
			if err := write(); err != nil {
				return 0, err
			}
		}
		_, entry, err := r.readHeader(ctx, table[len(table):])
		if err != nil {
			return 0, err
		}
		table, f.sum = table[:len(table)+len(entry)], checksum(f.sum, entry)
	}
	table = f.append(table, s.salt)
	err := write()
	return off, err
}

// remove unlinks a retired segment unless it is still in use.
func (d *Disk) remove(s *segment) bool {
	if s.pins.Load() > 0 && !d.closing.Load() || !s.removing.TryLock() {
		return false
	}
	if s.unlinked {
		s.removing.Unlock()
		return true
	}
	var err error
	if !s.dir.gone.Load() {
		if err = s.dir.Remove(s.name); errors.Is(err, errMissing) && (len(d.dirs) == 1 || s.dir.present()) {
			err = nil
		}
		s.dir.syncs.note()
	}
	s.unlinked = err == nil
	s.removing.Unlock()
	if err != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		s.retryAt = time.Now().Add(d.tick + time.Second)
		d.log.Warn("cannot remove a segment", "error", d.blame(s.dir, err))
		return false
	}
	d.files.unmapIdle(s)
	d.files.closeFile(s)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.move(s, removed)
	return true
}

// removeRetired reports whether it gave any space back.
func (d *Disk) removeRetired() (removed bool) {
	for _, s := range keys(d, d.toRemove) {
		removed = d.remove(s) || removed
	}
	return removed
}
