package mmapdisk

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/watched"
)

// Delete kills a record and the records that it replaces. Nobody may pin it
// from now on. The deletion survives the process after [Disk.Flush], and a power
// cut after [Disk.Sync]. Deleting the zero Loc does nothing.
func (d *Disk) Delete(at Loc) {
	if at != 0 {
		d.marker.delete(at)
	}
}

// Replace deletes the old record, which may be the zero Loc, as soon as its
// successor is durable. Nobody may pin the old one from now on.
func (d *Disk) Replace(old, successor Loc) {
	if old != 0 {
		d.marker.replace(old, successor)
	}
}

// Flush hands all deletions so far to the operating system. It makes no system
// call if there are none.
func (d *Disk) Flush(ctx context.Context) error { return d.marker.flushAll(ctx) }

// maxReplaced is how many records may await their successors before a sync is
// started for their sake.
const maxReplaced = 32 << 10

// A marker ends records, and writes the marks that say so in an order that is safe
// against a crash.
type marker struct {
	ledger *ledger
	files  *files

	flushes flusher
	// abandoned, unless nil, is the group that is being written although some of its callers
	// have left. Their records count as deleted already, but cannot be until they exist.
	abandoned atomic.Pointer[group]

	// Guarded by ledger.mu.
	replaced     int        // records that await their successors: the entries in the segments' replaces
	supersededAt uint64     // the count of flushes.noted when a replaced record last died
	deferred     []deferral // live until the marks up to supersededAt are written
}

// A deferral is a record that has been deleted.
type deferral struct {
	at          Loc
	withdrawals int // the ledger's count at the time
}

func (m *marker) delete(at Loc) {
	m.ledger.mu.Lock()
	defer m.ledger.mu.Unlock()
	m.supersede(m.takePredecessor(at))
	if m.flushes.flushed.Load() >= m.supersededAt {
		m.kill(at)
		return
	}
	// If this mark were written first and the process were killed, an earlier version
	// could take the place of one that has expired.
	m.deferred = append(m.deferred, deferral{at, m.ledger.withdrawals})
	m.flushes.note()
}

func (m *marker) replace(old, successor Loc) {
	l := m.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.segmentAt(successor.slot())
	if int(successor.ordinal()) < s.durable {
		m.supersede(old)
		return
	}
	if s.replaces == nil {
		s.replaces = map[uint32]Loc{}
	}
	s.replaces[successor.ordinal()] = old
	m.replaced++
	if m.replaced > maxReplaced {
		l.reclaimBell.Ring()
	}
}

// countReplaced returns how many records await their successors.
func (m *marker) countReplaced() int {
	m.ledger.mu.Lock()
	defer m.ledger.mu.Unlock()
	return m.replaced
}

// noteDurable kills what the first count records of a segment replace, now that
// those are synced. ledger.mu is held.
func (m *marker) noteDurable(s *segment, count int) {
	s.durable = max(s.durable, count)
	for ordinal := range s.replaces {
		if int(ordinal) < count {
			m.supersede(m.takePredecessor(s.loc(ordinal)))
		}
	}
	if len(s.replaces) == 0 {
		s.replaces = nil
	}
}

// supersede kills a record, if any, that has a successor. ledger.mu is held.
func (m *marker) supersede(old Loc) {
	if old != 0 {
		m.kill(old)
		m.supersededAt = m.flushes.noted.Load()
	}
}

// takePredecessor returns the record, if any, that awaits this one's sync. ledger.mu is held.
func (m *marker) takePredecessor(at Loc) Loc {
	s := m.ledger.segmentAt(at.slot())
	old := s.replaces[at.ordinal()]
	if old != 0 {
		delete(s.replaces, at.ordinal())
		m.replaced--
	}
	return old
}

// kill ends a record and those that await its sync. ledger.mu is held.
func (m *marker) kill(at Loc) {
	l := m.ledger
	for at != 0 && !l.closed.Load() {
		s, ordinal := l.segmentAt(at.slot()), at.ordinal()
		if s.word(ordinal).has(flagDead) {
			panic("mmapdisk: record deleted twice")
		}
		s.flag(ordinal, flagDead)
		s.live--
		if s.word(ordinal).has(flagKept) {
			s.countKept(ordinal, -1)
		}
		s.liveBytes -= s.extent(ordinal)
		m.queueMarks(s, span{ordinal, ordinal + 1})
		at = m.takePredecessor(at)
		if s.live == 0 && s.state == sealed {
			l.move(s, retired)
		} else {
			l.recount(s)
		}
	}
}

// queueMarks has the next flush write some marks. ledger.mu is held.
func (m *marker) queueMarks(s *segment, ordinals span) {
	if s.state != removed {
		s.unmarked = s.unmarked.join(ordinals)
		m.ledger.unmarked[s] = struct{}{}
		m.flushes.note()
	}
}

// flushAll is flush for the records of abandoned writes too. Whoever a write may wait for,
// as it does for the sealer, must not call it.
func (m *marker) flushAll(ctx context.Context) error {
	lockorder.MayWait(lockorder.Group)
	if g := m.abandoned.Load(); g != nil {
		select {
		case <-g.undone:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return m.flush(ctx)
}

// flush writes the marks that are queued, and then those of the deferred deletes.
func (m *marker) flush(ctx context.Context) error {
	return m.flushes.flush(ctx, func() error {
		m.ledger.mu.Lock()
		due := len(m.deferred)
		m.ledger.mu.Unlock()
		if err := m.writeAllMarks(ctx); err != nil {
			return err
		}
		if due == 0 {
			return nil
		}
		m.killDeferred(due)
		return m.writeAllMarks(ctx)
	})
}

// killDeferred carries out the first n deferred deletes. If a directory has been set aside
// since one was made, the marks that it waited for may have been passed over.
func (m *marker) killDeferred(n int) {
	l := m.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, d := range m.deferred[:n] {
		if d.withdrawals != l.withdrawals && l.listener != nil {
			l.listener.TakeBack(d.at)
		} else {
			m.kill(d.at)
		}
	}
	m.deferred = slices.Clone(m.deferred[n:])
}

func (m *marker) writeAllMarks(ctx context.Context) error {
	var errs []error
	for _, s := range m.ledger.snapshot(m.ledger.unmarked) {
		errs = append(errs, m.writeMarks(ctx, s))
	}
	return firstError(errs)
}

// writeMarks writes a segment's queued marks. Those of a hung directory stay queued.
func (m *marker) writeMarks(ctx context.Context, s *segment) error {
	l := m.ledger
	linked, err := s.holdFile(ctx)
	if !linked {
		return err
	}
	defer s.releaseFile()
	l.mu.Lock()
	ordinals, standing := s.unmarked, s.dir.standing
	if standing != hung {
		s.unmarked = span{}
		delete(l.unmarked, s)
	}
	l.mu.Unlock()
	if standing != inUse {
		return nil
	}

	err = m.writeInFile(ctx, s, ordinals)
	if errors.Is(err, errMissing) && s.dir.present(ctx) {
		return nil // The file is lost, and nothing can come back from it.
	}
	if isFault(err) {
		err = m.writeInFile(ctx, s, ordinals) // One failure is not worth a list of the dead.
	}
	l.mu.Lock()
	if err == nil {
		l.changed(s, changedMarks)
	} else if isFault(err) && !errors.Is(err, errMissing) && s.deadList == nil {
		s.deadList = deadList{}
		l.distrust(s, err)
	}
	keptBeside := s.deadList != nil
	l.mu.Unlock()
	var listErr error
	if keptBeside {
		listErr = m.writeDeadList(ctx, s)
		if err != nil {
			err = listErr
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil || listErr != nil || s.dir.isAside() { // After a failed sync, only the list can make marks durable.
		m.queueMarks(s, ordinals)
	}
	if s.dir.isAside() { // The disk is absent now, so the caller remembers these deletes.
		return nil
	}
	return l.blameLocked(s.dir, err)
}

func (m *marker) writeInFile(ctx context.Context, s *segment, ordinals span) error {
	marks := bytes.Repeat([]byte{markLive}, int(ordinals.to-ordinals.from))
	for i := range marks {
		if s.word(ordinals.from + uint32(i)).has(flagDead) {
			marks[i] = markDead
		}
	}
	return m.files.forWriting(ctx, s, func(f *watched.File) error {
		return f.WriteAt(ctx, marksOffset+int64(ordinals.from), marks)
	})
}
