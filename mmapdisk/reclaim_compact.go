package mmapdisk

import (
	"cmp"
	"context"
	"errors"
	"slices"
)

// An Owner holds the Locs of a disk's records, and so has a say in moving them.
type Owner interface {
	// Claim locks an id against writers. If wait is false and the id is locked,
	// it returns nil. The disk holds no other claim when it waits.
	Claim(ctx context.Context, id []byte, wait bool) (Claim, error)
	// Sweep forgets and deletes every record for which damaged returns true.
	// Damage can destroy ids, so there is no quicker way to name them.
	Sweep(ctx context.Context, damaged func(Loc) bool) error
}

// A Claim is the lock on one id.
type Claim interface {
	// Loc returns the id's current record, or zero.
	Loc() Loc
	// Moved makes a copy the current record.
	Moved(to Loc)
	// Evict forgets and deletes the current record, or returns false if it must
	// be kept. While the disk is open, it does not ask about that record again.
	Evict() bool
	Release()
}

// An evacuation empties one segment.
type evacuation struct {
	*Disk
	owner Owner
	s     *segment
	how   effort

	buf     []byte // ids and blocks of the pending copies
	writes  []Write
	claims  []Claim
	targets []*segment
}

const (
	evacuationBytes   = 1 << 20
	evacuationRecords = 1024
)

// evacuate moves the live records out of a sealed segment. The copies are
// synced before the originals die, so it can be cut off anywhere. The caller has
// the turn to reclaim.
func (d *Disk) evacuate(ctx context.Context, s *segment) error {
	d.mu.Lock()
	e := &evacuation{Disk: d, owner: d.owner, s: s}
	if d.limit > 0 && (d.total.allocated > d.limit || s.marks > marksFor(d.segmentSize.Load())) {
		e.how = pastLimit // it was written under a higher limit than today's margin is made for
	}
	need := e.roomNeeded()
	d.mu.Unlock()

	if err := d.takeOrGrow(ctx, 0, need, e.how); err != nil {
		return err
	}
	damaged, err := d.walk(ctx, s, flagDead, e.transfer)
	if err = errors.Join(err, e.flush(ctx)); err == nil && damaged {
		err = d.sweep(ctx, s)
	}
	if err != nil {
		return err
	}
	return e.finish(ctx)
}

// roomNeeded returns what the copies take in shared segments. Disk.mu is held.
func (e *evacuation) roomNeeded() (need int64) {
	s := e.s
	for ordinal := range uint32(s.count) {
		if !s.word(ordinal).has(flagDead) && s.extent(ordinal) <= e.maxShared {
			need += s.extent(ordinal) + s.tableBytes/int64(s.count)
		}
	}
	return need
}

// walk visits the records of a sealed segment that have none of the flags in
// skip. Those that turn out to be damaged it flags for a sweep.
func (d *Disk) walk(ctx context.Context, s *segment, skip word, visit func(context.Context, *Record, *header, Meta) error) (damaged bool, err error) {
	d.mu.Lock()
	count := s.count
	if s.state != sealed {
		d.mu.Unlock()
		return false, nil
	}
	s.pins.Add(1)
	d.mu.Unlock()
	defer s.unpin()

	mem := d.files.bytesIfMany(ctx, s, count)
	raw := make([]byte, 0, maxHeader)
	for ordinal := range uint32(count) {
		if s.word(ordinal).has(skip) {
			continue
		}
		r := Record{s: s, ordinal: ordinal, mem: mem, always: true}
		h, _, err := r.readHeader(ctx, raw)
		var meta Meta
		if err == nil {
			meta, err = r.identify(&h)
		}
		if err == nil {
			err = visit(ctx, &r, &h, meta)
		}
		if errors.Is(err, ErrCorrupt) {
			s.flag(ordinal, flagDamaged)
			damaged = true
		} else if err = cmp.Or(err, ctx.Err()); err != nil {
			return damaged, err
		}
	}
	return damaged, nil
}

func (e *evacuation) transfer(ctx context.Context, r *Record, h *header, meta Meta) error {
	if len(e.buf) > evacuationBytes || len(e.writes) == evacuationRecords {
		if err := e.flush(ctx); err != nil {
			return err
		}
	}
	claim, err := e.owner.Claim(ctx, meta.ID, len(e.claims) == 0)
	if claim == nil && err == nil {
		if err = e.flush(ctx); err == nil {
			claim, err = e.owner.Claim(ctx, meta.ID, true)
		}
	}
	if err != nil {
		return err
	}
	flags := e.s.word(r.ordinal) & (heatMask | flagKept)
	switch {
	case claim.Loc() != e.s.loc(r.ordinal): // replaced; it dies when its successor is synced
	case !e.Shared(len(meta.ID), h.size):
		err = e.copyLarge(ctx, r, h, meta, flags, claim)
	default:
		if err = e.copySmall(ctx, r, h, meta, flags); err == nil {
			e.claims = append(e.claims, claim)
			return nil
		}
	}
	claim.Release()
	return err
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
	s, err := e.createPrivate(ctx, maxCost(len(meta.ID), h.size)-max(h.size-h.stored, 0), e.how)
	if err != nil {
		return err
	}
	w := &Writer{ctx: ctx, s: s, id: meta.ID, how: e.how, chunker: e.newChunker(h.codec), flags: flags}
	defer w.Close()
	if _, err := r.WriteTo(ctx, w, 0, h.size); err != nil {
		return err
	}
	to, err := w.Commit(meta)
	if err == nil {
		e.moved(claim, to)
	}
	return err
}

// flush writes the pending copies and releases their claims.
func (e *evacuation) flush(ctx context.Context) error {
	err := e.append(ctx, e.writes)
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
	e.Replace(from, to)
	if target := e.segmentAt(to.slot()); !slices.Contains(e.targets, target) {
		e.targets = append(e.targets, target)
	}
}

// finish syncs the successors of the segment's records, which retires it.
func (e *evacuation) finish(ctx context.Context) error {
	for _, target := range e.targets {
		if err := e.persist(ctx, target); err != nil {
			return err
		}
	}
	if len(e.targets) > 0 {
		e.compactions.Add(1)
	}
	if !e.s.doomed.Load() {
		if err := e.sync(ctx); !e.s.doomed.Load() {
			return errors.Join(err, errors.New("some records are still live"))
		}
	}
	e.remove(e.s)
	return nil
}
