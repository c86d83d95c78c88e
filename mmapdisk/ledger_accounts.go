package mmapdisk

import "math/bits"

const (
	// A disk is divided into about this many segments, within the bounds of their
	// size, so the room kept for compaction is a small part of it.
	segmentsPerDisk  = 64
	usualSegmentSize = 16 << 20

	// dirOverhead covers a directory and its few small files.
	dirOverhead = 28 << 10
)

// A tally is what one segment, or all of them, add to the accounts.
type tally struct {
	allocated int64
	used      int64 // by live records
	garbage   int64 // what compaction would gain
	room      int64 // what records of any sizes are sure to fit in
	unsealed  int64
	open      int64 // the part of allocated that is in spare and active segments
}

// recount brings the accounts up to date with a segment. l.mu is held.
func (l *ledger) recount(s *segment) {
	var now tally
	size := s.size.Load()
	if s.state != removed && s.dir.standing < failed {
		now.allocated = s.dir.fs.Footprint(size)
		if s.live > 0 {
			now.used = s.liveBytes + s.tableBytes*int64(s.live)/int64(s.count)
		}
		if s.deadList != nil {
			now.allocated += s.dir.fs.Footprint(s.deadList.fileSize())
		}
		switch state := s.state; {
		case s.dir.standing == hung: // Nothing can be done with it for now.
		case state == spare, state == active:
			now.open = now.allocated
			if !s.suspect { // the record that does not fit wastes the end
				now.room = max(0, s.free()-l.maxShared)
			}
		case state == full:
			now.unsealed = size
		case state == sealed: // a copy would need marks and a header too
			now.garbage = max(0, size-now.used-now.used/100-2*sectorSize)
			switch {
			case s.marks > 1:
			case s.lastCost <= l.maxShared/2: // Its copy would share a file.
				now.garbage += 4096
			default: // Its copy would have the same padding.
				now.garbage = max(0, now.garbage-privateData)
			}
		}
	}
	was := s.counted
	s.counted = now
	s.dir.allocated += now.allocated - was.allocated
	l.total.allocated += now.allocated - was.allocated
	l.total.used += now.used - was.used
	l.total.garbage += now.garbage - was.garbage
	l.total.room += now.room - was.room
	l.total.open += now.open - was.open
	l.total.unsealed += now.unsealed - was.unsealed
	if now.room != was.room {
		l.room.Add(now.room - was.room)
	}
	if now.allocated != was.allocated && l.growing {
		l.segmentSize.Store(segmentSizeFor(l.total.allocated, usualSegmentSize, maxSegmentSize))
	}
}

// totals returns the accounts as they are now.
func (l *ledger) totals() tally {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.total
}

// chooseSizes fits the size of segments to a disk that may take capacity bytes.
func (l *ledger) chooseSizes(capacity int64) {
	if l.segmentSize.Load() == 0 {
		l.segmentSize.Store(segmentSizeFor(capacity, minSegmentSize, usualSegmentSize))
		l.growing = l.segmentSize.Load() == usualSegmentSize
	}
	// The addition lets a block of a round size in, whatever its id.
	size := l.segmentSize.Load()
	l.maxShared = size/8 + min(size/64, 8<<10)
	l.leastLimit = 16 * size
}

func segmentSizeFor(bytes, least, most int64) int64 {
	return 1 << (bits.Len64(uint64(min(max(bytes/segmentsPerDisk, least), most))) - 1)
}

// margin is the room that only compaction may use: one segment, and the ends of
// the segments that its records go to.
func (l *ledger) margin() int64 { return l.segmentSize.Load() * 11 / 8 }

// wantedRoom is the unreserved room that the background keeps allocated.
func (l *ledger) wantedRoom() int64 { return l.segmentSize.Load() * 13 / 8 }

// shared reports whether a block is small enough to share a segment with others.
func (l *ledger) shared(idLength int, size int64) bool { return maxCost(idLength, size) <= l.maxShared }

// takeRoom reserves cost bytes in shared segments if that leaves keep.
func (l *ledger) takeRoom(cost, keep int64) bool {
	for {
		room := l.room.Load()
		if room-cost < keep {
			return false
		}
		if !l.room.CompareAndSwap(room, room-cost) {
			continue
		}
		if wanted := l.wantedRoom(); room >= wanted && room-cost < wanted {
			l.tidyBell.Ring()
		}
		return true
	}
}

// returnRoom undoes takeRoom.
func (l *ledger) returnRoom(cost int64) { l.room.Add(cost) }
