package mmapdisk

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/blockd/blockd/internal/vfs"
)

// Delete kills a record and the records that it replaces. Nobody may pin it
// from now on. The deletion survives the process after [Disk.Flush], and a power
// cut after [Disk.Sync]. Deleting the zero Loc does nothing.
func (d *Disk) Delete(at Loc) {
	if at == 0 {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.supersede(d.takePredecessor(at))
	if d.marking.flushed.Load() >= d.supersededAt {
		d.kill(at)
		return
	}
	// Were this mark written first, a kill could leave an earlier version in the
	// place of one that has expired.
	d.deferred = append(d.deferred, at)
	d.marking.note()
}

// supersede kills a record, if any, that has a successor. d.mu is held.
func (d *Disk) supersede(old Loc) {
	if old != 0 {
		d.kill(old)
		d.supersededAt = d.marking.noted.Load()
	}
}

// takePredecessor returns the record, if any, that awaits this one's sync. d.mu is held.
func (d *Disk) takePredecessor(at Loc) Loc {
	s := d.segmentAt(at.slot())
	old := s.replaces[at.ordinal()]
	if old != 0 {
		delete(s.replaces, at.ordinal())
		d.replaced--
	}
	return old
}

// Replace deletes the old record, which may be the zero Loc, as soon as its
// successor is durable. Nobody may pin the old one from now on.
func (d *Disk) Replace(old, successor Loc) {
	if old == 0 {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.segmentAt(successor.slot())
	if int(successor.ordinal()) < s.durable {
		d.supersede(old)
		return
	}
	if s.replaces == nil {
		s.replaces = map[uint32]Loc{}
	}
	s.replaces[successor.ordinal()] = old
	if d.replaced++; d.replaced > maxReplaced {
		d.compact.ring()
	}
}

// maxReplaced is how many records may await their successors before a sync is
// started for their sake.
const maxReplaced = 32 << 10

// kill ends a record and those that await its sync. d.mu is held.
func (d *Disk) kill(at Loc) {
	for at != 0 && !d.closed.Load() {
		s, ordinal := d.segmentAt(at.slot()), at.ordinal()
		if s.word(ordinal).has(flagDead) {
			panic("mmapdisk: record deleted twice")
		}
		s.flag(ordinal, flagDead)
		s.live--
		if s.word(ordinal).has(flagKept) {
			s.kept--
		}
		s.liveBytes -= s.extent(ordinal)
		d.queueMarks(s, span{ordinal, ordinal + 1})
		at = d.takePredecessor(at)
		if s.live == 0 && s.state == sealed {
			d.move(s, retired)
		} else {
			d.recount(s)
		}
	}
}

// queueMarks has the next Flush write some marks. d.mu is held.
func (d *Disk) queueMarks(s *segment, ordinals span) {
	if s.state != removed {
		s.unmarked = s.unmarked.join(ordinals)
		d.unmarked[s] = struct{}{}
		d.marking.note()
	}
}

// Flush hands all deletions so far to the operating system. It makes no system
// call if there are none.
func (d *Disk) Flush(ctx context.Context) error {
	return d.marking.flush(ctx, func() error {
		d.mu.Lock()
		due := len(d.deferred)
		d.mu.Unlock()
		if err := d.writeAllMarks(ctx); err != nil || due == 0 {
			return err
		}
		d.mu.Lock()
		for _, at := range d.deferred[:due] {
			d.kill(at)
		}
		d.deferred = slices.Clone(d.deferred[due:])
		d.mu.Unlock()
		return d.writeAllMarks(ctx)
	})
}

func (d *Disk) writeAllMarks(ctx context.Context) error {
	var errs []error
	for _, s := range keys(d, d.unmarked) {
		errs = append(errs, d.writeMarks(ctx, s))
	}
	return first(errs)
}

func (d *Disk) writeMarks(ctx context.Context, s *segment) error {
	s.removing.RLock()
	defer s.removing.RUnlock()
	d.mu.Lock()
	ordinals := s.unmarked
	s.unmarked = span{}
	delete(d.unmarked, s)
	d.mu.Unlock()
	if s.unlinked || s.dir.gone.Load() {
		return nil
	}

	marks := bytes.Repeat([]byte{markLive}, int(ordinals.to-ordinals.from))
	for i := range marks {
		if s.word(ordinals.from + uint32(i)).has(flagDead) {
			marks[i] = markDead
		}
	}
	err := d.files.with(ctx, s, func(f vfs.File) error { return f.WriteAt(marksOffset+int64(ordinals.from), marks) })
	if errors.Is(err, errMissing) && s.dir.present() {
		return nil // the file is lost, and nothing can come back from it
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil {
		d.queueMarks(s, ordinals)
		return d.blame(s.dir, err)
	}
	d.changed(s, changedMarks)
	return nil
}

// keys lists a set that d.mu guards.
func keys(d *Disk, set map[*segment]struct{}) []*segment {
	d.mu.Lock()
	defer d.mu.Unlock()
	all := make([]*segment, 0, len(set))
	for s := range set {
		all = append(all, s)
	}
	return all
}

// first returns the first error. When a disk fails, the others say the same.
func first(errs []error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}
