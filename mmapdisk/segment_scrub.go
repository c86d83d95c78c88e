package mmapdisk

import (
	"context"
	"errors"
	"time"

	"github.com/blockd/blockd/internal/wake"
)

const (
	// scrubRate is how many bytes the scrub reads in a tick.
	scrubRate = 32 << 20
	// Between passes it rests for scrubRest times as long as the last one took,
	// and at least for scrubPause ticks.
	scrubRest  = 20
	scrubPause = 5
	// It goes scrubYield times slower while readers wait for the disk.
	scrubYield = 8
)

// A scrubber verifies all live records, over and over, to find damage that no read would.
type scrubber struct {
	ledger    *ledger
	owner     Owner
	owed      int64  // bytes read since the last pause
	coldReads uint32 // the pager's count at that pause
}

func (sc *scrubber) run(ctx context.Context) {
	l := sc.ledger
	var took time.Duration
	for wake.Sleep(ctx, max(scrubRest*took, scrubPause*l.tick)) {
		start := time.Now()
		for _, s := range l.segments() {
			err := sc.scrub(ctx, s)
			// Even a segment with nothing to read counts for a little.
			if stopped := sc.pace(ctx, 0); stopped != nil {
				return
			}
			if err != nil && !s.dir.isAside() {
				l.log.Warn("cannot scrub a segment", "file", s.path(), "error", err)
			}
		}
		took = time.Since(start)
	}
}

// pace counts a read of n bytes, and pauses often enough to keep to scrubRate.
func (sc *scrubber) pace(ctx context.Context, n int64) error {
	sc.owed += max(n, 16<<10)
	if sc.owed >= scrubRate/16 {
		sc.owed = 0
		pause := sc.ledger.tick / 16
		if now := sc.ledger.pager.coldReads.Load(); now != sc.coldReads {
			sc.coldReads, pause = now, scrubYield*pause
		}
		wake.Sleep(ctx, pause)
	}
	return ctx.Err()
}

func (sc *scrubber) scrub(ctx context.Context, s *segment) error {
	l := sc.ledger
	l.checkFile(ctx, s)
	var damaged bool
	pace := func(n int64) error { return sc.pace(ctx, n) }
	// Reads that cannot be left are cheaper, and pace ends the work soon enough.
	err := s.verifyRecords(context.WithoutCancel(ctx), pace, func(ordinal uint32, _ *header, damage error) {
		if damage == nil {
			return
		}
		l.log.Error("the scrub found damage", "error", damage)
		l.mu.Lock() // the flag must not be lost to a resize
		defer l.mu.Unlock()
		s.flag(ordinal, flagDamaged)
		damaged = true
	})
	if damaged {
		err = errors.Join(err, dropDamaged(ctx, sc.owner, s))
	}
	return err
}

// verifyRecords reads the live records with pread, which adds nothing to the process's
// resident memory, and tells result of each. The header is nil if it is damaged.
func (s *segment) verifyRecords(ctx context.Context, pace func(int64) error, result func(ordinal uint32, h *header, damage error)) error {
	s.ledger.mu.Lock()
	count := s.count
	if s.live == 0 || s.dir.isAside() {
		s.ledger.mu.Unlock()
		return nil
	}
	s.pins.Add(1)
	s.ledger.mu.Unlock()
	defer s.unpin()
	s.scrubbed.Store(true)
	defer s.scrubbed.Store(false)

	raw := make([]byte, 0, maxHeader)
	for ordinal := range uint32(count) {
		if s.word(ordinal).has(flagDead) {
			continue
		}
		r := Record{s: s, ordinal: ordinal, always: true}
		var known *header
		h, _, err := r.readHeader(ctx, raw)
		if err == nil {
			known = &h
			err = r.verifyPaced(ctx, &h, pace)
		}
		if err != nil && !errors.Is(err, ErrCorrupt) {
			return err
		}
		result(ordinal, known, err)
	}
	return nil
}

// verifyPaced verifies the rest of a record whose header has been read.
func (r *Record) verifyPaced(ctx context.Context, h *header, pace func(int64) error) error {
	if err := r.attach(ctx, h); err != nil {
		return err
	}
	if err := pace(min(h.size, ChunkSize)); err != nil {
		return err
	}
	// A pin keeps a segment's space, so this stops early in one that has been retired.
	for off := int64(0); off < h.size && !r.s.unwanted.Load(); off += ChunkSize {
		if err := r.Verify(ctx, off, 1); err != nil {
			return err
		}
		if off == 0 {
			continue // the first chunk has been counted
		}
		if err := pace(ChunkSize); err != nil {
			return err
		}
	}
	return nil
}
