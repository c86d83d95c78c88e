package mmapdisk

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/watched"
)

// maxUnsealed bounds the full segments that wait for their sync, and with them
// what Open has to verify after a crash. Writers wait when there are more.
const maxUnsealed = 256 << 20

// sealTogether is how many bytes of full segments wait, for a tick at most, to be sealed
// together. The first sync of a group commits the filesystem's journal for all, and every
// such commit holds up those who create and extend files.
const sealTogether = maxUnsealed / 2

// A sealer takes full segments to the sealed state. Several goroutines share it.
type sealer struct {
	ledger *ledger
	files  *files
	marker *marker
	syncer *syncer
}

func (se *sealer) run(ctx context.Context) {
	l := se.ledger
	serve(ctx, l.sealBell, l.tick, func(ticked bool) {
		if ticked {
			l.hurrySeals()
		}
		se.sealDue()
		l.reclaimBell.Ring()
	})
}

// await waits until no more than limit bytes are left to seal.
func (se *sealer) await(ctx context.Context, limit int64) error {
	lockorder.MayWait(lockorder.Flush) // the earliest lock that sealing takes
	l := se.ledger
	for {
		l.mu.Lock()
		unsealed, progress := l.total.unsealed, l.sealed
		if unsealed > limit {
			l.hurrySealsLocked()
		}
		l.mu.Unlock()
		if l.closed.Load() {
			return ErrClosed
		}
		if unsealed <= limit {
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
func (se *sealer) sealAll() {
	se.ledger.hurrySeals()
	se.sealDue()
}

func (se *sealer) sealDue() {
	for {
		s, sound := se.next()
		if s == nil {
			return
		}
		var err error
		switch {
		case !sound:
		case s.temporary:
			err = se.trim(context.Background(), s)
		default:
			err = se.addTable(context.Background(), s)
		}
		se.finish(s, err)
	}
}

// next takes a full segment from the queue, and wakes another goroutine for the rest.
// One that is not sound, or has no live record, is to be sealed as it is.
func (se *sealer) next() (s *segment, sound bool) {
	l := se.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.toSeal, func(s *segment) bool { return s.sealDue && s.dir.standing != hung })
	if i < 0 {
		return nil, false
	}
	s = l.toSeal[i]
	l.toSeal = slices.Delete(l.toSeal, i, i+1)
	if len(l.toSeal) > i {
		l.sealBell.Ring()
	}
	return s, s.live > 0 && !s.suspect && !s.dir.isAside()
}

// finish moves a segment on, and wakes those who wait for that. A segment without its
// table loses nothing, and is only slower to open.
func (se *sealer) finish(s *segment, tableErr error) {
	l := se.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if tableErr != nil && s.dir.standing == hung {
		l.toSeal = append(l.toSeal, s)
		return
	}
	if tableErr != nil {
		l.log.Warn("cannot seal a segment", "file", s.path(), "error", tableErr)
	}
	if s.count > 0 {
		s.resizeWords(s.count)
	}
	l.move(s, sealed)
	l.sealerMoved()
}

// trim gives back the unused end of a temporary segment, which needs no sync and no table.
func (se *sealer) trim(ctx context.Context, s *segment) error {
	err := se.files.forWriting(ctx, s, func(f *watched.File) error { return f.Truncate(ctx, s.end) })
	if err == nil {
		s.size.Store(s.end)
	}
	return se.ledger.blame(s.dir, err)
}

// addTable syncs a segment and only then gives it a table, so a table vouches
// for the records before it. The unused end of the file goes back.
func (se *sealer) addTable(ctx context.Context, s *segment) error {
	// The table may leave out only records whose marks are durable. A power cut can
	// revive any other, and a later one bring back a table that lacks it.
	l := se.ledger
	l.mu.Lock()
	dead := make([]bool, s.count)
	for ordinal := range dead {
		dead[ordinal] = s.word(uint32(ordinal)).has(flagDead)
	}
	l.mu.Unlock()
	flushErr := se.marker.flush(ctx)
	syncErr := se.syncer.syncSegment(ctx, s)
	if err := errors.Join(flushErr, syncErr); err != nil {
		return err
	}
	end, err := se.writeTable(ctx, s, dead)
	if err == nil {
		err = se.files.forWriting(ctx, s, func(f *watched.File) error { return f.Truncate(ctx, end) })
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.changed(s, changedTable)
	if errors.Is(err, ErrCorrupt) || errors.Is(err, fs.ErrPermission) {
		l.distrust(s, err)
	}
	if err != nil {
		return l.blameLocked(s.dir, err)
	}
	s.size.Store(end)
	s.hasTable = true
	return nil
}

// writeTable copies the headers of all but the dead records to the end of the segment,
// and returns where the footer ends.
func (se *sealer) writeTable(ctx context.Context, s *segment, dead []bool) (int64, error) {
	s.pins.Add(1)
	defer s.unpin()
	buf := getChunkBuffer()
	defer buf.release()
	table, off := buf[:0], s.end
	f := footer{table: s.end, count: uint32(s.count)}
	write := func() error {
		err := se.files.forWriting(ctx, s, func(f *watched.File) error { return f.WriteAt(ctx, off, table) })
		se.ledger.written.Add(int64(len(table)))
		table, off = table[:0], off+int64(len(table))
		return err
	}

	mem, done := se.files.bytesIfMany(ctx, s, s.count)
	defer done()
	r := Record{s: s, mem: mem}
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

// queueSeal enters a segment that has become full. l.mu is held.
func (l *ledger) queueSeal(s *segment) {
	l.toSeal = append(l.toSeal, s)
	l.notDue += max(s.size.Load(), 1)
	if l.notDue >= sealTogether || s.suspect || s.live == 0 {
		l.hurrySealsLocked()
	}
}

// hurrySeals has all full segments sealed now.
func (l *ledger) hurrySeals() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hurrySealsLocked()
}

func (l *ledger) hurrySealsLocked() {
	if l.notDue == 0 {
		return
	}
	for _, s := range l.toSeal {
		s.sealDue = true
	}
	l.notDue = 0
	l.sealBell.Ring()
}
