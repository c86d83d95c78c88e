package mmapdisk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/blockd/blockd/internal/vfs"
)

// A Write is one block for [Disk.Append].
type Write struct {
	Meta
	Data []byte
	// Space is what Reserve gave for the block, and is cleared when it is spent.
	// Without any, Append uses what room there is, the margin kept for compaction
	// included, but does not wait for more.
	Space Space
	// Loc is set once the record has been written.
	Loc Loc

	codec Codec
	flags word
}

func (m *Meta) check(size int64) error {
	if len(m.ID) == 0 || len(m.ID) > MaxIDLength || size > MaxSize || m.Expiry < 0 || m.Expiry >= 1<<48 {
		return fmt.Errorf("record out of range: id of %d bytes, size %d, expiry %d", len(m.ID), size, m.Expiry)
	}
	return nil
}

const (
	// batchBytes is about how much a batch copies before it is written.
	batchBytes = 512 << 10
	// copyBelow is the size under which copying a block is cheaper than giving the
	// kernel another buffer to walk.
	copyBelow = 512
	// marksPerWrite is how many marks are initialized at a time.
	marksPerWrite = 4096
)

// A batch is records that are ready to be placed. Its buffer holds them end to
// end, except for the larger blocks, which are written from where they lie.
type batch struct {
	buf     []byte
	records []staged
	parts   [][]byte
	chunker chunker
}

type staged struct {
	header
	write           *Write
	from, gap, upTo int    // in buf
	outside         []byte // belongs at gap
}

// Append writes blocks with as few system calls as it can. After an error, the
// ones with a Loc have been written and the rest have not.
func (d *Disk) Append(ctx context.Context, writes []Write) error {
	for i := range writes {
		if err := writes[i].check(int64(len(writes[i].Data))); err != nil {
			return err
		}
		writes[i].codec = d.codec
		d.taken.Add(int64(len(writes[i].Data)) + minCost)
	}
	if err := d.awaitSeals(ctx, maxUnsealed); err != nil {
		return err
	}
	return d.append(ctx, writes)
}

func (d *Disk) append(ctx context.Context, writes []Write) error {
	isLarge := func(w Write) bool { return !d.Shared(len(w.ID), int64(len(w.Data))) }
	for len(writes) > 0 {
		n, err := slices.IndexFunc(writes, isLarge), error(nil)
		if n < 0 {
			n = len(writes)
		}
		if n == 0 {
			n, err = 1, d.appendLarge(ctx, &writes[0])
		} else {
			err = d.appendSmall(ctx, writes[:n])
		}
		if err != nil {
			return err
		}
		writes = writes[n:]
	}
	return nil
}

func (d *Disk) appendSmall(ctx context.Context, writes []Write) error {
	var b *batch
	select {
	case b = <-d.batches:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { d.batches <- b }()
	for len(writes) > 0 {
		for ; len(writes) > 0 && len(b.buf) < batchBytes; writes = writes[1:] {
			b.stage(&writes[0], d.newChunker(writes[0].codec))
		}
		err := d.place(ctx, b)
		clear(b.records)
		b.buf, b.records = b.buf[:0], b.records[:0]
		if err != nil {
			return err
		}
	}
	return nil
}

// stage encodes a record, leaving its header blank.
func (b *batch) stage(w *Write, c chunker) {
	r := staged{write: w, from: len(b.buf)}
	b.buf = append(b.buf, make([]byte, alignUp(int64(headerSize+c.keys.storedLength(w.ID)), alignment))...)
	r.gap = len(b.buf)

	var scratch *chunkBuffer
	if c.transforms() {
		scratch = getChunkBuffer()
		defer scratch.release()
	}
	c.chunks = b.chunker.chunks[:0]
	b.chunker = c
	for rest := w.Data; len(rest) > 0; rest = rest[min(len(rest), ChunkSize):] {
		if stored := b.chunker.add(rest[:min(len(rest), ChunkSize)], scratch); scratch != nil {
			b.buf = append(b.buf, stored...)
		}
	}
	if r.header = b.chunker.header(w.Meta); r.plain() {
		if b.buf = b.buf[:r.gap]; len(w.Data) < copyBelow {
			b.buf = append(b.buf, w.Data...)
		} else {
			r.outside = w.Data
		}
	}
	b.buf = b.chunker.appendTail(b.buf)
	r.upTo = len(b.buf)
	b.records = append(b.records, r)
}

// place writes a batch, to the next directory in line that has room.
func (d *Disk) place(ctx context.Context, b *batch) error {
	var unreserved int64
	for i := range b.records {
		if r := &b.records[i]; r.write.Space.bytes == 0 {
			unreserved += r.cost()
		}
	}
	if unreserved > 0 {
		if err := d.takeOrGrow(ctx, unreserved, 0, withinLimit); err != nil {
			return err
		}
		defer d.room.Add(unreserved)
	}

	for rest := b.records; len(rest) > 0; {
		before, dirs := len(rest), d.dirsToFill()
		var failure error
		for i, next := 0, int(d.nextDir.Add(1)); i < len(dirs) && len(rest) > 0; i++ {
			n, err := d.placeIn(ctx, dirs[(next+i)%len(dirs)], b, rest)
			if rest = rest[n:]; err != nil {
				failure = err
			}
		}
		switch {
		case len(rest) == 0:
		case failure != nil && (len(dirs) == 1 || len(d.dirsToFill()) >= len(dirs)):
			return failure
		case len(rest) == before: // the reserved room is in a directory that has failed
			if err := d.grow(ctx, withinLimit, func() bool { return true }); err != nil {
				return err
			}
		}
	}
	return nil
}

// placeIn writes as many records as the directory's segments have room for.
func (d *Disk) placeIn(ctx context.Context, dir *dir, b *batch, records []staged) (placed int, err error) {
	if err := dir.appending.take(ctx); err != nil {
		return 0, err
	}
	defer dir.appending.give()
	for placed < len(records) {
		s := d.activeFor(dir, records[placed].cost())
		if s == nil {
			break
		}
		n, err := d.writeRecords(ctx, s, b, records[placed:])
		if err != nil {
			return placed, err
		}
		placed += n
	}
	return placed, nil
}

// activeFor returns a segment with room for cost bytes, if the directory has
// one. The caller has the turn to append.
func (d *Disk) activeFor(dir *dir, cost int64) *segment {
	d.mu.Lock()
	defer d.mu.Unlock()
	for !d.closed.Load() {
		if s := dir.active; s != nil {
			if !s.suspect && s.free() >= cost {
				return s
			}
			d.deactivate(dir)
		}
		if len(dir.spares) == 0 {
			break
		}
		dir.active, dir.spares = dir.spares[0], dir.spares[1:]
		d.move(dir.active, active)
	}
	return nil
}

// deactivate ends appends to the active segment. The caller has the turn to
// append and d.mu.
func (d *Disk) deactivate(dir *dir) {
	if dir.active != nil {
		d.move(dir.active, full)
		dir.active = nil
	}
}

// writeRecords writes the records that fit in an active segment, in one call.
func (d *Disk) writeRecords(ctx context.Context, s *segment, b *batch, records []staged) (int, error) {
	offset, free, from := s.end, s.free(), records[0].from
	b.parts = b.parts[:0]
	for i := range records {
		r := &records[i]
		if free -= r.cost(); free < 0 {
			records = records[:i]
			break
		}
		r.offset, r.ordinal = offset, uint32(s.count+i)
		r.put(b.buf[r.from:], s.salt)
		offset = r.end()
		if r.outside != nil {
			b.parts = append(b.parts, b.buf[from:r.gap], r.outside)
			from = r.gap
		}
	}
	b.parts = append(b.parts, b.buf[from:records[len(records)-1].upTo])
	defer clear(b.parts)

	var attempted bool
	err := d.files.with(ctx, s, func(f vfs.File) error {
		if need := s.count + len(records); need > s.initialized {
			upTo := min(need+marksPerWrite, s.marks)
			if err := f.WriteAt(marksOffset+int64(s.initialized), bytes.Repeat([]byte{markLive}, upTo-s.initialized)); err != nil {
				return err
			}
			s.initialized = upTo
		}
		attempted = true
		return f.WriteAt(s.end, b.parts...)
	})

	d.mu.Lock()
	defer d.mu.Unlock()
	if !attempted {
		if errors.Is(err, errMissing) {
			d.distrust(s, err)
		}
		return 0, d.blame(s.dir, err)
	}
	d.written.Add(offset - s.end)
	d.changed(s, changedRecords)
	var spent int64
	for i := range records {
		r := &records[i]
		s.add(&r.header, r.write.flags)
		if err != nil { // some may have reached the file whole, and must not come back
			d.kill(s.loc(r.ordinal))
			continue
		}
		spent += int64(r.write.Space.bytes)
		r.write.Loc, r.write.Space = s.loc(r.ordinal), Space{}
	}
	d.recount(s)
	d.room.Add(spent)
	return len(records), d.blame(s.dir, err)
}
