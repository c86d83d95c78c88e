package mmapdisk

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// evictOne works on the oldest segment, as the hand of a clock does: records
// that have been read since it last passed lose some heat and stay, and the
// others go. Segments that hold only what the owner keeps are left out, so every
// call uses up heat or records, and a disk with nothing to evict says so.
func (d *Disk) evictOne(ctx context.Context) bool {
	d.mu.Lock()
	s := d.oldestEvictable()
	if s == nil {
		d.mu.Unlock()
		return false
	}
	d.byAge.MoveToBack(s.aged)
	// If readers keep everything hot, something has to go regardless.
	var spare word
	if d.spared <= 4*d.byAge.Len() {
		spare = heatMask
	}
	d.spared++
	tooHot := spare != 0 && s.hotBytes() > s.liveBytes*3/4 // to be worth copying
	d.mu.Unlock()

	if !tooHot && !d.settle(ctx, s, d.cull(ctx, s, spare)) {
		return false
	}
	d.mu.Lock()
	s.cool()
	worthCopying := !tooHot && s.state == sealed && s.garbageShare() > leastGain
	d.mu.Unlock()
	// Without room for the survivors, only the ones that must stay are spared.
	return !worthCopying || d.attempt(ctx, s) || d.settle(ctx, s, d.cull(ctx, s, 0)) && d.attempt(ctx, s)
}

// oldestEvictable returns nil if there is nothing to evict. d.mu is held.
func (d *Disk) oldestEvictable() *segment {
	now := time.Now()
	for e := d.byAge.Front(); e != nil; e = e.Next() {
		if s := e.Value.(*segment); s.live > s.kept && !s.dir.gone.Load() && now.After(s.retryAt) {
			return s
		}
	}
	return nil
}

// cull has the owner evict the records of s that have none of the flags in spare.
func (d *Disk) cull(ctx context.Context, s *segment, spare word) error {
	var replaced bool
	damaged, err := d.walk(ctx, s, flagDead|flagKept|spare, func(ctx context.Context, r *Record, _ *header, meta Meta) error {
		claim, err := d.owner.Claim(ctx, meta.ID, true)
		if err != nil {
			return err
		}
		defer claim.Release()
		switch {
		case claim.Loc() != s.loc(r.ordinal):
			replaced = true
		case claim.Evict():
			d.spared = 0
		default:
			d.mu.Lock()
			defer d.mu.Unlock()
			s.flag(r.ordinal, flagKept)
			s.kept++
		}
		return nil
	})
	if err == nil && damaged {
		err = d.sweep(ctx, s)
	}
	if replaced { // those die when their successors are synced
		err = errors.Join(err, d.sync(ctx))
	}
	return errors.Join(err, d.Flush(ctx))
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
	if cell := d.cellAt(at); cell != nil {
		if w := word(cell.Load()); w&heatMask != heatMask {
			cell.CompareAndSwap(uint32(w), uint32(w+heatUnit))
		}
	}
}

// cellAt finds the word of a Loc that may have outlived its record.
func (d *Disk) cellAt(at Loc) *atomic.Uint32 {
	if s := d.segmentAt(at.slot()); s != nil {
		if words := s.words.Load(); words != nil && int(at.ordinal()) < len(*words) {
			return &(*words)[at.ordinal()]
		}
	}
	return nil
}
