package localdirs

import (
	"encoding/binary"
	"hash/maphash"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/internal/lockorder"
)

// An index file is an int64 offset for each reducer, and one for the end. The
// cache holds pages of these, so an index of a million reducers costs no more
// than the part that is being read.
//
// It is a set-associative table that lies wholly in budgeted memory, keys
// included: no number of tiny files can grow the heap. A key is a 128-bit hash
// of the path, the file's version and the page's number. So nothing is ever
// invalidated; the pages of an old version are just not asked for again.
//
// The table starts as one shard, and doubles while it is too small for what is
// being read. That strands half of the entries, which costs each one more miss.
const (
	keySize     = 16
	slotSize    = 512
	pageOffsets = (slotSize - keySize) / 8
	ways        = 4
	shardSize   = 64 << 10
	shardSets   = shardSize / (ways * slotSize)
	// enoughHits is the number of hits for each eviction at which the table stops growing.
	enoughHits = 32

	// settleTime is the age from which a file is cached. Change times advance by
	// ticks of up to 10 ms, so a younger file could change and keep its version.
	settleTime = 50 * time.Millisecond
)

type indexes struct {
	alloc        func(n int) (Memory, error)
	seeds        [2]maphash.Seed
	shards       []shard
	hits, misses atomic.Int64
	last         atomic.Int64 // the number of the last shard in use

	growth     lockorder.Mutex
	evictions  int64 // since the size was last judged
	hitsBefore int64 // hits at that time
}

// A shard gets its memory with its first page, and gives it back when idle.
type shard struct {
	mu     lockorder.Mutex
	memory Memory
	used   bool // since the last trim
}

type pageID struct {
	path    string
	version version
	number  int64
}

type key [keySize]byte

func (x *indexes) find(id pageID) (s *shard, set int, k key) {
	a, b := maphash.Comparable(x.seeds[0], id), maphash.Comparable(x.seeds[1], id)
	binary.NativeEndian.PutUint64(k[:], a)
	binary.NativeEndian.PutUint64(k[8:], b)
	return &x.shards[a%uint64(x.last.Load()+1)], int(b % shardSets), k
}

// slot returns the slot of the set that has the key, or nil. It needs s.mu.
func (s *shard) slot(set int, k key) []byte {
	for way := 0; way < ways && s.memory != nil; way++ {
		if slot := s.way(set, way); key(slot) == k {
			return slot
		}
	}
	return nil
}

func (s *shard) way(set, way int) []byte {
	return s.memory.Bytes()[(set*ways+way)*slotSize:][:slotSize]
}

// bounds returns the offsets number from and to of the index at p.
func (x *indexes) bounds(p place, from, to int64) (start, end int64, err error) {
	if v := p.current(); inRange(v, from, to) {
		start, hasStart := x.lookup(p.path, v, from)
		end, hasEnd := x.lookup(p.path, v, to)
		if hasStart && hasEnd {
			x.hits.Add(1)
			return start, end, nil
		}
	}
	x.misses.Add(1)
	f, err := p.openFile()
	if err != nil {
		return 0, 0, err
	}
	defer closeFD(f.fd)
	if !inRange(f.version, from, to) {
		return 0, 0, refusef("%s has %d reducers, and not %d up to %d", p.path, max(f.version.size/8-1, 0), from, to)
	}
	var page [pageOffsets * 8]byte
	if err := x.load(f, from/pageOffsets, page[:]); err != nil {
		return 0, 0, err
	}
	start = offsetIn(page[:], from)
	if to/pageOffsets != from/pageOffsets {
		err = x.load(f, to/pageOffsets, page[:])
	}
	return start, offsetIn(page[:], to), err
}

func inRange(v version, from, to int64) bool { return 0 <= from && from <= to && to < v.size/8 }

func offsetIn(page []byte, i int64) int64 {
	return int64(binary.BigEndian.Uint64(page[i%pageOffsets*8:]))
}

func (x *indexes) lookup(path string, v version, i int64) (offset int64, ok bool) {
	s, set, k := x.find(pageID{path, v, i / pageOffsets})
	s.mu.Lock()
	defer s.mu.Unlock()
	slot := s.slot(set, k)
	if slot == nil {
		return 0, false
	}
	s.used = true
	return offsetIn(slot[keySize:], i), true
}

// load reads a page, and caches it if there is memory.
func (x *indexes) load(f *file, number int64, page []byte) error {
	settled := time.Since(time.Unix(0, f.version.changed)) >= settleTime
	off := number * int64(len(page))
	if err := f.readAt(page[:min(int64(len(page)), f.version.size-off)], off); err != nil {
		return err
	}
	if settled {
		x.insert(pageID{f.path, f.version, number}, page)
	}
	return nil
}

func (x *indexes) insert(id pageID, page []byte) {
	s, set, k := x.find(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.memory == nil {
		memory, err := x.alloc(shardSize)
		if err != nil {
			return
		}
		clear(memory.Bytes())
		s.memory = memory
	}
	if s.slot(set, k) != nil {
		return
	}
	slot := s.slot(set, key{})
	if slot == nil {
		slot = s.way(set, rand.IntN(ways))
		x.evicted()
	}
	copy(slot, k[:])
	copy(slot[keySize:], page)
	s.used = true
}

// evicted judges the table's size each time that its slots have turned over once.
func (x *indexes) evicted() {
	x.growth.Lock()
	defer x.growth.Unlock()
	shards := x.last.Load() + 1
	x.evictions++
	if x.evictions < shards*shardSets*ways {
		return
	}
	hits := x.hits.Load()
	if hits-x.hitsBefore < enoughHits*x.evictions {
		x.last.Store(min(2*shards, int64(len(x.shards))) - 1)
	}
	x.evictions, x.hitsBefore = 0, hits
}

// trim frees the shards that have not been used since it was last called. If
// that is all of them, the table starts again from one.
func (x *indexes) trim() {
	idle := true
	for i := range x.shards {
		s := &x.shards[i]
		s.mu.Lock()
		if !s.used && s.memory != nil {
			s.memory.Free()
			s.memory = nil
		}
		idle = idle && !s.used
		s.used = false
		s.mu.Unlock()
	}
	if idle {
		x.last.Store(0)
	}
}
