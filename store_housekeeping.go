package blockd

import (
	"context"
	"errors"
	"runtime/pprof"
	"time"
)

// After idleTicks without a put or a reload, free memory goes back to the kernel.
const idleTicks = 5

// start runs work in the background, under a name that profiles show. Close waits for it.
func (s *Store) start(name string, work func()) {
	s.workers.Go(func() {
		pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels("blockd", name)))
		work()
	})
}

// every calls work at an interval until the store closes.
func (s *Store) every(interval time.Duration, work func()) {
	ticks := time.Tick(interval)
	for {
		select {
		case <-s.gate.ctx.Done():
			return
		case <-ticks:
			work()
		}
	}
}

// keepHouse removes expired blocks, records deletes and trims an idle arena.
func (s *Store) keepHouse(tick time.Duration) {
	var arrivals, idle int64
	s.every(tick, func() {
		var expiryErr error
		if s.table.expiryDue(time.Now()) {
			_, expiryErr = s.table.removeExpired(s.gate.ctx)
		}
		deletesErr := s.absentees.recordDeletes(s.gate.ctx)
		tombstonesErr := s.absentees.dropSpentTombstones(s.gate.ctx)
		err := errors.Join(expiryErr, deletesErr, tombstonesErr)
		if err != nil && !s.gate.closed.Load() {
			s.log.Warn("cannot record deletes", "error", err)
		}

		s.journal.update(s.gate.ctx)

		idle++
		if now := s.table.puts.Load() + s.reader.reloads.Load(); now != arrivals {
			arrivals, idle = now, 0
		}
		if idle > 0 && idle%idleTicks == 0 {
			s.memory.arena.Trim()
		}
	})
}
