package blockd

import (
	"context"
	"errors"
	"math"
	"runtime/pprof"
	"time"
)

const (
	// A search for expired blocks is followed by a rest this many times as long.
	expiryRest = 10
	// After idleTicks without a put or a reload, free memory goes back to the kernel.
	idleTicks = 5
)

// label names the calling goroutine's work in profiles.
func label(work string) {
	pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels("blockd", work)))
}

func (s *Store) keepHouse(tick time.Duration) {
	label("housekeeping")
	var rested time.Time
	var arrivals, idle int64
	s.every(tick, func() {
		var err error
		if now := time.Now(); s.nextExpiry.Load() <= now.UnixMilli() && now.After(rested) {
			err = s.expireAll(s.ctx)
			rested = time.Now().Add(expiryRest * time.Since(now))
		}
		if err = errors.Join(err, s.recordDeletes(s.ctx)); err != nil && !s.closed.Load() {
			s.log.Warn("cannot record deletes", "error", err)
		}

		if now := s.counts.puts.Load() + s.counts.reloads.Load(); now != arrivals {
			arrivals, idle = now, 0
		} else if idle++; idle%idleTicks == 0 {
			s.arena.Trim()
		}
	})
}

// expiresAt notes when a block that is in the index expires, if it does.
func (s *Store) expiresAt(expiry int64) {
	for expiry != 0 {
		if next := s.nextExpiry.Load(); next <= expiry || s.nextExpiry.CompareAndSwap(next, expiry) {
			return
		}
	}
}

// expireAll removes the blocks that have expired. Until then, reads pass over them.
func (s *Store) expireAll(ctx context.Context) error {
	s.nextExpiry.Store(math.MaxInt64)
	for id, e := range s.scan("", "") {
		if err := ctx.Err(); err != nil {
			return err
		}
		if !e.expired() {
			s.expiresAt(e.Expiry)
		} else if _, err := s.removeIf(ctx, id, entry.expired); err != nil {
			s.expiresAt(e.Expiry)
			return err
		}
	}
	return nil
}
