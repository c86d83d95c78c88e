package mmapdisk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync/atomic"

	"github.com/blockd/blockd/internal/watched"
)

// A Write is one block for [Disk.Append].
type Write struct {
	Meta
	Data []byte
	// Space is what Reserve gave for the block, and is cleared when it is spent.
	// Without any, Append uses what room there is, the margin kept for compaction
	// included, but does not wait for more.
	Space Space
	// SyncNext says that [Record.Sync] will follow, so Append may do that work together
	// with other callers'.
	SyncNext bool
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

// Append writes blocks with as few system calls as it can. After an error, the
// ones with a Loc have been written and the rest have not.
func (d *Disk) Append(ctx context.Context, writes []Write) error {
	if len(writes) == 1 && writes[0].suitsGroup() {
		err := d.grouper.write(ctx, &writes[0])
		if err != nil || writes[0].Loc != 0 {
			return err
		}
	}
	return d.appender.accept(ctx, writes)
}

// marksPerWrite is how many marks are initialized at a time.
const marksPerWrite = 4096

// An appender writes records: small ones in batches to the directories' active
// segments, and each large one through a Writer.
type appender struct {
	ledger    *ledger
	files     *files
	marker    *marker
	sealer    *sealer
	allocator *allocator

	codec   Codec
	batches batchPool
	nextDir atomic.Uint32
	// accepted counts the bytes that users have written, as opposed to compaction.
	accepted atomic.Int64
}

// accept writes a user's blocks, once sealing has caught up.
func (a *appender) accept(ctx context.Context, writes []Write) error {
	for i := range writes {
		if err := writes[i].check(int64(len(writes[i].Data))); err != nil {
			return err
		}
		writes[i].codec = a.codec
		a.accepted.Add(int64(len(writes[i].Data)) + minCost)
	}
	if err := a.sealer.await(ctx, maxUnsealed); err != nil {
		return err
	}
	return a.append(ctx, writes)
}

// append writes blocks in order, each run of small ones together.
func (a *appender) append(ctx context.Context, writes []Write) error {
	isLarge := func(w Write) bool { return !a.ledger.shared(len(w.ID), int64(len(w.Data))) }
	for len(writes) > 0 {
		large := slices.IndexFunc(writes, isLarge)
		if large < 0 {
			return a.appendSmall(ctx, writes)
		}
		if large > 0 {
			if err := a.appendSmall(ctx, writes[:large]); err != nil {
				return err
			}
		}
		if err := a.appendLarge(ctx, &writes[large]); err != nil {
			return err
		}
		writes = writes[large+1:]
	}
	return nil
}

// appendLarge writes a block that is too large to share a segment. If its file fails, it
// tries one more.
func (a *appender) appendLarge(ctx context.Context, write *Write) error {
	s, err := a.privateFor(ctx, write)
	if err != nil {
		return err
	}
	err = a.fillPrivate(ctx, s, write)
	if err == nil || !isFault(err) && !s.dir.isAside() {
		return err
	}
	s, againErr := a.privateFor(ctx, write)
	if againErr != nil {
		return errors.Join(err, againErr)
	}
	return a.fillPrivate(ctx, s, write)
}

func (a *appender) fillPrivate(ctx context.Context, s *segment, write *Write) error {
	w := a.newWriter(ctx, s, write.ID, write.codec)
	w.flags = write.flags
	_, err := w.Write(write.Data)
	if err == nil {
		write.Loc, err = w.Commit(write.Meta)
	}
	if w.s != nil && ctx.Err() != nil { // nothing is wrong with the file, so it stays reserved
		write.Space, w.s = Space{slot: s.slot}, nil
	}
	return errors.Join(err, w.Close())
}

// privateFor spends a large block's reservation, and returns the segment for it: the
// one that was reserved, if that can still be used.
func (a *appender) privateFor(ctx context.Context, write *Write) (*segment, error) {
	space := write.Space
	write.Space = Space{}
	reserved := a.ledger.segmentAt(space.slot) // nil for slot 0
	if reserved != nil && !reserved.dir.isAside() {
		return reserved, nil
	}
	a.ledger.release(space)
	return a.allocator.createPrivate(ctx, maxCost(len(write.ID), int64(len(write.Data))), withinLimit)
}

func (a *appender) appendSmall(ctx context.Context, writes []Write) error {
	b, err := a.batches.take(ctx)
	if err != nil {
		return err
	}
	defer a.batches.give(b)
	for len(writes) > 0 {
		for ; len(writes) > 0 && len(b.buf) < batchBytes; writes = writes[1:] {
			b.stage(&writes[0], newChunker(writes[0].codec, a.ledger.keys))
		}
		err := a.place(ctx, b)
		b.reset()
		if err != nil {
			return err
		}
	}
	return nil
}

// place writes a batch, to the next directory in line that has room.
func (a *appender) place(ctx context.Context, b *batch) error {
	if unreserved := b.unreserved(); unreserved > 0 {
		if err := a.allocator.takeOrGrow(ctx, unreserved, 0, withinLimit); err != nil {
			return err
		}
		defer a.ledger.returnRoom(unreserved)
	}

	rest := b.records
	b.newest = a.ledger.lastNumber.Load()
	for {
		dirs := a.ledger.dirsToFill()
		placed, err := a.placeAmong(ctx, dirs, b, rest)
		rest = rest[placed:]
		if len(rest) == 0 {
			return nil
		}
		// Another round is worthwhile only if the failure has taken a directory out of it.
		if err != nil && (len(dirs) == 1 || len(a.ledger.dirsToFill()) >= len(dirs)) {
			return err
		}
		if placed == 0 { // the reserved room is in a directory that has failed
			if err := a.allocator.grow(ctx, withinLimit, func() bool { return true }); err != nil {
				return err
			}
		}
	}
}

// placeAmong offers the records to each directory in turn, and returns the last failure.
func (a *appender) placeAmong(ctx context.Context, dirs []*dir, b *batch, records []staged) (placed int, failure error) {
	start := int(a.nextDir.Add(1))
	for tries := len(dirs); tries > 0 && !dirs[start%len(dirs)].appendTurn.Free(); tries-- {
		start++ // A directory that is being written to comes later.
	}
	for i := 0; i < len(dirs) && placed < len(records); i++ {
		n, err := a.placeIn(ctx, dirs[(start+i)%len(dirs)], b, records[placed:])
		placed += n
		if err != nil {
			failure = err
		}
	}
	return placed, failure
}

// placeIn writes as many records as the directory's segments have room for.
func (a *appender) placeIn(ctx context.Context, dir *dir, b *batch, records []staged) (placed int, err error) {
	if err := dir.appendTurn.Take(ctx); err != nil {
		return 0, err
	}
	var written unsent
	defer func() { a.sendBack(ctx, written) }() // by then the turn has been given back
	defer dir.appendTurn.Give()
	for placed < len(records) {
		s := a.activeFor(dir, records[placed].cost())
		if s == nil {
			break
		}
		n, err := a.writeRecords(ctx, s, b, records[placed:])
		if err == nil {
			placed += n
			a.sendBack(ctx, written) // Only a batch that has moved on to another segment has any.
			written = s.takeUnsent(s.end)
			continue
		}
		if !isFault(err) || s.number > b.newest || dir.isAside() {
			return placed, err
		}
		if !a.leaveSickFile(ctx, s, err) {
			return placed, err
		}
	}
	return placed, nil
}

// leaveSickFile gives up a segment that has failed a write, and reports whether it did. If a
// new file fails too then the whole disk is sick, and the room promised in s is worth keeping.
func (a *appender) leaveSickFile(ctx context.Context, s *segment, cause error) bool {
	if !errors.Is(cause, errMissing) && !errors.Is(cause, fs.ErrPermission) {
		err := a.allocator.grow(ctx, withinLimit, func() bool { return true })
		if err != nil && !isFull(err) {
			return false
		}
	}
	a.ledger.mu.Lock()
	defer a.ledger.mu.Unlock()
	a.ledger.distrust(s, cause)
	return true
}

// activeFor returns a segment with room for cost bytes, if the directory has
// one. The caller has the turn to append.
func (a *appender) activeFor(dir *dir, cost int64) *segment {
	l := a.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.closed.Load() && !dir.isAside() {
		if s := dir.active; s != nil && !s.suspect && s.free() >= cost {
			return s
		}
		l.deactivate(dir)
		if len(dir.spares) == 0 {
			break
		}
		dir.active, dir.spares = dir.spares[0], dir.spares[1:]
		l.move(dir.active, active)
	}
	return nil
}

// writeRecords writes the records that fit in an active segment, in one call.
func (a *appender) writeRecords(ctx context.Context, s *segment, b *batch, records []staged) (int, error) {
	records = b.layOut(s, records)
	defer clear(b.parts)

	var attempted bool
	err := a.files.forWriting(ctx, s, func(f *watched.File) error {
		if err := s.initializeMarks(ctx, f, s.count+len(records)); err != nil {
			return err
		}
		attempted = true
		return f.WriteAt(ctx, s.end, b.parts...)
	})

	if errors.Is(err, watched.ErrLeftRunning) { // That write still reads the buffer.
		b.buf = bytes.Clone(b.buf)
	}

	l := a.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && s.dir.isAside() { // These records were not among those reported lost.
		err = s.dir.health.trouble
	}
	if !attempted {
		return 0, l.blameLocked(s.dir, err)
	}
	l.written.Add(records[len(records)-1].end() - s.end)
	l.changed(s, changedRecords)
	var spent int64
	for i := range records {
		r := &records[i]
		s.add(&r.header, r.write.flags)
		if err != nil { // some may have reached the file whole, and must not come back
			a.marker.kill(s.loc(r.ordinal))
			continue
		}
		spent += int64(r.write.Space.bytes)
		r.write.Loc, r.write.Space = s.loc(r.ordinal), Space{}
	}
	l.recount(s)
	l.returnRoom(spent) // the records themselves count now, in place of their reservations
	return len(records), l.blameLocked(s.dir, err)
}

// initializeMarks sees to it that the file has live marks for count records. The caller
// has the turn to append.
func (s *segment) initializeMarks(ctx context.Context, f *watched.File, count int) error {
	if count <= s.initialized {
		return nil
	}
	upTo := min(count+marksPerWrite, s.marks)
	if err := f.WriteAt(ctx, marksOffset+int64(s.initialized), bytes.Repeat([]byte{markLive}, upTo-s.initialized)); err != nil {
		return err
	}
	s.initialized = upTo
	return nil
}
