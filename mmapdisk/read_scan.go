package mmapdisk

import (
	"context"
	"time"

	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/vfs"
)

// A scan begins with a cold read, and goes on while reads follow each other in the file.
// The disk is kept ahead of it by about as much as it has read, which bounds what is
// fetched in vain. Blocks that were put in order lie only roughly so, and a scan bears with
// that: a read may jump to anywhere that has been asked for, and one that goes back is let be.
// But what it jumps over counts against the scan, or random reads would keep an old one going.
const (
	// maxGap is how far a read may begin after the last, and still follow it.
	maxGap = 12 << 10
	// wideGap takes its place for scanWake after a long scan has been read ahead of. Blocks
	// that stayed in memory for longer than their neighbours lie strewn among later ones,
	// and the scan's reader goes to and fro.
	wideGap  = 512 << 10
	scanWake = 50 * time.Millisecond
	// A scan is read ahead of within its record once it has covered streamFrom bytes, and
	// beyond that once it has come to scanFrom records.
	streamFrom = 4 * ChunkSize
	scanFrom   = 4
	// Until then, a record counts only if no more than maxSeeks other reads went to the
	// disk since the last. Random reads would add up to scans otherwise.
	maxSeeks = 4
	// maxAhead is how far the disk is kept ahead at most, and then to the end of that stride.
	maxAhead = 3 * vfs.Stride
	// maxCovered bounds what a scan has to its credit.
	maxCovered = maxAhead + vfs.Stride
	// scanBatch is how much a scan of small records fetches at once.
	scanBatch = 256 << 10
	// A scan that pauses for scanLife is over.
	scanLife = time.Second
)

// gap returns how far a read may begin after the last just now.
func (p *pager) gap() int64 {
	if last := p.longScan.Load(); last != 0 && time.Since(time.Unix(0, last)) < scanWake {
		return wideGap
	}
	return maxGap
}

// A demand is a stretch that a read is about to touch.
type demand struct {
	stretch
	until   int64   // how far the reader has said that it will go, if it has
	record  stretch // all of the record
	seen    bool    // the stretch has been read before
	steered bool    // the reader prefetches for itself
}

type scan struct {
	last    stretch // the latest read
	when    time.Time
	seeks   uint32 // pager.seeks at that time
	covered int64  // bytes read, less half of those jumped over
	records int
	// The file is in memory up to ready, and has been asked for up to ahead. The next segment's
	// offsets follow on from [segment.strides].
	ready, ahead int64
}

// segmentPaging is what a segment's readers know of each other.
type segmentPaging struct {
	mu      lockorder.Mutex
	scans   *[4]scan // nil until a read is cold
	roamers int      // see [segment.readAround]
}

// find returns the latest scan that a read from an offset continues, and its place. If there
// is none, it returns an empty one, and the place of the shortest.
func (p *segmentPaging) find(from, gap int64) (found scan, place int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.scans == nil {
		return scan{}, 0
	}
	now, shortest := time.Now(), 0
	for i := range p.scans {
		sc := &p.scans[i]
		switch {
		case now.Sub(sc.when) > scanLife:
			sc.covered = 0
		case sc.last.from <= from && from <= max(sc.last.to+gap, sc.ahead) && sc.when.After(found.when):
			found, place = *sc, i
		}
		if sc.covered < p.scans[shortest].covered {
			shortest = i
		}
	}
	if found.covered == 0 {
		place = shortest
	}
	return found, place
}

func (p *segmentPaging) keep(sc scan, place int) {
	sc.when = time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.scans == nil {
		p.scans = new([4]scan)
	}
	p.scans[place] = sc
}

// advance adds a read that goes further than the last.
func (sc *scan) advance(d demand, seeks uint32) {
	if sc.records < scanFrom && seeks-sc.seeks > maxSeeks {
		sc.records = 0
	}
	if sc.last.to <= d.record.from {
		sc.records++
	}
	if skipped := d.from - sc.last.to; skipped > maxGap {
		sc.covered = max(sc.covered-skipped/2, 0)
	}
	sc.covered = min(sc.covered+d.to-max(d.from, sc.last.to), maxCovered)
	sc.last, sc.seeks = d.stretch, seeks
}

// reach returns how far the file should have been asked for.
func (sc *scan) reach(d demand) int64 {
	lead := min(sc.covered, maxAhead)
	guess := d.to + lead
	if lead >= vfs.Stride/2 {
		guess = alignUp(guess, vfs.Stride)
	}
	switch {
	case d.steered, sc.records < scanFrom && sc.covered < streamFrom:
		guess = 0
	case sc.records < scanFrom:
		guess = min(guess, d.record.to)
	}
	return max(d.to, guess, min(d.until, alignUp(d.to+maxAhead, vfs.Stride)))
}

// serve is fetch for a read that may be part of a scan, which it keeps the disk ahead of.
func (s *segment) serve(ctx context.Context, mem []byte, d demand) (cold bool, err error) {
	pager := &s.ledger.pager
	sc, place := s.paging.find(d.from, pager.gap())
	if d.to <= sc.last.to {
		return s.fetch(ctx, mem, d.stretch)
	}
	scanning := sc.covered > 0
	sc.advance(d, pager.seeks.Load())
	reach, end := sc.reach(d), s.filled.Load()
	batch := stretch{d.from, max(d.to, min(d.from+scanBatch, sc.ahead, end))}
	if d.to > sc.ready {
		cold, sc.ready = !vfs.InMemory(batch.pages(mem)), batch.to
		if d.seen {
			pager.learn(cold)
		}
	}
	if !scanning && !cold {
		return false, nil
	}
	if !scanning {
		sc.seeks = pager.seeks.Add(1)
	}

	// The disk is asked for a good part of the lead at once.
	more := stretch{max(sc.ahead, d.to), reach}
	asked := more.length() > (reach-d.to)/8 && s.readAhead(more)
	if asked {
		sc.ahead = reach
		if sc.records >= scanFrom && sc.covered >= maxAhead {
			pager.longScan.Store(time.Now().UnixNano())
		}
	}
	s.paging.keep(sc, place)
	if asked && reach > s.strides() || d.to+maxGap >= end && d.record.to == end {
		s.handOn(sc)
	}
	if !cold {
		return false, nil
	}
	// A reader that has caught up must not fetch pages of what is coming as a whole.
	for off := batch.from &^ (vfs.Stride - 1); off < batch.to; off += vfs.Stride {
		if off >= d.to-sc.covered && off+vfs.Stride <= reach {
			s.preload(ctx, off)
		}
	}
	return true, s.advise(ctx, vfs.PageIn, batch.pages(mem))
}

// strides returns where the stride ends that has the segment's last record.
func (s *segment) strides() int64 { return alignUp(s.filled.Load(), vfs.Stride) }

// handOn lets a scan that nears the segment's end go on in the next.
func (s *segment) handOn(sc scan) {
	next := s.pinNext()
	if next == nil {
		return
	}
	defer next.unpin()
	start := next.word(0).offset()
	sc.last, sc.ready, sc.ahead = stretch{start, start}, 0, sc.ahead-s.strides()
	_, place := next.paging.find(start, maxGap)
	next.paging.keep(sc, place)
}

// pinNext returns the segment that was filled after s in its directory, or nil.
func (s *segment) pinNext() *segment {
	l := s.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	e := s.aged
	for tries := 4 * len(l.dirs); e != nil && e.Next() != nil && tries > 0; tries-- {
		e = e.Next()
		if next := e.Value.(*segment); next.dir == s.dir {
			next.pins.Add(1)
			return next
		}
	}
	return nil
}
