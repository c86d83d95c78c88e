package mmapdisk

import (
	"context"
	"slices"
	"time"
)

// quietBytes is how much may be written in a tick of a disk that counts as idle.
const quietBytes = 1 << 20

func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// serve calls work at every ring of the bell and every tick, until Close.
func (d *Disk) serve(b bell, work func(ticked bool)) {
	ticker := time.NewTicker(d.tick)
	defer ticker.Stop()
	for {
		select {
		case <-b:
			work(false)
		case <-ticker.C:
			work(true)
		case <-d.ctx.Done():
			return
		}
	}
}

func (d *Disk) keepSealing() {
	d.serve(d.seal, func(bool) {
		d.sealAll()
		d.compact.ring()
	})
}

// keepTidy does the quick jobs, which writers must not wait behind a compaction for.
func (d *Disk) keepTidy() {
	var failing bool
	d.serve(d.tidy, func(ticked bool) {
		if ticked {
			d.probe()
			d.shed(d.wanted())
			d.downsize()
			if err := d.Flush(d.ctx); err != nil && d.ctx.Err() == nil {
				d.log.Warn("cannot record deletes", "error", err)
			}
		}
		if ticked || !failing {
			failing = !d.tidyUp()
		}
	})
}

// tidyUp removes retired segments and allocates spares ahead of need. It
// returns false if the disk fails, as opposed to being full.
func (d *Disk) tidyUp() bool {
	d.removeRetired()
	err := d.takeOrGrow(d.ctx, 0, d.wanted(), withinLimit)
	if isFull(err) {
		d.compact.ring()
	} else if err != nil && d.ctx.Err() == nil {
		d.log.Warn("cannot allocate a segment", "error", err)
		return false
	}
	return true
}

// downsize gives up open segments that were sized for much more data than is left.
func (d *Disk) downsize() {
	for _, dir := range d.dirs {
		d.mu.Lock()
		open := append([]*segment{dir.active}, dir.spares...)
		d.mu.Unlock()
		for _, s := range open {
			if s == nil || s.size.Load() <= d.segmentSize.Load() || dir.appending.take(d.ctx) != nil {
				continue
			}
			d.mu.Lock()
			room := s.counted.room
			d.mu.Unlock()
			if d.takeOrGrow(d.ctx, room, d.wanted(), withinLimit) == nil {
				d.mu.Lock()
				if i := slices.Index(dir.spares, s); i >= 0 {
					dir.spares = slices.Delete(dir.spares, i, i+1)
					d.move(s, retired)
				} else if dir.active == s {
					d.deactivate(dir)
				}
				d.mu.Unlock()
				d.room.Add(room)
			}
			dir.appending.give()
		}
	}
}

// keepCompact does the slow jobs, one segment at a time, so that a writer who
// needs the turn to reclaim soon gets it.
func (d *Disk) keepCompact() {
	var quiet bool
	var taken int64
	d.serve(d.compact, func(ticked bool) {
		if ticked {
			quiet, taken = d.taken.Load()-taken < quietBytes, d.taken.Load()
		}
		for more := true; more && d.ctx.Err() == nil && d.reclaimTurn.take(d.ctx) == nil; d.reclaimTurn.give() {
			quiet = quiet && d.taken.Load()-taken < quietBytes
			more = d.rescue(d.ctx, time.Now()) || d.improve(quiet)
		}
	})
}

// improve takes one step towards a disk with room and little garbage. A busy
// disk puts up with more, because garbage is cheaper to collect later.
func (d *Disk) improve(quiet bool) bool {
	if isFull(d.takeOrGrow(d.ctx, 0, d.wanted(), withinLimit)) || d.overLimit() {
		return d.reclaim(d.ctx)
	}
	d.mu.Lock()
	total, replaced := d.total, d.replaced
	d.mu.Unlock()
	if replaced > maxReplaced || quiet && replaced > 0 {
		if err := d.sync(d.ctx); err != nil && d.ctx.Err() == nil {
			d.log.Warn("cannot sync", "error", err)
		}
	}
	tolerated := total.used + 4*d.segmentSize.Load()
	if quiet {
		tolerated = total.used/4 + min(d.segmentSize.Load(), usualSegmentSize)/4
	}
	return total.garbage > tolerated && d.compactOne(d.ctx, 1.0/8)
}

func (d *Disk) overLimit() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.limit > 0 && d.total.allocated > d.limit
}
