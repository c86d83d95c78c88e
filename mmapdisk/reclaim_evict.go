package mmapdisk

import (
	"context"
	"errors"
	"slices"
	"time"
)

// evictOne works on the oldest segment, as the hand of a clock does: records
// that have been read since it last passed lose some heat and stay, and the
// others go. Segments that hold only what the owner keeps are left out, so every
// call uses up heat or records, and a disk with nothing to evict says so.
func (r *reclaimer) evictOne(ctx context.Context) bool {
	l := r.ledger
	l.mu.Lock()
	s := r.oldestEvictable()
	if s == nil {
		l.mu.Unlock()
		return false
	}
	l.byAge.MoveToBack(s.aged)
	// If readers keep everything hot, something has to go regardless.
	var protecting word
	if r.passedOver <= 4*l.byAge.Len() {
		protecting = heatMask
	}
	r.passedOver++
	tooHotToCopy := protecting != 0 && s.hotBytes() > s.liveBytes*3/4
	if tooHotToCopy {
		s.cool()
		l.mu.Unlock()
		return true
	}
	l.mu.Unlock()

	if !r.tryEvictFrom(ctx, s, protecting) {
		return false
	}
	l.mu.Lock()
	s.cool()
	worthCopying := s.state == sealed && s.garbageShare() > leastGain
	l.mu.Unlock()
	if !worthCopying {
		return true
	}
	if r.tryEvacuate(ctx, s) {
		return true
	}
	// Without room for the survivors, only the ones that must stay are spared.
	if !r.tryEvictFrom(ctx, s, 0) {
		return false
	}
	return r.tryEvacuate(ctx, s)
}

// oldestEvictable returns nil if there is nothing to evict. ledger.mu is held.
func (r *reclaimer) oldestEvictable() *segment {
	now := time.Now()
	for e := r.ledger.byAge.Front(); e != nil; e = e.Next() {
		if s := e.Value.(*segment); s.live > s.kept && s.canGo(now) {
			return s
		}
	}
	return nil
}

// tryEvictFrom calls evictFrom, and postpones the segment if that fails.
func (r *reclaimer) tryEvictFrom(ctx context.Context, s *segment, protecting word) bool {
	if err := r.evictFrom(ctx, s, protecting); err != nil {
		r.postpone(ctx, s, err)
		return false
	}
	return true
}

// evictFrom has the owner evict the records of s that have none of the protecting flags.
func (r *reclaimer) evictFrom(ctx context.Context, s *segment, protecting word) error {
	var replaced []uint32
	damaged, err := s.walk(ctx, flagDead|flagKept|protecting, func(ctx context.Context, record *Record, _ *header, meta Meta) error {
		claim, err := r.owner.Claim(ctx, meta.ID, true)
		if err != nil {
			return err
		}
		defer claim.Release()
		if claim.Loc() != s.loc(record.ordinal) {
			replaced = append(replaced, record.ordinal)
			return nil
		}
		if claim.Evict() {
			r.passedOver = 0
			return nil
		}
		r.ledger.mu.Lock()
		defer r.ledger.mu.Unlock()
		s.flag(record.ordinal, flagKept)
		s.countKept(record.ordinal, 1)
		return nil
	})
	if err == nil && damaged {
		err = dropDamaged(ctx, r.owner, s)
	}
	if len(replaced) > 0 { // Those die when their successors are synced.
		err = errors.Join(err, r.syncer.syncAll(ctx))
	}
	err = errors.Join(err, r.marker.flush(ctx))
	if err == nil && slices.ContainsFunc(replaced, func(ordinal uint32) bool { return !s.word(ordinal).has(flagDead) }) {
		return errors.New("some records wait for successors that cannot be synced")
	}
	return err
}

func (s *segment) hotBytes() (hot int64) {
	for ordinal := range uint32(s.count) {
		if w := s.word(ordinal); w.has(heatMask) && !w.has(flagDead) {
			hot += s.extent(ordinal)
		}
	}
	return hot
}

func (s *segment) cool() {
	for ordinal := range uint32(s.count) {
		if w := s.word(ordinal); w.has(heatMask) {
			s.cell(ordinal).CompareAndSwap(uint32(w), uint32(w-heatUnit))
		}
	}
}

// Touch counts a read of a block, from wherever it was served, so that eviction
// spares its record. A Loc that is no longer live does no harm.
func (d *Disk) Touch(at Loc) {
	if !d.evicts {
		return
	}
	cell := d.ledger.cellAt(at)
	if cell == nil {
		return
	}
	if w := word(cell.Load()); w&heatMask != heatMask {
		cell.CompareAndSwap(uint32(w), uint32(w+heatUnit))
	}
}
