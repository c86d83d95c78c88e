package blockd

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/blockd/blockd/index"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/wake"
)

// A quota cannot use the store's other ways to evict: the memory policy sees only hashes, and
// the disk works on segments that mix prefixes. Nor may it keep a queue, for which the index
// has no bytes to spare. So it sweeps its part of the index.
//
// Time is told in versions here, of which each put and each delete takes one.

// A readLog remembers the latest reads of blocks in quotas that evict, in 4 MiB. Blocks can
// take each other's slots, and racing readers can lose a read. Both only make a block look colder.
type readLog struct {
	opened uint64 // the time at which the store was
	slots  []atomic.Uint64
}

// From its lowest bit, a slot has a count of reads, a tag that tells its versions apart,
// and the time from Open to the last read.
const (
	readLogBits = 19
	maxReads    = 3
	tagMask     = 1<<timeShift - 1 - maxReads
	timeShift   = 16
)

// find returns a version's slot and tag, and what the slot has of that version. Versions
// that are close together never share a slot.
func (l *readLog) find(version uint64) (slot *atomic.Uint64, tag, word uint64) {
	hash := version >> readLogBits * 0x9e3779b97f4a7c15 >> 32
	slot, tag = &l.slots[version%(1<<readLogBits)], hash&tagMask
	if word = slot.Load(); word&tagMask != tag {
		word = 0
	}
	return slot, tag, word
}

func (l *readLog) note(version, now uint64) {
	slot, tag, was := l.find(version)
	if word := (now-l.opened)<<timeShift | tag | min(was&maxReads+1, maxReads); word != was {
		slot.Store(word)
	}
}

// A use is what is known of how a version has been used.
type use struct{ version, last, reads uint64 }

func (l *readLog) useOf(version uint64) use {
	_, _, word := l.find(version)
	if word == 0 {
		return use{version: version, last: version}
	}
	return use{version: version, last: l.opened + word>>timeShift, reads: word & maxReads}
}

// noteRead counts a read of a block for its quota, if it has one.
func (t *table) noteRead(id string, version uint64) {
	q := t.quotas.of(id)
	if q == nil {
		return
	}
	q.hits.Add(1)
	if q.Evict {
		q.sweep.reads.note(version, t.latestVersion())
	}
}

func (t *table) noteMiss(id string) {
	if q := t.quotas.of(id); q != nil {
		q.misses.Add(1)
	}
}

const (
	sweepPage   = 256
	sweepSample = 256
	// coldShare says that the victims of a lap are the coldest one in so many.
	coldShare = 8
	// sweepPatience is how many entries are read for one victim at most, in a few milliseconds.
	sweepPatience = 128 * sweepPage
)

// A sweep goes round the ids of a quota, and names those that were among the coldest when
// its last lap ended. It knows that from a sample, so the first lap only takes one. A victim
// costs about coldShare entries read. But cold ids may lie far apart, and no put should wait
// for a lap of millions. So after sweepPatience entries, the coldest of those will do.
type sweep struct {
	prefix string
	reads  *readLog

	turn    wake.Turn // guards the rest
	after   string    // the last id that it has passed
	page    []index.Item
	victims []victim // those of the last page, the coldest last
	coldest victim   // of the blocks that have been spared since the last call of next began

	began   uint64 // the time at which this lap did, or zero in the first
	warmest use    // that a victim of this lap may be
	passed  int    // the blocks that this lap has spared
	sample  []use  // of those
}

// addSweeps gives one to each quota that evicts, before that is in force. They share a log.
func (s *quotaSet) addSweeps(to quotas) {
	for _, q := range to {
		if !q.Evict || q.sweep != nil {
			continue
		}
		if s.reads.slots == nil {
			s.reads.slots = make([]atomic.Uint64, 1<<readLogBits)
		}
		q.sweep = &sweep{prefix: q.Prefix, reads: &s.reads, turn: wake.NewTurn(lockorder.Victims)}
	}
}

type victim struct {
	id  string
	use use
}

// compareAt orders uses from the coldest, and then from the oldest. A block is as cold as it
// has been idle, but each of its first three reads halves that. So a new block has time to be
// read, and one that is read often outlasts a scan of several times the quota.
func compareAt(now uint64, a, b use) int {
	idle := func(u use) float64 { return float64(int64(now-u.last)) / float64(int(1)<<u.reads) }
	return cmp.Or(cmp.Compare(idle(b), idle(a)), cmp.Compare(a.version, b.version))
}

func (s *sweep) compare(a, b use) int { return compareAt(s.began, a, b) }

// next names a victim that is not the spared id. It reports false if it finds no other block.
func (s *sweep) next(ctx context.Context, t *table, spared string) (victim, bool, error) {
	if err := s.turn.Take(ctx); err != nil {
		return victim{}, false, err
	}
	defer s.turn.Give()
	s.coldest = victim{}
	for laps, read := 0, 0; ctx.Err() == nil; read += len(s.page) {
		for len(s.victims) > 0 {
			v := s.victims[len(s.victims)-1]
			s.victims = s.victims[:len(s.victims)-1]
			if v.id != spared {
				return v, true, nil
			}
		}
		// Three laps yield nothing only if readers keep every block hot.
		if (read >= sweepPatience || laps >= 3) && s.coldest.id != "" {
			return s.coldest, true, nil
		}
		if s.advance(t, spared) {
			continue
		}
		laps++
		if passed := s.beginLap(t.latestVersion() + 1); passed == 0 && laps > 1 {
			return victim{}, false, nil
		}
	}
	return victim{}, false, ctx.Err()
}

// advance sorts the next page into victims and others. It reports false at the end of a lap.
func (s *sweep) advance(t *table, spared string) bool {
	s.page = s.page[:0]
	if s.after < backend.FirstVisible {
		s.page = t.index.Scan(s.page, backend.Replica+s.prefix, s.after, sweepPage)
	}
	if len(s.page) == 0 {
		s.page = t.index.Scan(s.page, s.prefix, s.after, sweepPage)
	}
	now := t.latestVersion() + 1
	for _, item := range s.page {
		s.after = item.ID
		switch u := s.reads.useOf(item.Block.Version); {
		case item.ID == spared:
		case s.began != 0 && s.compare(u, s.warmest) <= 0:
			s.victims = append(s.victims, victim{item.ID, u})
		default:
			s.pass(u)
			if s.coldest.id == "" || compareAt(now, u, s.coldest.use) < 0 {
				s.coldest = victim{item.ID, u}
			}
		}
	}
	slices.SortFunc(s.victims, func(a, b victim) int { return s.compare(b.use, a.use) })
	return len(s.page) > 0
}

// pass gives each block that a lap spares the same chance to be in the sample.
func (s *sweep) pass(u use) {
	s.passed++
	if len(s.sample) < sweepSample {
		s.sample = append(s.sample, u)
	} else if i := rand.N(s.passed); i < sweepSample {
		s.sample[i] = u
	}
}

// beginLap returns the number of blocks that the last lap has spared.
func (s *sweep) beginLap(now uint64) (passed int) {
	passed, s.began = s.passed, 0
	if passed > 0 {
		s.began = now
		slices.SortFunc(s.sample, s.compare)
		s.warmest = s.sample[len(s.sample)/coldShare]
	}
	s.after, s.passed, s.sample = "", 0, s.sample[:0]
	return passed
}

// evictFrom drops the coldest blocks of a quota while it is overdrawn. It spares the id that is
// being put, if any. It reports whether there is room now, and whether a kill could bring
// back a block that has gone.
func (t *table) evictFrom(ctx context.Context, q *quota, spared string) (fits, unrecorded bool, err error) {
	var coming int64
	if _, replaces := t.index.Get(spared); spared != "" && !replaces {
		coming = 1
	}
	for reprieved := 0; q.overdrawn(coming); {
		v, found, err := q.sweep.next(ctx, t, spared)
		if !found {
			return false, unrecorded, err
		}
		l, err := t.lock(ctx, v.id)
		if err != nil {
			return false, unrecorded, err
		}
		switch e, exists := l.entry(); {
		case !exists || !q.overdrawn(coming): // Others have made room meanwhile.
		case q.sweep.reads.useOf(e.Version) != v.use && reprieved < sweepPage: // It has been read or replaced.
			reprieved++
		default:
			t.remove(l, v.id, evicted)
			reprieved, unrecorded = 0, unrecorded || t.deletes.mayBeUnrecorded(v.id)
		}
		l.unlock()
	}
	return true, unrecorded, nil
}
