package mmapdisk

import (
	"context"
	"errors"
	"slices"
	"time"
)

// compactOne compacts the segment with the highest share of garbage, if that is
// above the given one.
func (r *reclaimer) compactOne(ctx context.Context, share float64) bool {
	victim := r.mostGarbage(share)
	if victim == nil {
		return false
	}
	return r.tryEvacuate(ctx, victim)
}

func (r *reclaimer) mostGarbage(above float64) (victim *segment) {
	r.ledger.mu.Lock()
	defer r.ledger.mu.Unlock()
	now := time.Now()
	for e := r.ledger.byAge.Front(); e != nil; e = e.Next() {
		s := e.Value.(*segment)
		if share := s.garbageShare(); share > above && s.canGo(now) {
			victim, above = s, share
		}
	}
	return victim
}

func (s *segment) garbageShare() float64 { return float64(s.counted.garbage) / float64(s.size.Load()) }

// tryEvacuate evacuates a segment, and postpones it if that fails.
func (r *reclaimer) tryEvacuate(ctx context.Context, s *segment) bool {
	if err := r.evacuate(ctx, s); err != nil {
		r.postpone(ctx, s, err)
		return false
	}
	return true
}

// evacuate moves the live records out of a sealed segment. The copies are
// synced before the originals die, so it can be cut off anywhere.
func (r *reclaimer) evacuate(ctx context.Context, s *segment) error {
	l := r.ledger
	e := &evacuation{ledger: l, marker: r.marker, allocator: r.allocator, appender: r.appender, owner: r.owner, s: s}
	l.mu.Lock()
	if limit := r.allocator.limit.Load(); limit > 0 && (l.total.allocated > limit || s.marks > marksFor(l.segmentSize.Load())) {
		e.how = pastLimit // it was written under a higher limit than today's margin is made for
	}
	need := e.roomNeeded()
	l.mu.Unlock()

	if err := r.allocator.ensureRoom(ctx, need, e.how); err != nil {
		return err
	}
	damaged, walkErr := s.walk(ctx, flagDead, e.transfer)
	flushErr := e.flush(ctx)
	if err := errors.Join(walkErr, flushErr); err != nil {
		return err
	}
	if damaged {
		if err := dropDamaged(ctx, r.owner, s); err != nil {
			return err
		}
	}
	return r.finishEvacuation(ctx, s, e.targets)
}

// finishEvacuation syncs the successors of a segment's records, which retires it.
func (r *reclaimer) finishEvacuation(ctx context.Context, s *segment, targets []*segment) error {
	for _, target := range targets {
		if err := r.syncer.syncSegment(ctx, target); err != nil {
			return err
		}
	}
	if len(targets) > 0 {
		r.compactions.Add(1)
	}
	r.ledger.noteEvacuated(s)
	if !s.unwanted.Load() { // users have replaced some records, with successors elsewhere
		err := r.syncer.syncAll(ctx)
		if !s.unwanted.Load() {
			return errors.Join(err, errors.New("some records are still live"))
		}
	}
	r.remover.remove(ctx, s)
	return nil
}

// An evacuation copies the live records of one segment.
type evacuation struct {
	ledger    *ledger
	marker    *marker
	allocator *allocator
	appender  *appender
	owner     Owner
	s         *segment
	how       bound

	buf     []byte // ids and blocks of the pending copies
	writes  []Write
	claims  []Claim    // one for each write
	targets []*segment // where copies have gone
}

// The pending copies are written when they come to either of these.
const (
	evacuationBytes   = 1 << 20
	evacuationRecords = 1024
)

// roomNeeded returns what the copies take in shared segments. ledger.mu is held.
func (e *evacuation) roomNeeded() (need int64) {
	s := e.s
	for ordinal := range uint32(s.count) {
		if !s.word(ordinal).has(flagDead) && s.extent(ordinal) <= e.ledger.maxShared {
			need += s.extent(ordinal) + s.tableBytes/int64(s.count)
			if s.extent(ordinal) > alignedFrom {
				need += maxPadding
			}
		}
	}
	return need
}

// transfer copies a large record at once, and adds a small one to the pending copies.
func (e *evacuation) transfer(ctx context.Context, r *Record, h *header, meta Meta) error {
	if len(e.buf) > evacuationBytes || len(e.writes) == evacuationRecords {
		if err := e.flush(ctx); err != nil {
			return err
		}
	}
	claim, err := e.claim(ctx, meta.ID)
	if err != nil {
		return err
	}
	if claim.Loc() != e.s.loc(r.ordinal) { // it was replaced, and dies when its successor is synced
		claim.Release()
		return nil
	}
	flags := e.s.word(r.ordinal) & (heatMask | flagKept)
	if !e.ledger.shared(len(meta.ID), h.size) {
		defer claim.Release()
		return e.copyLarge(ctx, r, h, meta, flags, claim)
	}
	if err := e.copySmall(ctx, r, h, meta, flags); err != nil {
		claim.Release()
		return err
	}
	e.claims = append(e.claims, claim)
	return nil
}

// claim locks an id. It lets go of all other claims before it waits.
func (e *evacuation) claim(ctx context.Context, id []byte) (Claim, error) {
	claim, err := e.owner.Claim(ctx, id, len(e.claims) == 0)
	if claim != nil || err != nil {
		return claim, err
	}
	if err := e.flush(ctx); err != nil {
		return nil, err
	}
	return e.owner.Claim(ctx, id, true)
}

// copySmall reads a record into the next batch. It keeps its codec, so that the
// copy needs no more room than the original.
func (e *evacuation) copySmall(ctx context.Context, r *Record, h *header, meta Meta, flags word) error {
	if err := r.attach(ctx, h); err != nil {
		return err
	}
	start, idEnd := len(e.buf), len(e.buf)+len(meta.ID)
	e.buf = slices.Grow(append(e.buf, meta.ID...), int(h.size))[:idEnd+int(h.size)]
	w := Write{Meta: meta, Data: e.buf[idEnd:], codec: h.codec, flags: flags}
	w.ID = e.buf[start:idEnd]
	if err := r.ReadAt(ctx, w.Data, 0); err != nil {
		return err
	}
	e.writes = append(e.writes, w)
	return nil
}

func (e *evacuation) copyLarge(ctx context.Context, r *Record, h *header, meta Meta, flags word, claim Claim) error {
	if err := r.attach(ctx, h); err != nil {
		return err
	}
	s, err := e.allocator.createPrivate(ctx, maxCost(len(meta.ID), h.size)-max(h.size-h.stored, 0), e.how)
	if err != nil {
		return err
	}
	w := e.appender.newWriter(ctx, s, meta.ID, h.codec)
	w.how, w.flags = e.how, flags
	defer w.Close()
	if _, err := r.WriteTo(ctx, w, 0, h.size); err != nil {
		return err
	}
	to, err := w.Commit(meta)
	if err != nil {
		return err
	}
	e.moved(claim, to)
	return nil
}

// flush writes the pending copies and releases their claims.
func (e *evacuation) flush(ctx context.Context) error {
	err := e.appender.append(ctx, e.writes)
	for i, claim := range e.claims {
		if to := e.writes[i].Loc; to != 0 {
			e.moved(claim, to)
		}
		claim.Release()
	}
	e.buf, e.writes, e.claims = e.buf[:0], e.writes[:0], e.claims[:0]
	return err
}

func (e *evacuation) moved(claim Claim, to Loc) {
	from := claim.Loc()
	claim.Moved(to)
	e.marker.replace(from, to)
	if target := e.ledger.segmentAt(to.slot()); !slices.Contains(e.targets, target) {
		e.targets = append(e.targets, target)
	}
}
