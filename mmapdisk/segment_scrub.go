package mmapdisk

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// scrubRate is how many bytes the scrub reads in a tick.
	scrubRate = 32 << 20
	// Between passes it rests for scrubRest times as long as the last one took,
	// and at least for scrubPause ticks.
	scrubRest  = 20
	scrubPause = 5
)

// keepScrubbing verifies all live records, over and over, to find damage that
// no read would.
func (d *Disk) keepScrubbing() {
	var owed int64
	pace := func(n int64) error {
		if owed += max(n, 16<<10); owed >= scrubRate/16 {
			owed = 0
			sleep(d.ctx, d.tick/16)
		}
		return d.ctx.Err()
	}
	for took := time.Duration(0); sleep(d.ctx, max(scrubRest*took, scrubPause*d.tick)); {
		start := time.Now()
		for _, s := range d.segments() {
			if err := errors.Join(d.scrub(s, pace), pace(0)); d.ctx.Err() != nil {
				return
			} else if err != nil {
				d.log.Warn("cannot scrub a segment", "file", s.path(), "error", err)
			}
		}
		took = time.Since(start)
	}
}

func (d *Disk) scrub(s *segment, pace func(int64) error) error {
	d.inspect(s)
	var damaged bool
	err := d.verifyAll(d.ctx, s, pace, func(ordinal uint32, _ *header, err error) {
		if err != nil {
			d.log.Error("the scrub found damage", "error", err)
			d.mu.Lock() // the flag must not be lost to a resize
			defer d.mu.Unlock()
			s.flag(ordinal, flagDamaged)
			damaged = true
		}
	})
	if damaged {
		err = errors.Join(err, d.sweep(d.ctx, s))
	}
	return err
}

// verifyAll reads a segment's live records with pread, which adds nothing to the
// process's resident memory, and tells result of each. The header is nil if it is damaged.
func (d *Disk) verifyAll(ctx context.Context, s *segment, pace func(int64) error, result func(ordinal uint32, h *header, damage error)) error {
	d.mu.Lock()
	count := s.count
	if s.live == 0 || s.dir.gone.Load() {
		d.mu.Unlock()
		return nil
	}
	s.pins.Add(1)
	d.mu.Unlock()
	defer s.unpin()

	raw := make([]byte, 0, maxHeader)
	for ordinal := range uint32(count) {
		if s.word(ordinal).has(flagDead) {
			continue
		}
		r := Record{s: s, ordinal: ordinal, always: true}
		h, _, err := r.readHeader(ctx, raw)
		known := &h
		if err != nil {
			known = nil
		} else if err = r.attach(ctx, &h); err == nil {
			err = pace(min(h.size, ChunkSize))
		}
		// A pin keeps a segment's space, so leave one that has been retired.
		for off := int64(0); off < h.size && err == nil && !s.doomed.Load(); off += ChunkSize {
			if err = r.Verify(ctx, off, 1); err == nil && off > 0 {
				err = pace(ChunkSize)
			}
		}
		if err != nil && !errors.Is(err, ErrCorrupt) {
			return err
		}
		result(ordinal, known, err)
	}
	return nil
}

// sweep has the owner drop the records of s that are flagged as damaged.
func (d *Disk) sweep(ctx context.Context, s *segment) error {
	d.mu.Lock()
	owner := d.owner
	if d.unsynced[s]&changedRecords != 0 && s.suspect {
		d.lost = fmt.Errorf("blocks in %s were lost before they could be synced", s.path())
	}
	d.mu.Unlock()
	return owner.Sweep(ctx, func(at Loc) bool {
		cell := d.cellAt(at)
		return cell != nil && word(cell.Load()).has(flagDamaged)
	})
}

// inspect distrusts a segment whose file is missing or shorter than its records.
func (d *Disk) inspect(s *segment) {
	d.mu.Lock()
	end, skip := s.end, s.suspect || s.state == private || s.state >= retired
	d.mu.Unlock()
	if skip {
		return
	}
	size, err := s.dir.Size(s.name)
	if err == nil && size < end && s.marks > 0 {
		err = fmt.Errorf("it is cut short, from %d bytes to %d", end, size)
	} else if !errors.Is(err, errMissing) {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.distrust(s, err)
}

// distrust closes a segment to appends, forgets what was verified in it, and has
// its records moved out. d.mu is held.
func (d *Disk) distrust(s *segment, cause error) {
	if s.suspect || s.state >= retired {
		return
	}
	d.log.Error("moving blocks out of a segment", "file", s.path(), "error", cause)
	s.suspect = true
	for ordinal := range uint32(s.count) {
		s.cell(ordinal).And(^uint32(flagVerified))
	}
	for i := range s.verified {
		s.verified[i].Store(0)
	}
	d.suspects[s] = struct{}{}
	d.recount(s)
	d.compact.ring()
	d.tidy.ring()
}
